"""Reading trajectories from a file or a Minari dataset."""

import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxskills.agents.trajectories import Trajectories
from jaxskills.archives import read_npz
from jaxskills.datasets import spreadsheet
from jaxskills.datasets.arrays import from_arrays
from jaxskills.hyperparameters import check_data_size

_NAMES = ("obs", "action", "episode", "task", "reward", "success")
_ALIASES = {f"{name}s": name for name in _NAMES} | {"observation": "obs", "observations": "obs"}


def read(
    path: str | os.PathLike[str],
    num_actions: int | None = None,
    obs_columns: Sequence[str] | None = None,
    obs_shape: Sequence[int] | None = None,
) -> Trajectories:
    """The trajectories in a CSV file, an `.npz` file or a Minari dataset's folder.

    Args:
        num_actions: What the actions must stay below.
        obs_columns: A CSV's columns of the observation, in order, if they are not numbered.
        obs_shape: The world's, if the file holds its observations flat.
    """
    path = Path(path)
    try:
        if path.is_dir():
            found = from_minari(open_minari(path))
        elif path.suffix.lower() == ".npz":
            found = from_arrays(**_named(read_npz(path)), num_actions=num_actions)
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            columns, lines, ignored = spreadsheet.read(path, obs_columns)
            found = from_arrays(
                **columns, num_actions=num_actions, row_name=lambda i: f"line {lines[i]}"
            )
            if ignored and not obs_columns:
                warnings.warn(f"{path}: ignored the columns {', '.join(ignored)}", stacklevel=2)
        else:
            path.stat()
            raise ValueError("trajectories are read from .csv, .tsv or .npz, or a Minari folder")
        if obs_shape and math.prod(obs_shape) != found.obs[0].size:
            raise ValueError(
                f"its observations have {found.obs[0].size} numbers, which do not make the shape "
                f"{tuple(obs_shape)}"
            )
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return found.replace(obs=found.obs.reshape(-1, *obs_shape)) if obs_shape else found


def open_minari(folder: Path) -> Any:
    data = folder / "data" if (folder / "data").is_dir() else folder
    if not (data / "metadata.json").is_file():
        raise ValueError("it is a folder, but not a Minari dataset: it has no data/metadata.json")
    described = json.loads((data / "metadata.json").read_bytes())
    # Without these, Minari would import and run whatever environment the file names.
    if not {"observation_space", "action_space"} <= set(described):
        raise ValueError("its metadata lacks the spaces; open it with Minari, and use from_minari")
    try:
        import minari

        return minari.MinariDataset(data)
    except ImportError as error:
        raise ValueError(f"reading it needs: pip install 'minari[hdf5,arrow]' ({error})") from error


def from_minari(dataset: Any) -> Trajectories:
    """The episodes of a `MinariDataset`, with any `success` or `is_success` in their infos."""
    import gymnasium

    from envs_jax import host

    space, actions = dataset.observation_space, dataset.action_space
    count, first = host.discrete_actions(actions, "the dataset")
    check_data_size(dataset.total_steps, math.prod(host.observed_shape(space)))
    if dataset.total_episodes == 0:
        raise ValueError("there are no steps")

    def observed(space: Any, obs: Any) -> Any:
        """Minari keeps a dict or tuple of arrays over time."""
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            names = space.spaces if isinstance(space.spaces, dict) else range(len(space.spaces))
            inner: Any = space.spaces
            parts = [observed(inner[name], obs[name]) for name in names]
            return np.hstack([part.reshape(len(part), -1) for part in parts])
        return np.array([host.observed(space, x) for x in obs])

    rows = []
    for number, x in enumerate(dataset.iterate_episodes()):
        infos = x.infos or {}
        success = infos.get("success", infos.get("is_success"))
        succeeded, steps = np.nan if success is None else np.any(success), len(x)
        seen, taken = observed(space, x.observations)[:steps], x.actions - first
        rows.append((seen, taken, x.rewards, np.full(steps, number), np.full(steps, succeeded)))
    obs, action, reward, episode, success = map(np.concatenate, zip(*rows, strict=True))
    known = None if np.isnan(success).all() else np.nan_to_num(success)
    return from_arrays(obs, action, episode, reward=reward, success=known, num_actions=count)


def _named(arrays: dict[str, Any]) -> dict[str, Any]:
    named = {_ALIASES.get(name.lower(), name.lower()): x for name, x in arrays.items()}
    if missing := [name for name in _NAMES[:3] if name not in named]:
        raise ValueError(f"it lacks the array {missing[0]!r}; it has {', '.join(arrays) or 'none'}")
    return {name: named[name] for name in _NAMES if name in named}
