"""Files whose lines end as on Windows mean the same as the originals."""

from pathlib import Path

import pandas as pd
import pytest

import pkpred as pk

LIBRARY = Path(pk.__file__).parent / "library"
RESULTS = Path(__file__).parent / "invented" / "results"
PROGRAMS = {
    "run.ctl": "$PROBLEM\n$INPUT ID TIME AMT DV\n$SUBROUTINES ADVAN1 TRANS2\n$PK\nCL = THETA(1) * &\n"
    "EXP(ETA(1)) ; a note\nV = THETA(2)\nS1 = V\n$ERROR\nY = F * (1 + EPS(1))\n"
    "$THETA 4 ; CL\n50 ; V\n$OMEGA 0.09\n$SIGMA 0.04\n",
    "model.cpp": "$PARAM CL = 4, V = 50\n$CMT CENT\n$GLOBAL\n#define CP (CENT / V)\n$SIGMA 0.04\n"
    "$ODE dxdt_CENT = -CL * CP; // a note\n$TABLE capture Y = CP * (1 + EPS(1));\n",
    "model.R": "f <- function() {\nini({\ncl <- 4 # a note\nv <- 50\nsd <- 0.2\n})\nmodel({\n"
    "d/dt(central) <- -cl *\ncentral / v\ncp <- central / v\ncp ~ prop(sd)\n})\n}\n",
    "goti2018.toml": (LIBRARY / "vancomycin/goti2018.toml").read_text("utf-8"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_model_is_the_same(name, tmp_path):
    def load(newline):
        (tmp_path / name).write_text(PROGRAMS[name], "utf-8", newline=newline)
        return pk.load_model(tmp_path / name).to_dict()

    assert load("\r\n") == load("\n")


def test_results_of_nonmem_are_the_same(tmp_path):
    originals = sorted(path for path in RESULTS.rglob("*") if path.suffix in (".ext", ".phi", ".cov"))
    assert originals
    for original in originals:
        copy = tmp_path / original.name
        copy.write_text(original.read_text("utf-8"), "utf-8", newline="\r\n")
        pd.testing.assert_frame_equal(pk.read_nonmem(copy), pk.read_nonmem(original))
