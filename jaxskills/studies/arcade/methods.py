"""One seed of one method in one game, from its warm-up to its last evaluation."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from envs_jax import procgen
from envs_jax.batch import Batch, World
from jaxskills import hardware, stopping
from jaxskills.agents import deep
from jaxskills.agents.deep import Agent, Progress
from jaxskills.agents.deep.learning import generator, nothing_yet
from jaxskills.baselines import oc_ppo, ppg
from jaxskills.fracos import deep as fracos
from jaxskills.hyperparameters import OCPPO, PPG, DeepPPO
from jaxskills.options import OptionSet, random_options
from jaxskills.statistics import Curves
from jaxskills.studies.arcade.plan import Plan
from jaxskills.studies.checkpoints import Snapshots, Store
from jaxskills.studies.seeding import key_for

Train = Callable[[Agent | Progress], Iterator[Progress]]


class Job(NamedTuple):
    plan: Plan
    game: str
    seed: int
    store: Store
    advance: Callable[[int], None]  # told of primitive steps as they are learned from

    def world(self, levels: str = "train") -> World:
        return procgen.world(self.game, levels, hardware.cores())

    def episodes(self, levels: str) -> Batch:
        """The same levels for every method and evaluation of a seed."""
        seed = int(generator(key_for(self.seed, self.game, levels)).integers(2**31))
        return self.world(levels)(seed, self.plan.config.episodes)

    def snapshots(self, name: str, stage: str = "") -> Snapshots:
        place = "training", self.game, name, self.seed
        return Snapshots(self.store, (*place, stage) if stage else place)


class Learned(NamedTuple):
    curves: dict[str, Curves]  # by set of levels
    end: Progress
    steps: int  # primitive, with those of any warm-up of the method's own


def warm_up(job: Job, family: str) -> fracos.WarmUp:
    """FraCOs' discovery. Its snapshots stay until the caller has kept the options."""
    plan = job.plan

    def run(stage: int, agent: Agent, train: Train) -> Progress:
        snapshots = job.snapshots(f"{family} warm-up", f"level-{stage + 1}")
        return _follow(job, snapshots, agent, plan.warmup_learner, train)[0]

    key, settings = key_for(job.seed, job.game, "warm-up"), plan.discovery[family]
    rules = plan.warmup_learner, settings, plan.success_return(job.game), plan.gamma
    return fracos.discover(key, job.world(), plan.warmup, *rules, run)


def first_agent(job: Job, method: str, learner: DeepPPO, options: Any) -> Agent:
    policy: Any = ppg.Phasic() if isinstance(learner, PPG) else None
    policy = oc_ppo.OptionCritic(learner.options) if isinstance(learner, OCPPO) else policy
    if method == "random-options":
        options = random_options(key_for(job.seed, job.game, method), options, options.mean_length)
    key = key_for(job.seed, job.game, "network")
    return deep.fresh(key, job.world(), learner, options, policy, method == "fracos-ssr")


def learn(
    job: Job,
    name: str,
    method: str,
    learner: DeepPPO,
    options: OptionSet | None,
    levels: Sequence[str],
    marks: NDArray[np.integer] | None = None,
) -> Learned:
    """Train, and evaluate on each set of `levels` at `marks`: by default, at most 10% apart."""
    plan, agent, before = job.plan, first_agent(job, method, learner, options), 0
    greedy, failed = plan.config.evaluation == "greedy", False
    keys = jax.random.split(key_for(job.seed, job.game, "learning"), 4)

    def train(key: jax.Array, steps: int, start: Agent | Progress) -> Iterator[Progress]:
        phase = ppg.AuxiliaryPhase(learner) if isinstance(learner, PPG) else None
        return deep.train(key, job.world(), start, learner, steps, plan.gamma, phase)

    if isinstance(learner, OCPPO) and plan.warmup:
        first = partial(train, keys[1], plan.warmup)
        warm = _follow(job, job.snapshots(name, "warm-up"), agent, learner, first)[0]
        agent, before = oc_ppo.with_new_top(keys[2], warm.agent), warm.steps
        failed = warm.diverged
    head_start, size = plan.head_start(method), learner.least_budget
    marks = evaluation_marks(plan.budget, size, head_start) if marks is None else marks

    def evaluate(now: Progress) -> NDArray[np.float64]:
        """[levels, 3, episodes]: decisions, returns and lengths."""
        key = jax.random.fold_in(keys[3], now.steps // size)
        each = [deep.evaluate(key, job.episodes(x), now.agent, greedy) for x in levels]
        decisions = max(now.decisions - head_start, 0)
        return np.array([np.broadcast_arrays(decisions, *x[:2]) for x in each], float)

    due = ((head_start + marks) // size * size).tolist()
    rest = partial(train, keys[0], head_start + plan.budget)
    snapshots = job.snapshots(name, "-".join(levels))
    end, rows = _follow(job, snapshots, agent, learner, rest, due, evaluate)
    if len(rows) < len(due):  # as when it diverged
        rows += [evaluate(end)] * (len(due) - len(rows))
    success = procgen.GAMES[job.game].success
    curves = {
        x: Curves(marks, made.astype(int), returns, length.astype(int), returns >= success)
        for x, (made, returns, length) in zip(levels, np.stack(rows, axis=-1), strict=True)
    }
    return Learned(curves, end._replace(diverged=end.diverged or failed), before + end.steps)


def random_returns(job: Job, levels: str) -> NDArray[np.float64]:
    """Those of a uniformly random policy, on the levels that the methods are evaluated on."""
    batch, rng = job.episodes(levels), generator(key_for(job.seed, job.game, "random"))
    active = np.ones(len(batch.reset()), bool)
    returns = np.zeros(len(active))
    while active.any():
        step = batch.step(rng.integers(batch.num_actions, size=len(active)), active)
        returns += active * step.reward
        active &= ~(step.terminated | step.truncated)
    return returns


def evaluation_marks(budget: int, rollout: int, head_start: int) -> NDArray[np.integer]:
    """Steps at most 10% apart, or else one for each update, that end in the budget."""
    update, last = head_start // rollout + 1, (head_start + budget) // rollout
    marks = []
    while update < last:
        marks.append(update * rollout - head_start)
        update += max(marks[-1] // 10 // rollout, 1)
    return np.array([*marks, budget])


def _follow(
    job: Job,
    snapshots: Snapshots,
    agent: Agent,
    learner: DeepPPO,
    train: Train,
    due: Sequence[int] = (),
    evaluate: Callable[[Progress], Any] = lambda now: None,
) -> tuple[Progress, list[Any]]:
    """Train from the latest snapshot, or else from `agent`, and evaluate at the steps `due`."""
    now, rows = nothing_yet(agent, learner), []
    if (saved := snapshots.latest()) is not None:
        now, rows = jax.tree.unflatten(jax.tree.structure(now), saved["progress"]), saved["rows"]
        job.advance(now.steps)
    with stopping.saving(snapshots.save):
        for now in () if now.diverged else train(now):  # noqa: B020
            rows = [*rows, evaluate(now)] if now.steps in due else rows
            snapshots.offer(now.steps, {"progress": jax.tree.leaves(now), "rows": rows})
            job.advance(learner.least_budget)
            stopping.check()
    snapshots.save()
    return now, rows
