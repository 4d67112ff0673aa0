"""Writing files so that a kill leaves either the old one or the new."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

UNFINISHED = ".writing-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which then takes the place of `path`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=UNFINISHED) as folder:
            yield (new := Path(folder, path.name))
            if path.is_dir():
                path.rename(Path(folder, f"old-{path.name}"))
            new.replace(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8")


def claim_files(out: Path | None, kind: str, names: Iterable[str], overwrite: bool) -> Path:
    """Make a folder for these files, by default `runs/<kind>-<number>`."""
    out = make_folder(out, kind)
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


def make_folder(out: Path | None, kind: str) -> Path:
    """`out`, or else the first free `runs/<kind>-<number>`."""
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
