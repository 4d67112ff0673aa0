"""The warm-up: train a policy, make a level of options from its episodes, and again."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax.batch import World
from jaxskills.agents import deep
from jaxskills.agents.deep import Agent, Progress
from jaxskills.agents.deep.network import Network
from jaxskills.agents.deep.recording import record
from jaxskills.agents.trajectories import Trajectories
from jaxskills.fracos import clusters, fractures
from jaxskills.fracos.deep import initiation
from jaxskills.fracos.deep.hierarchy import DeepHierarchy, Level
from jaxskills.hardware import in_batches
from jaxskills.hyperparameters import DeepFracos, DeepPPO

_MOST_FOR_VAE = 16_384  # observations
# Given a stage's number, its first agent and a function that trains from there, the last progress.
Runner = Callable[[int, Agent, Callable[[Agent | Progress], Iterator[Progress]]], Progress]


class WarmUp(NamedTuple):
    options: DeepHierarchy
    trajectories: list[Trajectories]  # that each level came from, without their observations
    steps: int  # primitive, recording included
    notes: list[str]  # on all that went wrong, such as why a level is empty


def stage_steps(budget: int, learner: DeepPPO, settings: DeepFracos) -> tuple[int, int]:
    """Each level's steps of training, and rollouts of recording: up to an eighth of its share."""
    rollouts = budget // settings.depth // learner.least_budget
    if rollouts < 2:
        least = 2 * settings.depth * learner.least_budget
        raise ValueError(
            f"a warm-up of {budget:,} steps is below the {least:,} that {settings.depth} levels "
            "need, each with one update and one recording"
        )
    recorded = max(min(settings.recorded_steps // learner.least_budget, rollouts // 8), 1)
    return (rollouts - recorded) * learner.least_budget, recorded


def _to_the_end(stage: int, agent: Agent, train: Any) -> Progress:
    for progress in train(agent):  # noqa: B007
        pass
    return progress


def discover(
    key: jax.Array,
    world: World,
    budget: int,
    learner: DeepPPO = DeepPPO(),
    settings: DeepFracos = DeepFracos(),
    success_return: float | None = None,
    gamma: float = 0.99,
    run: Runner = _to_the_end,
) -> WarmUp:
    """Find options in `budget` primitive steps. One policy trains on, with each new level added.

    Args:
        success_return: That of a successful episode. By default, the mean of those recorded.
        run: Runs each stage of training, to show its progress or to save it.
    """
    steps, rollouts = stage_steps(budget, learner, settings)
    agent = deep.fresh(jax.random.fold_in(key, 0), world, learner)
    levels: list[Level] = []
    sources, notes, taken = [], [], 0
    for stage in range(settings.depth):
        train_key, record_key, level_key = jax.random.split(jax.random.fold_in(key, stage + 1), 3)
        train = partial(deep.train, train_key, world, settings=learner, budget=steps, gamma=gamma)
        end = run(stage, agent, train)
        if end.diverged:
            notes.append(
                f"the policy for level {stage + 1} diverged after {end.steps:,} steps: its weights "
                "held NaN or infinity, so it stopped learning"
            )
        agent, taken = end.agent, taken + end.steps + rollouts * learner.least_budget
        episodes, obs = record(record_key, world, agent, learner.actors, learner.ticks, rollouts)
        episodes = episodes.judged() if success_return is None else episodes
        successful = episodes.successful(success_return)
        sources.append(episodes.replace(success=successful))
        enough, empty = successful.sum() >= settings.min_episodes, f"level {stage + 1} is empty"
        level = find_level(level_key, agent.network, episodes, obs, successful & enough, settings)
        if not enough:
            notes.append(f"{empty}: {_too_few(episodes, success_return, settings)}")
        elif not level.fractures.any():
            notes.append(f"{empty}: no successful episode has {settings.chain_length} decisions")
        levels.append(level)
        actions, replays = agent.options.num_actions, settings.option_policy == "chain"
        options = DeepHierarchy(actions, tuple(levels), replays, obs_shape=obs.shape[1:])
        agent = Agent(_widened(agent.network, settings.options_per_level), options)
        del obs  # before the next stage records its own
    return WarmUp(jax.device_put(options), sources, taken, notes)


def find_level(
    key: jax.Array,
    policy: Network,
    episodes: Trajectories,
    obs: NDArray[Any],
    successful: NDArray[np.bool_],
    settings: DeepFracos,
) -> Level:
    """Make options of the most useful chains of choices, and learn where each was made."""
    size, (vae_key, class_key) = settings.options_per_level, jax.random.split(key)
    found = fractures.cut(episodes, successful, settings.chain_length)
    chains, label = np.unique(found.chain, axis=0, return_inverse=True)
    score = np.zeros(0)
    if len(label):
        decisions = np.bincount(episodes.episode, minlength=len(successful))
        score = clusters.usefulness(label, episodes.episode[found.decision], decisions, settings)
    top, ranked = clusters.most_useful(label, score, size)
    option = np.full(len(obs), -1)
    option[episodes.state[found.decision]] = ranked
    count, mean_length = clusters.sizes(ranked, found.length, size)

    vae, steps = None, settings.fitting_steps * bool(len(top))
    if settings.latent == "vae":
        some = obs[clusters.sample(len(obs), _MOST_FOR_VAE)]
        vae = initiation.fit_vae(vae_key, some, policy.kind != "mlp", steps)
    points = in_batches(lambda x: _latent(policy, vae, x), 64, obs)
    classifier = initiation.fit_classifier(class_key, points, option, size, steps, settings.gan)
    missing = size - len(top)
    chains = np.pad(chains[top], [(0, missing), (0, 0)]).astype(np.int32)
    fields: Any = chains, np.pad(score[top], (0, missing)), count, mean_length
    return jax.device_put(Level(policy, vae, classifier, *fields))


_latent = jax.jit(initiation.latent)


def _widened(network: Network, options: int) -> Network:
    """With a logit of 0 for each new option."""
    weights, bias = network.heads["policy"]
    wider = np.pad(weights, [(0, 0), (0, options)]), np.pad(bias, (0, options))
    return network.replace(heads=network.heads | {"policy": wider})


def _too_few(episodes: Trajectories, success_return: float | None, settings: DeepFracos) -> str:
    returns = episodes.returns
    if not len(returns):
        return f"no episode ended while {settings.recorded_steps:,} steps or fewer were recorded"
    needed = returns.mean() if success_return is None else success_return
    return (
        f"{episodes.successful(success_return).sum()} of {len(returns):,} episodes returned at "
        f"least {needed:.3g}, and {settings.min_episodes} must; their returns ran from "
        f"{returns.min():.3g} to {returns.max():.3g}, with a median of {np.median(returns):.3g}"
    )
