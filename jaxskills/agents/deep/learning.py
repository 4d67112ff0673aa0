"""The loop of rollouts and updates."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from envs_jax.batch import World
from jaxskills import hardware
from jaxskills.agents.deep import gradients
from jaxskills.agents.deep.acting import Actors, Agent, Rollout, Seen
from jaxskills.agents.deep.gradients import Data, Learner
from jaxskills.agents.deep.network import Network
from jaxskills.agents.deep.policy import Policy
from jaxskills.agents.settings import register_settings
from jaxskills.agents.training import check_budget
from jaxskills.hyperparameters import DeepPPO
from jaxskills.options import OptionSet, Primitives
from jaxskills.options.contract import check_sizes

register_settings(DeepPPO)

# More learning after each of PPO's updates, with the arguments and yields of `Learner.improve`.
Phase = Callable[[np.random.Generator, Learner, Rollout, Data, float], Iterator[None]]


class Progress(NamedTuple):
    """A run after an update: all that is needed to go on from there."""

    agent: Agent
    optimiser_state: Any
    steps: int  # primitive, learned from
    decisions: int
    moments: NDArray[np.float64]  # [3] the count, sum and sum of squares of discounted returns
    usage: NDArray[np.int64]  # [3, choices] how often each was available, chosen and cut short
    diverged: bool = False  # the update gave NaN or infinity, so it was dropped and the run ends


def generator(key: jax.Array, *more: int) -> np.random.Generator:
    """NumPy's, for what the host draws."""
    return np.random.default_rng([*np.asarray(jax.random.key_data(key)).tolist(), *more])


def fresh(
    key: jax.Array,
    world: World,
    settings: DeepPPO,
    options: OptionSet | None = None,
    policy: Policy | None = None,
    borrow_encoder: bool = False,
) -> Agent:
    """An untrained agent. With `borrow_encoder`, it reads the features of the options' encoder."""
    batch, policy = world(0, 1), policy or Policy()
    obs, options = batch.reset()[0], options or Primitives(batch.num_actions)
    check_sizes(options, "the world", batch.num_actions, obs.shape)
    shape, kind = obs.shape, str(settings.encoder)
    if borrow_encoder:
        view = jax.eval_shape(options.view, obs, -1)
        if not hasattr(view, "features"):
            raise ValueError(f"{type(options).__name__} has no encoder to borrow")
        shape, kind = view.features.shape, "none"
    heads = policy.heads(options.num_actions + options.num_options)
    network = Network.new(generator(key), shape, kind, settings.units, heads, settings.precision)
    return jax.device_put(Agent(network, options, policy))


def train(
    key: jax.Array,
    world: World,
    start: Agent | Progress,
    settings: DeepPPO,
    budget: int,
    gamma: float = 0.99,
    phase: Phase | None = None,
) -> Iterator[Progress]:
    """Yield after each of the updates that fit into `budget` primitive steps.

    Given one of those as its `start`, it goes on from there, in new episodes.
    """
    check_budget(budget, settings)
    now = start if isinstance(start, Progress) else nothing_yet(start, settings)
    return _train(key, world, now, settings, budget, gamma, phase)


def _train(
    key: jax.Array,
    world: World,
    now: Progress,
    settings: DeepPPO,
    budget: int,
    gamma: float,
    phase: Phase | None,
) -> Iterator[Progress]:
    size, agent = settings.least_budget, jax.device_put(now.agent)
    first, updates = now.steps // size, budget // size
    if first >= updates:
        return
    seed = int(generator(key, first, 0).integers(2**31))
    actors = Actors(jax.random.fold_in(key, first), world(seed, settings.actors), agent, gamma)
    learner = Learner(agent.network, now.optimiser_state, settings)
    returns = np.zeros(settings.actors)
    overlap = not hardware.on_cpu() if settings.overlap is None else settings.overlap

    def learn(update: int, rollout: Rollout, seen: Seen) -> Iterator[None]:
        nonlocal now
        moments = now.moments + return_moments(returns, seen, gamma)
        mean, square = moments[1:] / moments[0]
        scale = np.float32(np.sqrt(max(square - mean**2, 0) + 1e-8))
        data = gradients.prepare(rollout, scale, np.float32(settings.gae_lambda))
        rng, left = generator(key, update, 1), 1 - update / updates
        yield from learner.improve(rng, agent.policy, rollout, data, left)
        yield from phase(rng, learner, rollout, data, left) if phase else ()
        usage, finite = jax.device_get(_account(rollout, learner.network))
        if finite:
            learned = agent.replace(network=learner.network)
            now = now._replace(agent=learned, optimiser_state=learner.optimiser_state)
        now = now._replace(steps=now.steps + size, decisions=now.decisions + int(usage[1].sum()))
        now = now._replace(moments=moments, usage=now.usage + usage, diverged=not finite)

    # With overlap, a rollout is made while the last is learned from, so its policy lags by one.
    rooms = [actors.empty(agent, settings.ticks) for _ in range(1 + overlap)]
    learning: Iterator[None] = iter(())
    for update in range(first, updates + overlap):
        turn, earlier = update % len(rooms), learning
        if update < updates:
            acting = agent.replace(network=learner.network)
            rooms[turn], seen = actors.roll(acting, rooms[turn], partial(next, earlier, None))
            learning = learn(update, rooms[turn], seen)
        if update >= first + overlap:
            for _ in earlier if overlap else learning:
                pass
            yield now
            if now.diverged:
                return


def return_moments(returns: NDArray[np.float64], seen: Seen, gamma: float) -> NDArray[np.float64]:
    """The count, sum and sum of squares of each step's discounted return since its episode began.

    Rewards are divided by their standard deviation. `returns`, [slots], is carried on in place.
    """
    each = np.empty(seen.reward.shape)
    for tick, goes_on in enumerate(~(seen.terminated | seen.truncated)):
        each[tick] = gamma * returns + seen.reward[tick]
        returns[:] = each[tick] * goes_on
    return np.array([each.size, each.sum(), np.square(each).sum()])


def nothing_yet(agent: Agent, settings: DeepPPO) -> Progress:
    usage = np.zeros((3, agent.options.num_actions + agent.options.num_options), np.int64)
    state = gradients.new_optimiser(agent.network, settings)
    return Progress(agent, state, 0, 0, np.zeros(3), usage)


@jax.jit
def _account(rollout: Rollout, network: Network) -> tuple[jax.Array, jax.Array]:
    steps, mask = rollout.steps, rollout.steps.before.mask
    chosen = jax.nn.one_hot(steps.choice, mask.shape[-1], dtype=bool)
    counted = jnp.stack([mask, chosen, chosen & steps.outcome.cut_short[..., None]])
    finite = jnp.array([jnp.isfinite(x).all() for x in jax.tree.leaves(network)]).all()
    return (counted & steps.valid[..., None]).sum(axis=(1, 2)), finite
