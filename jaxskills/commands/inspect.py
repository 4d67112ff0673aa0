"""`jaxskills inspect`."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from jaxskills import files, inspection, options
from jaxskills.commands.arguments import load_code
from jaxskills.hyperparameters import MAX_STEPS, QLearning
from jaxskills.options.contract import check_fits


def prepare(given: dict[str, Any]) -> Callable[[], None]:
    if "code" in given:
        load_code(given["code"])
    found, world = options.load(given["options"]), _world(given)
    if world is None:
        if needs := {"out", "gif", "size"} & set(given):
            raise ValueError(f"--{needs.pop()} needs a --map or a --world")
        obs = _saved_observations(options.load_sources(given["options"]))
        readable = obs is not None and found.num_states is None and found.num_options > 0
        return lambda: inspection.print_options(
            found, inspection.share_available(found, obs) if readable else None, "steps"
        )
    env, params = world
    check_fits(found, env, params)
    for flag, endings in (("out", FigureCanvasBase.get_supported_filetypes()), ("gif", ["gif"])):
        if flag in given:
            if given[flag].suffix.lower()[1:] not in endings:
                raise ValueError(
                    f"--{flag} must end in one of {', '.join(endings)}, not {given[flag].name}"
                )
            files.claim_file(given[flag], "overwrite" in given)

    def work() -> None:
        from jaxskills import pictures
        from jaxskills.agents import q_learning

        table = options.tabulate(env, params, found)
        shares = np.asarray(table.available)[np.asarray(env.occupiable(params))].mean(axis=0)
        inspection.print_options(found, shares[found.num_actions :])
        if "out" in given:
            pictures.draw_options(given["out"], env, params, found)
            print(f"The picture is in {given['out']}")
        if "gif" in given:
            budget = min(20_000 * len(table.obs), MAX_STEPS // 10)
            learned = q_learning.train(jax.random.key(0), table, QLearning(epsilon=0.1), budget)
            ended = pictures.save_gif(given["gif"], env, params, found, learned.q)
            print(
                f"An episode that {'ends' if ended else 'does not end'} the task is in "
                f"{given['gif']}"
            )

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
        case {"rounds": [{"trajectories": first}, *_]}:
            return first.obs
        case {"trajectories": [*each]}:
            return np.concatenate([x.obs for x in each if x is not None])
    return None
