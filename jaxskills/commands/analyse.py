"""`jaxskills analyse`."""

import importlib.util
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from jaxskills import files
from jaxskills.commands.arguments import UMAP_WORLDS

_FIGURES = {
    "umap": ["umap"],
    "clusters": ["clusters-random", "clusters-most-useful"],
    "usefulness": ["usefulness-top", "usefulness-bottom"],
    "clusterers": ["clusterers"],
}


def prepare(given: dict[str, Any]) -> Callable[[], None]:
    asked, seed = dict.fromkeys(given["analyses"]), given.get("seed", 0)
    worlds = list(dict.fromkeys(given.get("worlds", UMAP_WORLDS)))
    if not 0 <= seed < 2**31:
        raise ValueError(f"seed must be from 0 to {2**31 - 1:,}, not {seed}")
    needs = ["umap"] * bool({"umap", "clusterers"} & set(asked))
    needs += ["Box2D"] * ("umap" in asked and "lunarlander" in worlds)
    if missing := [name for name in needs if not importlib.util.find_spec(name)]:
        raise ValueError(f"this needs {missing[0]}; run in the checkout: pip install '.[analysis]'")
    names = [x for name in asked for x in (f"{name}.json", *(f"{y}.png" for y in _FIGURES[name]))]
    folder = files.claim_files(given.get("out"), "analysis", names, "overwrite" in given)

    def work() -> None:
        from jaxskills.analysis import embeddings, rankings

        analyses: dict[str, Callable[..., Any]] = {
            "umap": partial(embeddings.umap, worlds=worlds),
            "clusters": rankings.clusters,
            "usefulness": rankings.usefulness,
            "clusterers": embeddings.clusterers,
        }
        for name in asked:
            numbers = json.dumps(analyses[name](folder, seed), indent=1)
            (folder / f"{name}.json").write_text(numbers, encoding="utf-8")
        print(f"The figures and their numbers are in {folder}")

    return work
