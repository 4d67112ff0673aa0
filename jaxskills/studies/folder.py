"""A run's folder: who may use it, and whether it goes on or starts anew.

Of several processes, only the leader locks or changes it here.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jaxskills import files, machines

CHECKPOINTS = "checkpoints"
FORMAT = 1  # of what is in there
_IDENTITY = "config.json"
_REPLACEMENT = ".replacement"  # where a run works until it may overwrite another
# All that `--overwrite` may remove, beside the checkpoints.
_OURS = (
    *("summary.json", "curves.csv", "tuned.json", "tensorboard", "options"),
    *(f"{x}.png" for x in ("curves", "curves-decisions", "normalised")),
    *(f"{x}-*.png" for x in ("clusters", "visits", "episode")),
    "episode-*.gif",
)


@contextmanager
def held(checkpoints: Path) -> Iterator[None]:
    """Keep other runs out. The lock goes with the process, however that ends."""
    with ExitStack() as stack:
        if machines.leads():
            try:
                checkpoints.mkdir(exist_ok=True)
                stack.enter_context(FileLock(checkpoints / "lock", timeout=0))
            except Timeout as error:
                raise ValueError(
                    f"another run is using {checkpoints}; wait, or choose another --out"
                ) from error
            except OSError as error:
                raise OSError(f"cannot write to {checkpoints}: {error.strerror}") from error
        yield


def check_usable(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds something else than a run that can go on or be replaced."""
    signs = f"{CHECKPOINTS}/{_IDENTITY}", f"{_REPLACEMENT}/summary.json", f"{_REPLACEMENT}/moving"
    if any((out / sign).exists() for sign in signs):
        return
    there = [x for x in out.iterdir() if x.name != CHECKPOINTS or _is_foreign(x)]
    if there and not overwrite:
        raise ValueError(f"{out} is not empty; choose another --out, or pass --overwrite")
    strangers = [x for x in there if x.name == CHECKPOINTS]
    strangers += [] if (out / "summary.json").exists() else results_in(out)
    if strangers:
        raise ValueError(f"{strangers[0]} is not from a finished run, so it is not overwritten")


def workplace(out: Path, overwrite: bool) -> Path:
    """Where this run writes: `out`, or a folder inside it while another run's results are there."""
    if machines.leads():
        publish(out)
    return out / _REPLACEMENT if overwrite and (out / "summary.json").exists() else out


def agree(
    checkpoints: Path, identity: Mapping[str, Any], overwrite: bool, results: Sequence[Path] = ()
) -> None:
    """Go on only from work of the same config. `overwrite` drops other work, and its `results`."""
    if not machines.leads():
        return
    now, path = _flat(json.loads(json.dumps(identity, default=str))), checkpoints / _IDENTITY
    now["checkpoint format"] = FORMAT
    try:
        then = dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        if not overwrite:
            raise ValueError(f"{path} is damaged ({error}); --overwrite starts anew") from error
        then = {"checkpoint format": None}
    if differences := [x for x in now if then.get(x, now[x]) != now[x]]:
        if not overwrite:
            shown = "; ".join(f"{x} was {then[x]} and is now {now[x]}" for x in differences[:4])
            more = f", and {len(differences) - 4} more" * (len(differences) > 4)
            raise ValueError(
                f"{checkpoints} is from another config: {shown}{more}. Choose another --out, or "
                "pass --overwrite"
            )
        _clear(checkpoints, results)
        then = {}
    files.write_text(path, json.dumps(then | now, indent=1))


def _clear(checkpoints: Path, results: Sequence[Path]) -> None:
    """Remove all work. The config goes last, so that no work is ever left without one."""
    work = [x for x in checkpoints.glob("*") if x.name not in ("lock", _IDENTITY)]
    files.remove(*results, *work, checkpoints / _IDENTITY)


def tidy(folder: Path) -> None:
    """Remove what a killed run was writing."""
    if machines.leads():
        for pattern in ("", f"{CHECKPOINTS}/**/", "options/**/"):
            with suppress(OSError):
                files.remove(*folder.glob(f"{pattern}{files.UNFINISHED}*"))


def publish(out: Path) -> None:
    """Move a finished replacement into `out`. After a kill, calling this again completes it."""
    new = out / _REPLACEMENT
    if (new / "summary.json").exists() and not (new / "moving").exists():
        _clear(out / CHECKPOINTS, results_in(out))
        (new / "moving").touch()
    if (new / "moving").exists():
        for path in (*(new / CHECKPOINTS).glob("*"), *reversed(results_in(new))):
            path.replace(out / path.relative_to(new))
        files.remove(new)


def results_in(folder: Path) -> list[Path]:
    return [path for pattern in _OURS for path in folder.glob(pattern)]


def _is_foreign(checkpoints: Path) -> bool:
    return not checkpoints.is_dir() or any(
        x.name != "lock" and not x.name.startswith(files.UNFINISHED) for x in checkpoints.iterdir()
    )


def _flat(tree: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, x in tree.items():
        flat |= _flat(x, f"{above}{name}.") if isinstance(x, dict) else {above + name: x}
    return flat
