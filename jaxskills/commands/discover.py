"""`jaxskills discover`."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxskills import datasets, dec_options, fracos, inspection, options
from jaxskills.agents.trajectories import Trajectories
from jaxskills.commands.arguments import group
from jaxskills.dec_options.evidence import gather
from jaxskills.hyperparameters import MAX_ACTIONS, DecOptions, Fracos, check_data_size
from jaxskills.options.storage import check_target

_KEPT_STEPS = 2000  # whose observations are saved with the set, for `inspect`
Found = tuple[Callable[[], options.OptionSet], dict[str, Any]]  # the work, and more to save


def prepare(given: dict[str, Any]) -> Callable[[], None]:
    out, overwrite = given.get("out", Path("options")), "overwrite" in given
    check_target(out, overwrite, flag="--overwrite")
    if not 1 <= given.get("actions", 1) <= MAX_ACTIONS:
        raise ValueError(f"actions must be from 1 to {MAX_ACTIONS:,}, not {given['actions']}")
    for_fracos = [*group(given, "fracos"), *({"depth"} & set(given))]
    for_policies = [*group(given, "dec_options"), *({"layers", "negative_slope"} & set(given))]
    if others := for_fracos if "policies" in given else for_policies:
        needs = "does not go with" if "policies" in given else "needs"
        raise ValueError(f"--{others[0].replace('_', '-')} {needs} --policies")
    settings = Fracos(**group(given, "fracos"))
    if settings.relearn:
        raise ValueError("--relearn needs the tasks themselves, so it is for the studies")
    settings.check_depth(depth := given.get("depth", 3))

    reading = given.get("actions"), given.get("obs_columns"), given.get("obs_shape")
    files = [datasets.read(path, *reading) for path in given["trajectories"]]
    data = files[0] if len(files) == 1 else datasets.concatenate(files)
    check_data_size(len(data.obs), data.obs[0].size)
    data = data.replace(success=data.successful(given.get("success_return")))
    steps, episodes, successful = len(data.obs), len(data.returns), data.successful(None).sum()
    if not successful:
        best = data.returns.max()
        hint = "" if np.isnan(best) else f"; the best return was {best:g}"
        raise ValueError(f"none of the {episodes:,} episodes succeeded{hint}")
    find: Callable[[], options.OptionSet]
    if "policies" in given:
        find, sources = _decomposing(given, data)
    else:
        find, sources = partial(fracos.discover_from, data, depth=depth, settings=settings), {}
    print(f"Read {steps:,} steps in {episodes:,} episodes, of which {successful:,} succeeded")

    def work() -> None:
        found = find()
        sample = data.obs[:: math.ceil(steps / _KEPT_STEPS)]
        options.save(out, found, sources | {"obs": sample}, overwrite)
        inspection.print_options(found, inspection.share_available(found, sample), "steps")
        print(f"The options are in {out}")

    return work


def _decomposing(given: dict[str, Any], data: Trajectories) -> Found:
    activation = partial(jax.nn.leaky_relu, negative_slope=given.get("negative_slope", 0.0))
    paths, settings = given["policies"], DecOptions(**group(given, "dec_options"))
    policies = [dec_options.read_policy(path, activation, given.get("layers")) for path in paths]
    task = np.zeros(len(data.returns), int) if data.task is None or len(paths) == 1 else data.task
    if task.max() + 1 != len(paths):
        raise ValueError(
            f"there are {len(paths)} policies and {task.max() + 1} tasks; give each policy a file "
            "of trajectories, or a task in one file, in the same order"
        )
    episodes = [data.only(task == number) for number in range(len(paths))]
    evidence = gather(policies, episodes)
    settings.check_units(policies[0].units)
    if given.get("actions", actions := len(policies[0].biases[-1])) != actions:
        raise ValueError(
            f"{paths[0]} scores {actions} actions, but --actions is {given['actions']}"
        )
    for number, (path, policy) in enumerate(zip(paths, policies, strict=True)):
        own = (evidence.task == number)[:, None] & (evidence.actions >= 0)
        agrees = np.mean(policy.scores_of(evidence.obs[own]).argmax(1) == evidence.actions[own])
        print(f"As a ReLU network, {path} takes {agrees:.0%} of its task's recorded actions")
    return partial(dec_options.discover, policies, episodes, settings), {"policies": policies}
