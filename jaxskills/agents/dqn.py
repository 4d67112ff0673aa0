"""DQN on a semi-MDP (Mnih et al. 2015)."""

from typing import Any, NamedTuple

import flashbax
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills.agents import networks, training
from jaxskills.agents.networks import MLP, Trainable, flat, masked
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import DQN, DQN_UPDATES
from jaxskills.options import SemiMDP, Situation, Transition, rollout, start_actors

register_settings(DQN)


class Replayed(NamedTuple):
    """What the buffer keeps of a decision."""

    obs: jax.Array
    choice: jax.Array
    reward: jax.Array
    discount: jax.Array  # gamma ** length, or 0 where the task ended. A time-out keeps it
    next_obs: jax.Array
    next_mask: jax.Array
    valid: jax.Array


class _State(NamedTuple):
    trainable: Trainable
    target: jax.Array
    updates: jax.Array
    buffer: Any
    actors: Any


def remember(step: Transition) -> Replayed:
    before, after, outcome = flat(step.before.obs), flat(step.after.obs), step.outcome
    return Replayed(
        before, step.choice, outcome.reward, outcome.bootstrap, after, step.after.mask, step.valid
    )


def loss(q: jax.Array, next_q: jax.Array, batch: Replayed) -> jax.Array:
    """The Huber loss against `reward + gamma ** length * max Q` over the next available choices."""
    target = batch.reward + batch.discount * masked(next_q, batch.next_mask).max(axis=-1)
    chosen = (q * jax.nn.one_hot(batch.choice, q.shape[-1])).sum(axis=-1)
    return (optax.huber_loss(chosen, target) * batch.valid).sum() / jnp.maximum(
        batch.valid.sum(), 1
    )


def train(
    key: jax.Array, smdp: SemiMDP, settings: DQN, evaluate_at: Any, patience: int = 0
) -> training.Result:
    """Learn one task from scratch. The arguments are those of `ppo.train`."""
    marks = training.check_budget(evaluate_at, settings)
    return training.compiled(_learn, key, smdp, settings, marks, patience)


def _learn(
    key: jax.Array, smdp: SemiMDP, settings: DQN, marks: jax.Array, patience: jax.Array
) -> training.Result:
    init_key, reset_key, run_key = jax.random.split(key, 3)
    shapes = jax.eval_shape(lambda: remember(smdp.tick(key, smdp.reset(key), jnp.int32(0))[1]))
    # A decision is kept as one row, so that storing or sampling it is one copy.
    row, unpack = ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))
    replay = flashbax.make_item_buffer(
        settings.capacity, settings.batch, settings.batch * DQN_UPDATES, add_batches=True
    )
    network = MLP(settings.layers, shapes.next_mask.size)
    gain = settings.output_gain
    vector, unravel = networks.initialise(init_key, shapes.obs.size, network, output_gain=gain)

    def values(params: Any, obs: jax.Array) -> Any:
        return network.run(params, flat(obs))

    def objective(vector: jax.Array, target: jax.Array, batch: Replayed) -> jax.Array:
        q = network.run(unravel(vector)[0], batch.obs)
        return loss(q, network.run(unravel(target)[0], batch.next_obs), batch)

    def descend(state: _State, rows: jax.Array) -> tuple[_State, None]:
        gradient = jax.grad(objective)(state.trainable.vector, state.target, jax.vmap(unpack)(rows))
        trainable, updates = (
            networks.descend(state.trainable, gradient, settings),
            state.updates + 1,
        )
        tau = settings.tau * (updates % settings.target_period == 0)
        target = state.target + tau * (trainable.vector - state.target)
        return state._replace(trainable=trainable, target=target, updates=updates), None

    def iterate(key: jax.Array, state: _State, steps_taken: jax.Array) -> tuple[_State, Transition]:
        act_key, world_key, sample_key = jax.random.split(key, 3)
        fallen = jnp.minimum(steps_taken / (settings.exploration * marks[-1] + 1), 1)
        epsilon = 1 - fallen * (1 - settings.epsilon)
        (params,) = unravel(state.trainable.vector)

        def epsilon_greedy(noise: jax.Array, situation: Situation) -> tuple[jax.Array, None]:
            scores = jnp.where(noise[0] < epsilon, noise[1:], values(params, situation.obs))
            return masked(scores, situation.mask).argmax(), None

        ticks = DQN_UPDATES * settings.ticks
        noise = jax.random.uniform(act_key, (ticks, settings.actors, 1 + shapes.next_mask.size))
        actors, steps, _ = rollout(world_key, smdp, epsilon_greedy, state.actors, ticks, noise)
        rows = jax.vmap(jax.vmap(lambda step: ravel_pytree(remember(step))[0]))(steps)
        buffer = replay.add(state.buffer, lax.collapse(rows, 0, 2))
        batches = replay.sample(buffer, sample_key).experience.reshape(
            DQN_UPDATES, settings.batch, -1
        )
        learner = state._replace(buffer=None, actors=None)
        learner = lax.cond(
            steps_taken >= settings.warmup,
            lambda: lax.scan(descend, learner, batches)[0],
            lambda: learner,
        )
        return learner._replace(buffer=buffer, actors=actors), steps

    trainable = networks.trainable(vector, settings)
    actors = start_actors(reset_key, smdp, settings.actors, None)
    start = _State(trainable, vector, jnp.int32(0), replay.init(row), actors)
    agent = training.Agent(start, iterate, lambda x: unravel(x.trainable.vector)[0], values)
    return training.run(run_key, smdp, agent, marks, patience)
