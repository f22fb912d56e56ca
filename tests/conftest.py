import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["MPLBACKEND"] = "Agg"  # so that no plot opens a window on a desktop

REFERENCE = Path(os.environ.get("PKPRED_REFERENCE", Path(__file__).parents[2] / "shared" / "reference"))


@pytest.fixture(scope="session")
def reference():
    """The folder of NONMEM, Monolix and Stan results, which belong to their makers and are not shipped."""
    if not REFERENCE.is_dir():
        pytest.skip(f"no reference results at {REFERENCE}; set PKPRED_REFERENCE to their folder")
    return REFERENCE


@pytest.fixture
def symbolic_links(tmp_path_factory):
    """Skip the test where symbolic links cannot be made."""
    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):
        link.symlink_to("target")
    if not link.is_symlink():
        pytest.skip("no symbolic links: Wine makes none, and Windows only with a privilege")


def refuse_skip(report):
    """In CI with the reference results everything can run, so a skip would only hide a test."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") and REFERENCE.is_dir():
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in CI where {REFERENCE} is present. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return refuse_skip((yield))
