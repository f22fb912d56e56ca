"""When a skipped test fails the run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = {
    "test_outside.py": "def test_results(reference): pass",
    "test_marked.py": "import pytest\n@pytest.mark.skip\ndef test_marked(): pass",
    "test_module.py": "import pytest\npytest.importorskip('not_installed')",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "status", "summary"), [("absent", 0, "3 skipped"), (".", 1, "1 passed, 2 errors")]
)
def test_ci_allows_skips_only_without_the_reference_results(tmp_path, folder, status, summary):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"],
        env={**os.environ, "CI": "true", "PKPRED_REFERENCE": str(tmp_path / folder)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and summary in done.stdout, done.stdout
