import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Commands that tests start keep their compiled programs here, and not in the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


GOLDEN = Path(__file__).parents[2] / "shared" / "golden"


@pytest.fixture
def golden():
    """Read a recording of the papers' own programs. They are not shipped, so tests may skip."""

    def read(name):
        if not (GOLDEN / name).exists():
            pytest.skip(f"no recording {name}")
        return json.loads((GOLDEN / name).read_text())

    return read
