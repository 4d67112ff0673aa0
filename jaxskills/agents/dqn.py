"""DQN on a semi-MDP (Mnih et al. 2015)."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flashbax
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from jaxskills.agents import networks, training
from jaxskills.agents.networks import MLP, Trainable, flat, masked, pick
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
    memory: Any = None  # the actor's, once it had chosen


class _State(NamedTuple):
    trainable: Trainable
    target: jax.Array
    updates: jax.Array
    buffer: Any
    actors: Any


def remember(step: Transition, memory: Any = None) -> Replayed:
    before, after, outcome = flat(step.before.obs), flat(step.after.obs), step.outcome
    return Replayed(
        before,
        step.choice,
        outcome.reward,
        outcome.bootstrap,
        after,
        step.after.mask,
        step.valid,
        memory,
    )


def mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    """Over the valid entries of the last axis, added up over any others."""
    return (values * valid).sum() / jnp.maximum(valid.sum(), 1)


def huber(values: jax.Array, target: jax.Array, valid: jax.Array) -> jax.Array:
    return mean(optax.huber_loss(values, target), valid)


def loss(q: jax.Array, next_q: jax.Array, batch: Replayed) -> jax.Array:
    """The Huber loss against `reward + gamma ** length * max Q` over the next available choices."""
    target = batch.reward + batch.discount * masked(next_q, batch.next_mask).max(axis=-1)
    return huber(pick(q, batch.choice), target, batch.valid)


@dataclass(frozen=True)
class Head:
    """What DQN's loop learns, and how it acts. Methods built on DQN change these."""

    settings: DQN
    choices: int
    memory: ClassVar[int | None] = None  # what an actor remembers at the start of an episode

    @property
    def networks(self) -> tuple[MLP, ...]:
        return (MLP(self.settings.layers, self.choices),)

    @property
    def gains(self) -> Any:
        """The `output_gain` of each network, or one for all."""
        return self.settings.output_gain

    @property
    def draws(self) -> int:
        """The uniform numbers that `act` needs."""
        return 1 + self.choices

    def scores(self, params: Any, obs: jax.Array) -> jax.Array:
        """The greedy policy's, from the first network."""
        return self.networks[0].run(params, flat(obs))

    def act(
        self, weights: Any, noise: jax.Array, situation: Situation, memory: Any, epsilon: Any
    ) -> tuple[jax.Array, Any]:
        """A choice, and the actor's next memory."""
        scores = jnp.where(noise[0] < epsilon, noise[1:], self.scores(weights[0], situation.obs))
        return masked(scores, situation.mask).argmax(), None

    def loss(self, weights: Any, targets: Any, replayed: Replayed, fresh: Replayed) -> jax.Array:
        """`fresh` holds this update's share of the latest decisions, for learning on-policy."""
        run = self.networks[0].run
        return loss(run(weights[0], replayed.obs), run(targets[0], replayed.next_obs), replayed)


def train(
    key: jax.Array,
    smdp: SemiMDP,
    settings: DQN,
    evaluate_at: Any,
    patience: int = 0,
    head: type[Head] = Head,
) -> training.Result:
    """Learn one task from scratch. The other arguments are those of `ppo.train`."""
    marks = training.check_budget(evaluate_at, settings)
    return training.compiled(
        _learn, key, smdp, settings, marks, patience, jax.tree_util.Partial(head)
    )


def _learn(
    key: jax.Array,
    smdp: SemiMDP,
    settings: DQN,
    marks: jax.Array,
    patience: jax.Array,
    make_head: Any,
) -> training.Result:
    init_key, reset_key, run_key = jax.random.split(key, 3)
    head: Head = make_head(settings, training.example(smdp).mask.size)
    blank = None if head.memory is None else jnp.int32(head.memory)
    shapes = jax.eval_shape(
        lambda: remember(smdp.tick(key, smdp.reset(key), jnp.int32(0))[1], blank)
    )
    # A decision is kept as one row, so that storing or sampling it is one copy.
    row, unpack = ravel_pytree(jax.tree.map(jnp.zeros_like, shapes))
    replay = flashbax.make_item_buffer(
        settings.capacity, settings.batch, settings.batch * DQN_UPDATES, add_batches=True
    )
    vector, unravel = networks.initialise(
        init_key, shapes.obs.size, *head.networks, output_gain=head.gains
    )

    def objective(vector: jax.Array, target: jax.Array, rows: tuple[jax.Array, ...]) -> jax.Array:
        return head.loss(unravel(vector), unravel(target), *map(jax.vmap(unpack), rows))

    def descend(state: _State, rows: tuple[jax.Array, ...]) -> tuple[_State, None]:
        gradient = jax.grad(objective)(state.trainable.vector, state.target, rows)
        trainable = networks.descend(state.trainable, gradient, settings)
        updates = state.updates + 1
        tau = settings.tau * (updates % settings.target_period == 0)
        target = state.target + tau * (trainable.vector - state.target)
        return state._replace(trainable=trainable, target=target, updates=updates), None

    def iterate(key: jax.Array, state: _State, steps_taken: jax.Array) -> tuple[_State, Transition]:
        act_key, world_key, sample_key = jax.random.split(key, 3)
        fallen = jnp.minimum(steps_taken / (settings.exploration * marks[-1] + 1), 1)
        epsilon, weights = 1 - fallen * (1 - settings.epsilon), unravel(state.trainable.vector)

        def act(
            noise: jax.Array, situation: Situation, memory: Any = None
        ) -> tuple[jax.Array, Any]:
            return head.act(weights, noise, situation, memory, epsilon)

        ticks = DQN_UPDATES * settings.ticks
        noise = jax.random.uniform(act_key, (ticks, settings.actors, head.draws))
        actors, steps, memory = rollout(world_key, smdp, act, state.actors, ticks, noise, blank)
        rows = jax.vmap(jax.vmap(lambda *step: ravel_pytree(remember(*step))[0]))(steps, memory)
        buffer = replay.add(state.buffer, lax.collapse(rows, 0, 2))
        replayed = replay.sample(buffer, sample_key).experience
        batches = tuple(x.reshape(DQN_UPDATES, -1, len(row)) for x in (replayed, rows))
        learner = state._replace(buffer=None, actors=None)
        learner = lax.cond(
            steps_taken >= settings.warmup,
            lambda: lax.scan(descend, learner, batches)[0],
            lambda: learner,
        )
        return learner._replace(buffer=buffer, actors=actors), steps

    actors = start_actors(reset_key, smdp, settings.actors, blank)
    start = _State(
        networks.trainable(vector, settings), vector, jnp.int32(0), replay.init(row), actors
    )
    agent = training.Agent(start, iterate, lambda x: unravel(x.trainable.vector), head.scores)
    return training.run(run_key, smdp, agent, marks, patience)
