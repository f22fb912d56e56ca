"""The other builds of the kernels, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import VANCOMYCIN, next_doses, vancomycin_patient

import pkpred as pk
from pkpred._kernels import BUILD, RUNNABLE

TESTS = Path(__file__).parent
OTHERS = [build for build in RUNNABLE if build != BUILD]


def run(build, *arguments):
    environment = {**os.environ, "PKPRED_KERNELS": build}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, cwd=TESTS.parent
    )


def results():
    posterior = pk.fit(pk.Model.from_dict(VANCOMYCIN), vancomycin_patient(), seed=1)
    forecast = pk.forecast(posterior, [59.5, 71.5], next_doses(750), seed=1)
    return np.concatenate(
        [
            forecast.measured.weighted_draws()[0].ravel(),
            forecast.summary(above=20).select_dtypes(float).to_numpy().ravel(),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("build", OTHERS)
def test_the_kernel_tests_pass(build):
    files = [
        "engine",
        "model/test_expressions.py",
        "forecasting/test_summaries.py",
        "inference/test_likelihood.py",
    ]
    done = run(build, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *(str(TESTS / file) for file in files))
    assert done.returncode == 0, done.stdout[-3000:]


@pytest.mark.slow
@pytest.mark.parametrize("build", OTHERS)
def test_a_seed_gives_the_same_results_to_rounding(build, tmp_path):
    code = "import sys; sys.path.append('tests'); import numpy, test_builds as t; numpy.save(sys.argv[1], t.results())"
    assert run(build, "-c", code, str(tmp_path / "other.npy")).stderr == ""
    # The mode search differences the likelihood, which magnifies rounding.
    np.testing.assert_allclose(np.load(tmp_path / "other.npy"), results(), rtol=1e-5, atol=1e-5)


def test_an_unknown_build_is_refused():
    assert "PKPRED_KERNELS is 'neon9'" in run("neon9", "-c", "import pkpred").stderr


def test_importing_loads_nothing_heavy_and_keeps_subnormals():
    heavy = {"scipy", "matplotlib", "jinja2", "tqdm", "distributed"}
    code = "import sys; from pkpred import fit, forecast; "
    code += f"print(sorted({heavy} & set(sys.modules)), sys.float_info.min / 2 > 0)"
    assert run(BUILD, "-c", code).stdout == "[] True\n"
