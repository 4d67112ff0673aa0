"""Learners' settings as pytrees, so that one compiled program serves a whole grid."""

import dataclasses
from typing import Any

import jax


def register_settings(cls: type) -> None:
    """Make the real and boolean fields data. The others, such as sizes, stay static."""
    fields = dataclasses.fields(cls)
    traced = [field.name for field in fields if isinstance(field.default, float | bool)]
    static = [field.name for field in fields if field.name not in traced]

    def flatten(settings: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(settings)
        return [values[name] for name in traced], tuple(values[name] for name in static)

    def unflatten(sizes: tuple[Any, ...], leaves: Any) -> Any:
        settings: Any = object.__new__(cls)  # JAX passes placeholders that no range check accepts
        vars(settings).update(zip(traced + static, (*leaves, *sizes), strict=True))
        return settings

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)
