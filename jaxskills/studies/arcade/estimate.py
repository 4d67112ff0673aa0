"""How long a run will take, from a moment's timing of its game and networks, and its memory."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np

from envs_jax import procgen
from jaxskills import hardware
from jaxskills.agents.deep.gradients import piece_size
from jaxskills.agents.deep.network import Network
from jaxskills.fracos.deep.discovery import stage_steps
from jaxskills.hyperparameters import OCPPO, PPG, DeepPPO
from jaxskills.studies import dispatch
from jaxskills.studies.arcade.methods import evaluation_marks
from jaxskills.studies.arcade.plan import FAMILIES, Plan

_FRAME_BYTES = int(np.prod(procgen.FRAME))
_BYTES_PER_JOB = 0.7e9  # its games, networks, activations and compiled programs
_JOBS_ON_A_DEVICE = 3  # which take turns on it while the others step their games
_EPISODE_STEPS = 400  # a guess, for the cost of evaluating
_OPTION_STEPS = 2.5  # and of a decision's mean length among options
_COMPILE_SECONDS = 15  # for each job


def steps(plan: Plan, name: str) -> int:
    """The primitive steps that a method, or `FAMILY warm-up`, trains on."""
    if name.endswith(" warm-up"):
        settings = plan.discovery[name.removesuffix(" warm-up")]
        return settings.depth * stage_steps(plan.warmup, plan.warmup_learner, settings)[0]
    learner = plan.learners[name]
    parts = plan.budget + plan.head_start(name), plan.warmup * isinstance(learner, OCPPO)
    return sum(x - x % learner.least_budget for x in parts)


def job_bytes(plan: Plan) -> float:
    """What the largest job needs, which is mostly frames."""
    frames = [x.least_budget * (3 + getattr(x, "period", 0)) for x in plan.learners.values()]
    for settings in plan.discovery.values():
        recorded = stage_steps(plan.warmup, plan.warmup_learner, settings)[1]
        frames.append(plan.warmup_learner.least_budget * (3 + recorded))
    return _BYTES_PER_JOB + _FRAME_BYTES * max(frames)


def workers(plan: Plan, bytes_each: float = 0) -> int:
    most = hardware.cores() if hardware.on_cpu() else _JOBS_ON_A_DEVICE * jax.local_device_count()
    return dispatch.at_once(most, bytes_each or job_bytes(plan), plan.config.memory)


def describe(plan: Plan, jobs: Sequence[tuple[str, str]], workers: int) -> str:
    """For these jobs, each a game and a name as `steps` takes it."""
    seconds = [_seconds(plan, game, name) for game, name in jobs]
    together = min(workers, len(jobs))
    # A method that has options cannot start before its warm-up has ended.
    timed = [(name, x) for (_, name), x in zip(jobs, seconds, strict=True)]
    chain = max((x for name, x in timed if name.endswith(" warm-up")), default=0)
    chain += max((x for name, x in timed if name in FAMILIES), default=0)
    minutes = max(sum(seconds) / together, max(seconds), chain) / 60
    duration = f"{minutes / 60:,.1f} hours" if minutes > 120 else f"{max(minutes, 1):.0f} min"
    memory = dispatch.BASE_BYTES + together * job_bytes(plan)
    total = sum(steps(plan, name) for _, name in jobs)
    work = f"{total:,} steps in {len(jobs)} job{'s' * (len(jobs) > 1)}"
    return f"{work}, {together} at a time: about {duration} and at most {memory / 1e9:.1f} GB"


def _seconds(plan: Plan, game: str, name: str) -> float:
    learner = plan.learners.get(name, plan.warmup_learner)
    forward, gradient = _network_seconds(learner.encoder, learner.units, learner.precision)
    depth = plan.discovery[FAMILIES[name]].depth if name in FAMILIES else 0
    # The frozen networks' passes for each step, and the share of steps that are decisions.
    frozen, share = (depth * 0.7, 1 / _OPTION_STEPS) if depth else (0.0, 1.0)
    if name.endswith(" warm-up"):  # whose first stage has no options
        frozen, share = 0.5, (1 + 1 / _OPTION_STEPS) / 2
    own = 0.2 if name == "fracos-ssr" else 1.0  # whose encoder is the options'
    passes = learner.epochs + (learner.auxiliary_epochs if isinstance(learner, PPG) else 0)
    acting = _game_seconds(game) + forward * (frozen + share * own)
    evaluated = 0
    if name in plan.learners:
        marks = len(evaluation_marks(plan.budget, learner.least_budget, 0))
        evaluated = marks * 2 * plan.config.episodes * _EPISODE_STEPS
    learning = steps(plan, name) * share * own * passes * gradient
    return _COMPILE_SECONDS + (steps(plan, name) + evaluated) * acting + learning


@cache
def _game_seconds(game: str) -> float:
    """For one step. On a CPU a job has about one core."""
    batch = procgen.world(game, threads=1 if hardware.on_cpu() else hardware.cores())(0, 64)
    rng = np.random.default_rng(0)
    batch.reset()
    return _typical(lambda: batch.step(rng.integers(batch.num_actions, size=64))) / 64


@cache
def _network_seconds(kind: str, units: int, precision: str) -> tuple[float, float]:
    """For one frame: acting on it, and its gradient."""
    rng, heads = np.random.default_rng(0), {"value": (1, 1.0)}
    network = jax.device_put(Network.new(rng, procgen.FRAME, kind, units, heads, precision))
    seen = np.zeros((DeepPPO.actors, *procgen.FRAME), np.uint8)
    piece = jax.device_put(np.zeros((piece_size(2048, kind), *procgen.FRAME), np.uint8))
    forward = _typical(lambda: _value(network, seen)) / len(seen)
    return forward, _typical(lambda: _gradient(network, piece)) / len(piece)


@jax.jit
def _value(network: Network, frames: jax.Array) -> jax.Array:
    return network.output("value", frames).sum()


_gradient = jax.jit(jax.grad(_value))


def _typical(work: Callable[[], Any]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))
