"""The command line reads an rxode2 file as rxode2 does."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

MODEL = """one <- function() {
  ini({ s <- 0.1; eta ~ 1e-12 })
  model({
    WT <- 70
    cl <- WT / 14 * exp(eta) * (1 + (X > 0) * log(X)) * expit(X, high = 2)
    v <- 50
    cp <- linCmt(cl, v, ka)
    cp ~ prop(s)
    cp <- cp * 1000
  })
}"""


@pytest.mark.parametrize(("header", "cell", "rate"), [("", "", 0.1), (",WT", ",140", 0.2)])
def test_columns_give_parameters_and_replace_a_plain_number(pkpred, header, cell, rate):
    Path("one.R").write_text(MODEL)
    Path("dose.csv").write_text(f"TIME,AMT,X,ka{header}\n0,100,0,1{cell}\n")
    table = pd.read_csv(
        io.StringIO(pkpred("forecast dose.csv --model one.R --times 10 --seed 1 --format csv").out)
    )
    assert table["mean"][0] == pytest.approx(2 / (1 - rate) * (np.exp(-10 * rate) - np.exp(-10)), rel=1e-3)
