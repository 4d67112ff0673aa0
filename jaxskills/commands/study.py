"""`jaxskills metagrid`, and the other studies."""

from typing import Any

from jaxskills.commands.arguments import group, load_code
from jaxskills.studies import running
from jaxskills.studies.config import STUDIES, Config


def prepare(given: dict[str, Any]) -> running.Resumable:
    where = given.get("out"), "overwrite" in given, given.get("tuned")
    return running.prepare(given["study"], config_from(given), *where, given["clock"])


def config_from(given: dict[str, Any], **defaults: Any) -> Config:
    kind = STUDIES[given["study"]].config
    fields: dict[str, Any] = (
        defaults | group(given, "") | {name: group(given, name) for name in kind.OVERRIDES}
    )
    functions = [_function(where) for where in given.get("discovery", ())]
    if len(dict(functions)) < len(functions):
        raise ValueError("two discovery functions have the same name")
    return kind(**fields, discovery=dict(functions))


def _function(where: str) -> tuple[str, Any]:
    """From `file.py:function` or `module:function`, the method's name and the function."""
    place, _, name = where.rpartition(":")
    if not place:
        raise ValueError(f"give a discovery as FILE.py:FUNCTION or MODULE:FUNCTION, not {where!r}")
    found = load_code(place).get(name)
    if not callable(found):
        raise ValueError(f"{place} has no function {name!r}")
    return name.lower().replace("_", "-"), found
