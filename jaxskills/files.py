"""Writing files so that a kill leaves either the old one or the new."""

import itertools
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

UNFINISHED = ".writing-"


class WriteError(OSError):
    """Names the file that was meant, and not the one that stood in for it."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which then takes the place of `path`."""
    # Not in a temporary folder, since removing one takes longer than writing a small file.
    stem = UNFINISHED + secrets.token_hex(6)
    new, old = path.with_name(stem + path.suffix), path.with_name(f"{stem}-old")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield new
        if path.is_dir():
            path.rename(old)
        new.replace(path)
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with suppress(OSError):
            remove(new, old)


def remove(*paths: Path) -> None:
    """Files or whole folders, if they are there."""
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8")


def claim_files(out: Path | None, kind: str, names: Iterable[str], overwrite: bool) -> Path:
    """Make a folder for these files, by default `runs/<kind>-<number>`."""
    out = make_folder(out, kind)
    for name in names:
        claim_file(out / name, overwrite)
    return out


def claim_file(path: Path, overwrite: bool) -> None:
    """Fail now if the file must not or cannot be written later."""
    existed = path.exists()
    if existed and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite")
    path.open("a").close()
    if not existed:
        path.unlink()


def make_folder(out: Path | None, kind: str) -> Path:
    """`out`, or else the first free `runs/<kind>-<number>`."""
    if out is not None:
        if out.is_file():
            raise ValueError(f"{out} is a file, and results need a folder")
        out.mkdir(parents=True, exist_ok=True)
        return out
    Path("runs").mkdir(exist_ok=True)
    numbered = (Path("runs", f"{kind}-{number}") for number in itertools.count(1))
    while True:
        with suppress(FileExistsError):
            (out := next(numbered)).mkdir()
            return out
