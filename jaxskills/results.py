"""The files of results that every study writes."""

import array
import csv
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jaxskills.names import learner_of
from jaxskills.statistics import Curves, iqm

COLUMNS = ("setting", "method", "seed", "task", "steps", "decisions", "return", "length", "solved")

Results = Mapping[str, Mapping[str, Curves]]  # by setting, then method


def write_curves(path: Path, results: Results, seeds: Sequence[int]) -> None:
    """One row for each evaluation, ordered by the columns from the left."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(COLUMNS)
        for setting, methods in results.items():
            for method, (steps, *fields) in methods.items():
                for seed, decisions, returns, length, solved in zip(seeds, *fields, strict=True):
                    task = np.arange(len(solved))[:, None]
                    values = decisions, returns.astype(float).round(5), length, solved * 1
                    columns = np.broadcast_arrays(task, steps, *values)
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


def read_curves(run: Path, summary: Any = None) -> dict[str, dict[str, Curves]]:
    """What `write_curves` wrote, refused unless it has all that the run's summary lists."""
    config, path = (summary or read_summary(run))["config"], run / "curves.csv"
    rows: dict[tuple[str, str], array.array[float]] = defaultdict(lambda: array.array("d"))
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.reader(file)
        if tuple(next(reader, ())) != COLUMNS:
            raise ValueError(f"{path} does not start with the header {','.join(COLUMNS)}")
        for row in filter(None, reader):
            try:
                setting, method, *numbers = row
                each = zip(numbers, COLUMNS[2:], strict=True)
                rows[setting, method].extend(float(number) for number, _ in each)
            except ValueError as error:
                line = reader.line_num
                raise ValueError(f"{path}, line {line}, is damaged or cut short") from error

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

    return {x: {m: curves(x, m) for m in config["methods"]} for x in config["settings"]}


def write_tensorboard(folder: Path, results: Results) -> None:
    """A TensorBoard run for each method, with a group of charts for each setting."""
    # Not its `SummaryWriter`, whose thread would hang the run on a full disk.
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    for method in next(iter(results.values())):
        events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        for setting, methods in results.items():
            curves = methods[method]
            for name in ("returns", "length", "solved"):
                values = iqm(getattr(curves, name).mean(axis=1), axis=0)
                events += [
                    Event(wall_time=time.time(), step=step, summary=scalar(f"{setting}/{name}", x))
                    for step, x in zip(curves.steps, values, strict=True)
                ]
        (folder / method).mkdir(parents=True)
        with closing(RecordWriter(str(folder / method / "events.out.tfevents.0"))) as writer:
            for event in events:
                writer.write(event.SerializeToString())
