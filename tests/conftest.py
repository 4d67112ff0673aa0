import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

GOLDEN = Path(__file__).parents[2] / "shared" / "golden"


@pytest.fixture
def golden():
    """Read a recording of the papers' own programs. They are not shipped, so tests may skip."""

    def read(name):
        if not (GOLDEN / name).exists():
            pytest.skip(f"no recording {name}")
        return json.loads((GOLDEN / name).read_text())

    return read
