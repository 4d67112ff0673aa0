"""The names that users type."""

import difflib
from collections.abc import Iterable


def learner_of(method: str) -> str:
    """The learner in front of a method's name, as in `ppo/flat`, or `q` where there is none."""
    return method.rpartition("/")[0] or "q"


def family_of(method: str) -> str:
    """A method's name without its learner."""
    return method.rpartition("/")[2]


def baseline_of(method: str) -> str:
    """The method with the same learner and no options."""
    return method.removesuffix(family_of(method)) + "flat"


def check_name(kind: str, name: str, known: Iterable[str]) -> None:
    """Refuse an unknown name, and give the nearest one or else all."""
    known = list(known)
    if name not in known:
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
        raise ValueError(f"unknown {kind} {name!r}; {hint}")
