"""The base of pytrees whose subclasses differ in what their methods do."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax
from flax import struct


@dataclass_transform(field_specifiers=(struct.field,), frozen_default=True)
class Extensible:
    """Flax's `PyTreeNode`, with the class as part of the static data.

    JAX 0.10 takes two registered dataclasses with alike fields to be the same structure, so now
    and then `jit` would run one subclass's compiled methods for another.
    """

    def __init_subclass__(cls, **settings: Any) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True, **settings)(cls))  # type: ignore[arg-type]
        data = [x.name for x in fields if x.metadata.get("pytree_node", True)]
        static = [x.name for x in fields if x.name not in data]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            return [getattr(node, x) for x in data], (cls, *(getattr(node, x) for x in static))

        def with_keys(node: Any) -> tuple[Any, tuple[Any, ...]]:
            leaves, rest = flatten(node)
            return list(zip(map(jax.tree_util.GetAttrKey, data), leaves, strict=True)), rest

        def unflatten(rest: tuple[Any, ...], leaves: Any) -> Any:
            return cls(**dict(zip(data + static, (*leaves, *rest[1:]), strict=True)))

        jax.tree_util.register_pytree_with_keys(cls, with_keys, unflatten, flatten)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
