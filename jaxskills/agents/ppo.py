"""PPO on a semi-MDP (Schulman et al. 2017)."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxskills.agents import networks, training
from jaxskills.agents.networks import MASKED, MLP, Model, Trainable, flat, masked, pick
from jaxskills.agents.settings import register_settings
from jaxskills.hyperparameters import PPO
from jaxskills.options import SemiMDP, Situation, Transition, rollout, start_actors

register_settings(PPO)


class Batch(NamedTuple):
    """Decisions to learn from, [decisions]."""

    mask: jax.Array  # [decisions, choices] as it was when each was made
    choice: jax.Array
    log_prob: jax.Array  # of the choice, when it was made
    advantage: jax.Array
    target: jax.Array  # for the critic
    valid: jax.Array


def advantages(
    steps: Transition, value: jax.Array, next_value: jax.Array, gae_lambda: Any
) -> jax.Array:
    """Generalised advantage estimates, [ticks, actors], discounted by `gamma ** length`.

    A time-out bootstraps from `next_value` and a terminal state does not; both end the trace.
    Ticks inside an option are passed over.
    """
    outcome = steps.outcome
    discount = outcome.bootstrap
    error = jnp.where(steps.valid, outcome.reward + discount * next_value - value, 0)
    decay = jnp.where(steps.valid, discount * gae_lambda * ~steps.truncated, 1)

    def back(later: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        advantage = now[0] + now[1] * later
        return advantage, advantage

    return lax.scan(back, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]


def standardised(advantage: jax.Array, valid: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Advantages with mean 0 and variance 1 over the valid rows, and each row's share of a mean."""
    weight = valid / jnp.maximum(valid.sum(), 1)
    centred = advantage - weight @ advantage
    return centred / (jnp.sqrt(weight @ centred**2) + 1e-8), weight


def gain(
    logits: jax.Array, choice: jax.Array, log_prob: jax.Array, advantage: jax.Array, clip: Any
) -> tuple[jax.Array, jax.Array]:
    """Each decision's clipped gain (equation 7) and its entropy, from masked logits."""
    log_probs = jax.nn.log_softmax(logits)
    # Capped, since exploration around the semi-MDP can force a choice of almost no probability.
    ratio = jnp.exp(jnp.minimum(pick(log_probs, choice) - log_prob, 10))
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip)
    entropy = -(jnp.exp(log_probs) * log_probs * (logits > MASKED)).sum(axis=-1)
    return jnp.minimum(ratio * advantage, clipped * advantage), entropy


def loss(logits: jax.Array, value: jax.Array, batch: Batch, settings: PPO) -> jax.Array:
    """The clipped objective (equation 9), with advantages standardised over the batch."""
    advantage, weight = standardised(batch.advantage, batch.valid)
    logits = masked(logits, batch.mask)
    gained, entropy = gain(logits, batch.choice, batch.log_prob, advantage, settings.clip)
    error = settings.value_weight * (value - batch.target) ** 2
    return weight @ (error - gained - settings.entropy * entropy)


def deal(key: jax.Array, rows: int, hands: int, epochs: int) -> jax.Array:
    """Each epoch's random split of the rows into minibatches, [epochs * hands, rows / hands].

    Every run of `hands` rows is dealt round, from a random hand. A shuffle would need a sort, which
    on a CPU costs half as much as a small network's updates.
    """
    first = jax.random.bits(key, (epochs, 1, rows // hands))
    dealt = (first % hands + jnp.arange(hands, dtype=jnp.uint32)[:, None]) % hands
    return lax.collapse(jnp.arange(0, rows, hands, dtype=jnp.uint32) + dealt, 0, 2)


def networks_for(settings: PPO, choices: int) -> tuple[MLP, MLP]:
    """The policy and the critic."""
    return MLP(settings.policy_layers, choices), MLP(settings.critic_layers, 1)


def train(
    key: jax.Array,
    smdp: SemiMDP,
    settings: PPO,
    evaluate_at: Any,
    patience: int = 0,
    model: Model | None = None,
) -> training.Result:
    """Learn one task. Map over keys, tables or settings for a batch.

    Args:
        evaluate_at: The budget in primitive steps, or rising step counts that end in it.
        patience: See `training.run`.
        model: What the networks start from, if not from scratch.
    """
    marks = training.check_budget(evaluate_at, settings)
    return training.compiled(_learn, key, smdp, settings, marks, patience, model or Model())


def _learn(
    key: jax.Array,
    smdp: SemiMDP,
    settings: PPO,
    marks: jax.Array,
    patience: jax.Array,
    model: Model,
) -> training.Result:
    init_key, reset_key, run_key = jax.random.split(key, 3)
    example = training.example(smdp)
    both = networks_for(settings, example.mask.size)
    vector, unravel = model.start(init_key, example.obs.size, both, settings.output_gain)
    actor, critic = (partial(model.run, number, network) for number, network in enumerate(both))

    def logits(params: Any, obs: jax.Array) -> Any:
        return actor(params, flat(obs))

    def objective(vector: jax.Array, obs: jax.Array, batch: Batch) -> jax.Array:
        policy, values = unravel(vector)
        return loss(actor(policy, obs), critic(values, obs)[:, 0], batch, settings)

    def iterate(key: jax.Array, state: Any, steps_taken: jax.Array) -> tuple[Any, Transition]:
        trainable, actors = state
        policy, values = unravel(trainable.vector)
        shape = settings.ticks, settings.actors
        act_key, world_key, order_key = jax.random.split(key, 3)

        def sample(gumbel: jax.Array, situation: Situation) -> tuple[jax.Array, jax.Array]:
            scores = masked(logits(policy, situation.obs), situation.mask)
            return (scores + gumbel).argmax(), scores

        noise = jax.random.gumbel(act_key, (*shape, example.mask.size), jnp.float32)
        actors, steps, scores = rollout(world_key, smdp, sample, actors, settings.ticks, noise)
        log_prob = jnp.take_along_axis(jax.nn.log_softmax(scores), steps.choice[..., None], -1)
        obs = flat(steps.before.obs, 2)
        value, next_value = (critic(values, x)[..., 0] for x in (obs, flat(steps.after.obs, 2)))
        advantage = advantages(steps, value, next_value, settings.gae_lambda)
        fields = steps.choice, log_prob[..., 0], advantage, advantage + value, steps.valid
        data = jax.tree.map(
            lambda x: lax.collapse(x, 0, 2), (obs, Batch(steps.before.mask, *fields))
        )

        def descend(trainable: Trainable, rows: jax.Array) -> tuple[Trainable, None]:
            minibatch = jax.tree.map(lambda x: x[rows], data)
            gradient = jax.grad(objective)(trainable.vector, *minibatch)
            return networks.descend(trainable, gradient, settings, scale), None

        scale = 1 - settings.anneal * steps_taken / marks[-1]
        minibatches = deal(order_key, steps.valid.size, settings.minibatches, settings.epochs)
        return (lax.scan(descend, trainable, minibatches)[0], actors), steps

    trainable = networks.trainable(vector, settings)
    actors = start_actors(
        reset_key, smdp, settings.actors, jnp.zeros(example.mask.size, jnp.float32)
    )
    agent = training.Agent((trainable, actors), iterate, lambda x: unravel(x[0].vector), logits)
    return training.run(run_key, smdp, agent, marks, patience)
