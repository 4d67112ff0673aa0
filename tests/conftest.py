import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_configure(config):
    """The workers, and the commands that they start, share the programs that this run compiles."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(cache.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache.name
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


GOLDEN = Path(__file__).parents[2] / "shared" / "golden"


@pytest.fixture
def golden():
    """Read a recording of the papers' own programs. They are not shipped, so tests may skip."""

    def read(name):
        if not (GOLDEN / name).exists():
            pytest.skip(f"no recording {name}")
        return json.loads((GOLDEN / name).read_text())

    return read
