"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# A module may import its own part, and those of the layers before its own.
LAYERS = [
    {
        "envs_jax",
        "hardware",
        "hyperparameters",
        "timing",
        "files",
        "stopping",
        "machines",
        "archives",
        "names",
        "pytrees",
    },
    {"parallel", "options"},
    {"agents", "gym", "statistics"},
    {"fracos", "dec_options", "baselines", "datasets", "pictures", "results"},
    {"console", "plots"},
    {"inspection"},
    {"studies"},
    {"analysis", "comparison"},
    {"commands"},
    {"cli"},
    {"__main__"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}


def part_of(module):
    package, _, rest = module.partition(".")
    return {"envs_jax": package, "jaxskills": rest.partition(".")[0]}.get(package)


def imported(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (part_of(x.name) for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (part_of(f"{node.module}.{x.name}") for x in node.names)


def test_the_check_sees_every_kind_of_import():
    text = "import envs_jax.grid, jax\nif x:\n from jaxskills import cli\nfrom jaxskills.a import b"
    assert set(imported(text)) == {"envs_jax", None, "cli", "a"}


@pytest.mark.parametrize("package", ["envs_jax", "jaxskills"])
def test_no_module_imports_from_above_or_beside_it(package):
    wrong = []
    for path in (ROOT / package).rglob("*.py"):
        own = part_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        others = set(filter(None, imported(path.read_text("utf-8")))) - {own}
        wrong += [
            f"{path.relative_to(ROOT)} imports {x}" for x in others if HEIGHT[x] >= HEIGHT[own]
        ]
    assert wrong == []
