"""Damaged result files give a result or a PkpredError."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import pkpred as pk

TITLE = "TABLE NO. 1: Method\n"
FILES = {
    "run.ext": TITLE + "ITERATION THETA1 SIGMA(1,1) OMEGA(1,1) MCMCOBJ\n-1 3 .1 .2 9\n1 2.1 .04 .1 9\n"
    "2 1.9 .05 .2 9\n3 2 .03 .12 9\n-1000000000 2 .04 .1 9\n-1000000001 .1 .01 .02 0\n",
    "run.cov": TITLE + "NAME THETA1 SIGMA(1,1) OMEGA(1,1)\nTHETA1 .01 0 .001\nSIGMA(1,1) 0 1E-04 0\n"
    "OMEGA(1,1) .001 0 4E-04\n",
    "run.phi": TITLE + "SUBJECT_NO ID PHI(1) PHC(1,1) OBJ\n1 1 .7 .02 3\n2 2 .8 .03 3\n",
    "run.iph": TITLE + "ITERATION ID ETA(1) MCMCOBJ\n-1 1 .3 3\n1 1 .1 3\n1 2 .2 3\n2 1 -.1 3\n",
    "populationParameters.txt": "parameter,value,se_lin\nCl_pop,2,0.1\nomega_Cl,0.3,0.05\nomega_V,0.2,\n"
    "corr_V_Cl,0.5,\nb,0.1,\n",
    "FisherInformation/covarianceEstimatesLin.txt": "Cl_pop,0.01,0.001\nomega_Cl,0.001,0.0025\n",
    "draws.txt": "rep,id,eta_Cl,eta_V,SEX\n1,1,0.1,0.2,M\n2,1,-0.1,0.1,M\n",
    "stan.csv": "# num_warmup = 1\n# save_warmup = 1\n# thin = 1\nlp__,cl.1\n0,9\n0,1\n0,2\n",
}
NONMEM = {
    "structure": {"compartments": 1},
    "parameters": {"MU_1": "log(THETA1)", "CL": "exp(MU_1 + ETA1)", "V": 10},
    "error": {"proportional": "sqrt(SIGMA1_1)"},
}
MONOLIX = {
    "structure": {"compartments": 1},
    "parameters": {"CL": "Cl_pop * exp(eta_Cl)", "V": "10 * exp(eta_V)"},
    "error": {"proportional": "b"},
}
DOSE = {"TIME": 0, "AMT": 100}


def nonmem(uncertainty=None):
    return pk.model_from_nonmem(NONMEM, "run.ext", uncertainty=uncertainty)


def monolix(uncertainty=None):
    return pk.model_from_monolix(MONOLIX, ".", uncertainty=uncertainty)


READERS = {
    "run.ext": [nonmem, *(lambda u=u: nonmem(u) for u in ("cov", "se", "draws"))],
    "run.cov": [lambda: nonmem("cov")],
    "run.phi": [lambda: pk.posterior_from_nonmem(nonmem(), DOSE, "run.phi", draws=8, seed=1)],
    "run.iph": [lambda: pk.posterior_from_nonmem(nonmem(), DOSE, "run.iph")],
    "populationParameters.txt": [monolix, lambda: monolix("se"), lambda: monolix("cov")],
    "FisherInformation/covarianceEstimatesLin.txt": [lambda: monolix("cov")],
    "draws.txt": [lambda: pk.posterior_from_monolix(monolix(), DOSE, "draws.txt")],
    "stan.csv": [
        lambda: pk.Posterior.from_draws(nonmem(), DOSE, pk.read_cmdstan("stan.csv", columns={"CL": "cl[1]"}))
    ],
}
PIECES = st.sampled_from(
    [*',;\t "\n#-.0()\x00x', "", "nan", "inf", "e308", "e-320", "e99", " ID ", "NAME", "TABLE NO. 2\n", "²"]
)
EDITS = st.lists(
    st.tuples(
        st.integers(0, 200), st.sampled_from([0, 0, 1, 1, 2, 5, 30, 999]), PIECES | st.text(max_size=2)
    ),
    min_size=1,
    max_size=2,
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "FisherInformation").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def check(result):
    assert np.isfinite(result.random.omega if isinstance(result, pk.Model) else result.sample.values).all()


@pytest.mark.parametrize("name", FILES)
def test_the_whole_files_are_read(folder, name):
    for read in READERS[name]:
        check(read())


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
@settings(max_examples=80)
@given(edits=EDITS)
def test_damaged_files_give_a_result_or_an_error(folder, name, edits):
    text = FILES[name]
    for position, length, piece in edits:
        position %= len(text) + 1
        text = text[:position] + piece + text[position + length :]
    (folder / name).write_bytes(text.encode())
    for read in READERS[name]:
        with suppress(pk.PkpredError):
            check(read())
