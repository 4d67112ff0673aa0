import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

from jaxskills import cli

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text("utf-8")
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}
# A block may follow the name of the file that it is to be saved as.
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", re.S)
FULL_STUDIES = "README.md", "studies.md", "arcade.md"  # whose commands are only planned


@pytest.mark.parametrize(
    "page", [x for x, text in PAGES.items() if "```" in text], ids=lambda x: x.name
)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    for package in re.findall(r"^(?:import|from) (torch|rejax|sb3_contrib)", PAGES[page], re.M):
        pytest.importorskip(package)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "__main__"}
    for file, language, text in BLOCK.findall(PAGES[page]):
        if file:
            Path(file).write_text(text, "utf-8")
        if language == "python":
            exec(compile(text, page, "exec"), names)
        elif language == "sh" and page.name not in FULL_STUDIES:
            for line in text.splitlines():
                assert cli.main(shlex.split(line.removeprefix("jaxskills "))) == 0


@pytest.mark.parametrize(
    "command",
    [
        command
        for page, text in PAGES.items()
        if page.name in FULL_STUDIES
        for _, language, block in BLOCK.findall(text)
        for command in re.findall(r"^jaxskills (.*)", block * (language == "sh"), re.M)
    ],
)
def test_a_full_studys_command_can_be_planned(command, tmp_path, monkeypatch):
    if "arcade" in command:
        pytest.importorskip("envpool")
    monkeypatch.chdir(tmp_path)
    assert cli._prepare(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = page.parent / file if file else page
        assert target.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", PAGES[target.resolve()], re.M)
            assert section in [
                re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings
            ]


def test_the_first_example_has_at_most_twenty_lines():
    first = next(
        text
        for _, language, text in BLOCK.findall(PAGES[ROOT / "README.md"])
        if language == "python"
    )
    assert len(first.splitlines()) <= 20


def test_the_reference_has_every_public_name_and_no_other():
    text = PAGES[ROOT / "docs" / "api.md"]
    for module, section in re.findall(r"## `([\w.]+)`\n(.*?)(?=\n## )", text, re.S):
        assert set(importlib.import_module(module).__all__) <= set(re.findall(r"`(\w+)", section))
    for name in re.findall(r"`(jaxskills\.[\w.]+)", text):
        assert pkgutil.resolve_name(name)
