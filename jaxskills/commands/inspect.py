"""`jaxskills inspect`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from jaxskills import files, inspection, options
from jaxskills.agents.trajectories import Trajectories
from jaxskills.commands.arguments import load_code
from jaxskills.hyperparameters import MAX_STEPS, QLearning


def prepare(given: dict[str, Any]) -> Callable[[], None]:
    if "code" in given:
        load_code(given["code"])
    found, world = options.load(given["options"]), _world(given)
    if world is None:
        if needs := {"out", "gif", "size"} & set(given):
            raise ValueError(f"--{needs.pop()} needs a --map or a --world")
        obs = _saved_observations(options.load_sources(given["options"]))
        # A deep set is saved without its frames, and a user's sources may hold anything.
        fits = obs is not None and obs.size and found.obs_shape in (None, obs.shape[1:])
        readable = fits and found.num_states is None and found.num_options > 0
        shares = inspection.share_available(found, obs) if readable else None
        return partial(inspection.print_options, found, shares, "steps")
    env, params = world
    for flag, endings in (("out", FigureCanvasBase.get_supported_filetypes()), ("gif", ["gif"])):
        if flag in given:
            if (path := given[flag]).suffix.lower()[1:] not in endings:
                raise ValueError(
                    f"--{flag} must end in one of {', '.join(endings)}, not {path.name}"
                )
            files.claim_file(path, "overwrite" in given)
    table = options.tabulate(env, params, found)  # which refuses some sets and worlds

    def work() -> None:
        from jaxskills import pictures
        from jaxskills.agents import q_learning

        shares = np.asarray(table.available)[np.asarray(env.occupiable(params))].mean(axis=0)
        inspection.print_options(found, shares[found.num_actions :])
        if "out" in given:
            pictures.draw_table(given["out"], env, params, jax.device_get(table))
            print(f"The picture is in {given['out']}")
        if "gif" in given:
            budget = min(20_000 * len(table.obs), MAX_STEPS // 10)
            learned = q_learning.train(jax.random.key(0), table, QLearning(epsilon=0.1), budget)
            ended = pictures.save_gif(given["gif"], env, params, found, learned.q)
            ends = "ends" if ended else "does not end"
            print(f"An episode that {ends} the task is in {given['gif']}")

    return work


def _world(given: dict[str, Any]) -> tuple[Any, Any] | None:
    if not {"map", "world"} & set(given):
        return None
    import envs_jax  # which takes seconds

    settings = {"size": given["size"]} if "size" in given else {}
    if "map" in given:
        return envs_jax.read_map(given["map"], given.get("world", "navigation").lower(), **settings)
    return envs_jax.make(given["world"], **settings)


def _saved_observations(sources: Any) -> np.ndarray | None:
    """Those that `discover` or a study kept with the set."""
    match sources:
        case {"obs": np.ndarray() as obs}:
            return obs
        case {"rounds": [{"trajectories": Trajectories() as first}, *_]}:
            return first.obs
        case {"trajectories": [*each]} if seen := [x for x in each if isinstance(x, Trajectories)]:
            return np.concatenate([x.obs for x in seen])
    return None
