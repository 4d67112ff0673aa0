"""A run's folder, and the files that every study writes into it."""

import array
import csv
import itertools
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from jaxskills.statistics import Curves, iqm
from jaxskills.studies.config import learner_of

COLUMNS = ("setting", "method", "seed", "task", "steps", "decisions", "return", "length", "solved")
# All that `--overwrite` may remove.
_FIGURES = ("curves", "curves-decisions", "clusters-*", "visits-*", "episode-*")
_OURS = (
    "curves.csv",
    "summary.json",
    "tuned.json",
    "tensorboard",
    "options",
    *(f"{x}.png" for x in _FIGURES),
)

Results = Mapping[str, Mapping[str, Curves]]  # by setting, then method


def claim(out: Path | None, study: str, overwrite: bool) -> tuple[Path, Path]:
    """Make a run's folder, and a hidden one inside it that takes the files until the run ends.

    Without `out`, the folder is the first free `runs/<study>-<number>`.
    """
    out = _folder(out, study)
    if any(out.iterdir()) and not overwrite:
        raise ValueError(f"{out} is not empty; choose another --out, or pass --overwrite")
    if not (out / "summary.json").exists() and (strangers := _earlier_files(out)):
        raise ValueError(f"{strangers[0]} is not from a finished run, so it is not overwritten")
    return out, Path(tempfile.mkdtemp(dir=out, prefix=".running-"))


def claim_files(out: Path | None, kind: str, names: Iterable[str], overwrite: bool) -> Path:
    """Make a folder for these files, by default `runs/<kind>-<number>`."""
    out = _folder(out, kind)
    for name in names:
        claim_file(out / name, overwrite)
    return out


def claim_file(path: Path, overwrite: bool) -> Path:
    """Fail now if the file must not or cannot be written later."""
    existed = path.exists()
    if existed and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite")
    path.open("a").close()
    if not existed:
        path.unlink()
    return path


def _folder(out: Path | None, kind: str) -> Path:
    if out is not None:
        if out.is_file():
            raise ValueError(f"{out} is a file, and results need a folder")
        out.mkdir(parents=True, exist_ok=True)
        return out
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (out := Path("runs", f"{kind}-{number}")).mkdir()
            return out
    raise AssertionError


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


def read_summary(run: Path) -> dict[str, Any]:
    if not (run / "summary.json").is_file():
        raise ValueError(f"{run} is not a finished run: it has no summary.json")
    try:
        summary = json.loads((run / "summary.json").read_bytes())
        return {"study": summary["study"], "config": dict(summary["config"])} | summary
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{run / 'summary.json'} is damaged or cut short: {error!r}") from error


def read_curves(run: Path) -> dict[str, dict[str, Curves]]:
    """What `write_curves` wrote, refused unless it has all that the run's summary lists."""
    config, path = read_summary(run)["config"], run / "curves.csv"
    rows: dict[tuple[str, str], array.array[float]] = defaultdict(lambda: array.array("d"))
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file)
        if tuple(next(reader, ())) != COLUMNS:
            raise ValueError(f"{path} does not start with the header {','.join(COLUMNS)}")
        for row in filter(None, reader):
            try:
                setting, method, *numbers = row
                rows[setting, method].extend(
                    float(x) for x, _ in zip(numbers, COLUMNS[2:], strict=True)
                )
            except ValueError as error:
                raise ValueError(
                    f"{path}, line {reader.line_num}, is damaged or cut short"
                ) from error

    def curves(setting: str, method: str) -> Curves:
        table = np.reshape(rows[setting, method], (-1, len(COLUMNS) - 2))
        _, _, steps, decisions, returns, length, solved = table[np.lexsort(table.T[2::-1])].T
        target = config["settings"][setting]
        shape = config["seeds"], target.get("tasks", 1), len(np.unique(steps))
        budget = target.get(f"{learner_of(method)}_budget", target["budget"])
        if len(steps) == 0 or len(steps) != np.prod(shape) or steps[-1] != budget:
            raise ValueError(f"{path} is cut short: it lacks rows of {method} in {setting}")
        fields = decisions.astype(int), returns, length.astype(int), solved > 0
        return Curves(np.unique(steps).astype(int), *(x.reshape(shape) for x in fields))

    return {
        x: {method: curves(x, method) for method in config["methods"]} for x in config["settings"]
    }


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
