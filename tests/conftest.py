import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

REFERENCE = Path(os.environ.get("PKPRED_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))


@pytest.fixture(scope="session")
def reference():
    """The folder of NONMEM, Monolix and Stan results, which belong to their makers and are not shipped."""
    if not REFERENCE.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no reference results at {REFERENCE}; set PKPRED_REFERENCE to their folder")
    return REFERENCE
