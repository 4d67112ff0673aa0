"""A run's folder, and the files that every study writes into it."""

import csv
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jaxskills.statistics import Curves, iqm

COLUMNS = ("setting", "method", "seed", "task", "steps", "decisions", "return", "length", "solved")
# All that `--overwrite` may remove.
_FIGURES = ("curves", "curves-decisions", "clusters-*", "visits-*", "episode-*")
_OURS = ("curves.csv", "summary.json", "tensorboard", "options", *(f"{x}.png" for x in _FIGURES))

Results = Mapping[str, Mapping[str, Curves]]  # by setting, then method


def claim(out: Path | None, study: str, overwrite: bool) -> tuple[Path, Path]:
    """Make a run's folder, and a hidden one inside it that takes the files until the run ends.

    Without `out`, the folder is the first free `runs/<study>-<number>`.
    """
    if out is None:
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            try:
                (out := Path("runs", f"{study}-{number}")).mkdir()
                break
            except FileExistsError:
                continue
    assert out is not None
    if out.is_file():
        raise ValueError(f"{out} is a file, and results need a folder")
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()) and not overwrite:
        raise ValueError(f"{out} is not empty; choose another --out, or pass --overwrite")
    if not (out / "summary.json").exists() and (strangers := _earlier_files(out)):
        raise ValueError(f"{strangers[0]} is not from a finished run, so it is not overwritten")
    return out, Path(tempfile.mkdtemp(dir=out, prefix=".running-"))


@contextmanager
def publishing(out: Path, staging: Path) -> Iterator[None]:
    """Replace any earlier run's files with those written to `staging`, if the block succeeds.

    If it fails, `staging` is kept only when it already holds the curves.
    """
    try:
        yield
    except BaseException:
        if not (staging / "curves.csv").exists():
            shutil.rmtree(staging)
        raise
    new = list(staging.iterdir())
    (earlier := staging / "earlier").mkdir()
    for path in _earlier_files(out):
        path.rename(earlier / path.name)
    for path in new:
        path.rename(out / path.name)
    shutil.rmtree(staging)


def write_curves(path: Path, results: Results, seeds: Sequence[int]) -> None:
    """One row for each evaluation, ordered by the columns from the left."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for setting, methods in results.items():
            for method, (steps, *fields) in methods.items():
                for seed, decisions, returns, length, solved in zip(seeds, *fields, strict=True):
                    task = np.arange(len(solved))[:, None]
                    returns = returns.astype(float).round(5)
                    columns = np.broadcast_arrays(
                        task, steps, decisions, returns, length, solved * 1
                    )
                    rows = zip(*(column.ravel().tolist() for column in columns), strict=True)
                    writer.writerows((setting, method, seed, *row) for row in rows)


def write_tensorboard(folder: Path, results: Results) -> None:
    """A TensorBoard run for each method, with a group of charts for each setting."""
    from tensorboardX import SummaryWriter

    for method in next(iter(results.values())):
        with SummaryWriter(str(folder / method)) as writer:
            for setting, methods in results.items():
                curves = methods[method]
                for name in ("returns", "length", "solved"):
                    values = iqm(getattr(curves, name).mean(axis=1), axis=0)
                    for step, value in zip(curves.steps, values, strict=True):
                        writer.add_scalar(f"{setting}/{name}", value, step)


def _earlier_files(out: Path) -> list[Path]:
    return [path for pattern in _OURS for path in out.glob(pattern)]
