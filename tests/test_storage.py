import errno
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from worlds import KEY, random_hierarchy

from jaxskills import options
from jaxskills.options import OptionSet, load, load_sources, macros, register, save, storage


@register("test-renamed", version=2, upgrades={1: lambda old: {"new": old.pop("old"), **old}})
class Renamed(OptionSet):
    new: jax.Array


def edit_manifest(path, change):
    manifest = json.loads((path / "manifest.json").read_text())
    change(manifest)
    (path / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "make",
    [
        lambda: macros([], 4),
        lambda: macros([[0, 1], [2]], 4),
        lambda: random_hierarchy(0),
        lambda: options.random_options(KEY, random_hierarchy(0), [2] * 6),
    ],
)
def test_round_trip(tmp_path, make):
    original = make()
    save(tmp_path / "set", original)
    loaded = load(tmp_path / "set")
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    chex.assert_trees_all_equal(loaded, original, strict=True)


def test_sources_are_kept(tmp_path):
    sources = {"a": [np.arange(3), (1.5, "text", None)], 2: np.zeros((0, 4), np.int8)}
    save(tmp_path, macros([[0]], 4), sources)
    np.testing.assert_equal(load_sources(tmp_path), sources)


def test_a_set_opens_in_a_fresh_process_with_other_devices(tmp_path):
    save(tmp_path, random_hierarchy(0))
    code = (
        "import sys, jax; from jaxskills.options import load; "
        "x = load(sys.argv[1]); print(jax.device_count(), type(x).__name__, x.levels.tolist())"
    )
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True, env=env)
    assert printed.strip() == "3 Hierarchy [1, 1, 2, 2, 3, 3]"


def test_nothing_is_overwritten_unasked(tmp_path):
    save(tmp_path / "set", macros([[0]], 4))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        save(tmp_path / "set", macros([[1]], 4))
    with pytest.raises(FileExistsError, match="not a saved option set"):
        save(tmp_path, macros([[1]], 4), overwrite=True)
    with pytest.raises(TypeError, match="cannot save the class object"):
        save(tmp_path / "set", macros([[1]], 4), sources=object(), overwrite=True)
    assert load(tmp_path / "set").actions.tolist() == [[0]]
    save(tmp_path / "set", macros([[1]], 4), overwrite=True)
    assert load(tmp_path / "set").actions.tolist() == [[1]]


def test_a_full_disk_leaves_the_old_set(tmp_path, monkeypatch):
    def full():
        raise ValueError(f"RESOURCE_EXHAUSTED [os_error_code='{errno.ENOSPC}']")

    save(tmp_path, macros([[0]], 4))
    with monkeypatch.context() as patch, pytest.raises(OSError) as raised:
        patch.setattr(storage, "_checkpointer", full)
        save(tmp_path, macros([[1]], 4), overwrite=True)
    assert (raised.value.errno, str(raised.value).count("cannot write")) == (errno.ENOSPC, 1)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["arrays", "manifest.json"]
    assert load(tmp_path).actions.tolist() == [[0]]


def test_an_older_version_is_upgraded(tmp_path):
    def make_old(manifest):
        manifest["options"]["version"] = 1
        manifest["options"]["fields"]["old"] = manifest["options"]["fields"].pop("new")

    save(tmp_path, Renamed(4, np.arange(3)))
    edit_manifest(tmp_path, make_old)
    assert load(tmp_path).new.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda m: m.update(format=3), "format 3.*upgrade"),
        (lambda m: m["options"].update(version=9), "version 9.*upgrade"),
        (lambda m: m["options"].update(kind="os/system"), "unknown kind 'os/system'"),
        (lambda m: m.pop("options"), "damaged"),
        (lambda m: m["options"]["fields"].pop("lengths"), "does not fit its manifest.*lengths"),
        (lambda m: m["options"]["fields"].update(lengths={"array": "a9"}), "does not fit"),
    ],
)
def test_unreadable_manifests(tmp_path, change, cause):
    save(tmp_path, macros([[0]], 4))
    edit_manifest(tmp_path, change)
    with pytest.raises(ValueError, match=cause):
        load(tmp_path)


# Orbax closes its event loop at the first read that fails, and the other reads then call into it.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_set_that_is_cut_short_or_missing(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a saved option set"):
        load(tmp_path)
    save(tmp_path, random_hierarchy(0))
    largest = max((p for p in tmp_path.rglob("d/*")), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    with pytest.raises(ValueError, match="damaged or cut short"):
        load(tmp_path)
    time.sleep(0.3)  # for those reads to end within this test


def test_a_kind_has_one_class():
    with pytest.raises(ValueError, match="already belongs"):
        register("macros")(Renamed)


def test_every_kind_of_ours_is_found_in_a_fresh_process():
    files = (Path(__file__).parents[1] / "jaxskills").rglob("*.py")
    kinds = sorted(
        x for file in files for x in re.findall(r'@register\(\s*"(.*?)"', file.read_text("utf-8"))
    )
    assert {"agents/trajectories", "baselines/graph-options", "joined"} <= set(kinds)
    code = f"from jaxskills.options.kinds import _find; list(map(_find, {kinds}))"
    subprocess.run([sys.executable, "-c", code], check=True)
