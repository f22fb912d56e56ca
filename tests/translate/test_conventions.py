"""What each program makes of the rows, against amounts worked out by hand.

r-bridge/tests compares the same rules with rxode2 itself.
"""

import numpy as np
import pytest

import pkpred as pk
from pkpred.errors import FindingWarning

PK = "\nCL = THETA(1) * EXP(ETA(1))\nV = THETA(2)\nS1 = V\n"
ONE_STATE = {"SUBROUTINES": "ADVAN13 TOL=9", "MODEL": "COMP=(CENTRAL)"}
REPEATS = {
    "TIME": [0, 5, 13, 15, 25],
    "AMT": [100, 0, 0, 0, 0],
    "II": [10, 0, 0, 0, 0],
    "ADDL": [2, 0, 0, 0, 0],
}


def latent(model, records, values=None):
    return pk.predict(model, records, values)["latent"].to_numpy()


def mrgsolve(main="", change="0", table="capture DV = A + EPS(1);", parameters="WT = 70"):
    return f"$PARAM {parameters}\n$CMT A\n$SIGMA 1\n$MAIN {main}\n$ODE dxdt_A = {change};\n$TABLE {table}"


def rxode2(code):
    return f"one <- function() {{\nini({{ s <- 1; eta.k ~ 0.1 }})\nmodel({{\n{code}\n}})}}"


def test_states_start_at_the_first_row_only_where_the_source_does(stream, load):
    rows = {"TIME": [5, 7], "AMT": [10, 0], "WT": 60}
    nonmem = pk.load_model(stream(**ONE_STATE, PK="\nA_0(1) = WT", DES="\nDADT(1) = 1"))
    assert latent(nonmem, rows) == pytest.approx([70, 72])
    assert latent(load(mrgsolve("A_0 = WT;", "1"), ".cpp"), rows) == pytest.approx([70, 72])
    assert latent(load(rxode2("d/dt(a) <- 1\na(0) <- 60\na ~ add(s)"), ".R"), rows) == pytest.approx([75, 77])
    native = pk.Model.from_dict(nonmem.to_dict() | {"conventions": "pkpred"})
    assert latent(native, rows) == pytest.approx([75, 77])


def test_a_window_may_open_before_the_first_row(stream):
    posterior = pk.Posterior.from_draws(stream(), {"TIME": [10], "AMT": [100]}, {"ETA1": [0.0, 0.0]})
    found = pk.exposure(posterior, 0, 24, seed=1)
    area = 25 * (1 - np.exp(-0.08 * 14))
    assert found.auc.mean().value == pytest.approx(area)
    assert found.average.mean().value == pytest.approx(area / 24)


def test_the_covariates_of_initial_values_after_a_reset(load):
    rows = {"TIME": [0, 10, 15], "AMT": [1, 1, 0], "EVID": [1, 4, 0], "WT": [60, 80, 90]}
    assert latent(load(rxode2("d/dt(a) <- 1\na(0) <- WT\na ~ add(s)"), ".R"), rows)[-1] == pytest.approx(66)
    assert latent(load(mrgsolve("A_0 = WT;", "1"), ".cpp"), rows)[-1] == pytest.approx(86)


@pytest.mark.parametrize(
    ("lag", "amounts"), [("ALAG_A = 2;", [60, 120, 120, 180]), ("", [60, 140, 140, 235])]
)
def test_mrgsolve_sizes_lagged_doses_by_their_own_row(load, lag, amounts):
    model = load(mrgsolve(f"F_A = WT / 100; {lag}"), ".cpp")
    assert latent(model, REPEATS | {"WT": [60, 70, 80, 90, 95]})[1:] == pytest.approx(amounts)


@pytest.mark.parametrize("kinetics", ["d/dt(central) <- 0\ncp <- central", "cl <- 0; v <- 1; cp <- linCmt()"])
def test_rxode2_sizes_a_lagged_dose_by_its_row_and_the_time_of_entry(load, kinetics):
    model = load(rxode2(f"{kinetics}\nf(central) <- WT / 100 * t\nalag(central) <- 2\ncp ~ add(s)"), ".R")
    found = latent(model, REPEATS | {"WT": [60, 70, 80, 90, 95]})[1:]
    assert found == pytest.approx(np.cumsum([60 * 2, 70 * 12, 0, 90 * 22]))


def test_lincmt_fills_an_empty_cell_forward_and_steps_with_the_later_row(load):
    model = load(rxode2("cl <- WT / 100; v <- 1; cp <- linCmt()\ncp ~ add(s)"), ".R")
    found = latent(model, {"TIME": [0, 1, 3], "AMT": [100, 0, 0], "WT": [10, None, 30]})
    assert found == pytest.approx(100 * np.exp([0, -0.1, -0.7]))


def test_lincmt_looks_beyond_its_arguments(load):
    model = load(rxode2("cl <- 4; v <- 50; ka <- 1; q <- 2; vp <- 9; cp <- linCmt(cl, v)\ncp ~ add(s)"), ".R")
    assert model.state_names == ("depot", "central", "peripheral")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("d/dt(a) <- transit(3, 2) - a", r"line 4: transit\(\) needs f\(a\) <- 0"),
        ("cl <- 4; v <- 50; a <- linCmt()\nka <- 2 * s", r"line 5: linCmt\(\) takes ka"),
        ("d/dt(a) <- -a\nf(a) <- t; alag(a) <- 1; dur(a) <- 2", r"line 5: f\(a\) reads the time"),
    ],
)
def test_what_rxode2_would_do_otherwise_is_refused(load, code, cause):
    with pytest.raises(pk.ModelError, match=cause):
        load(rxode2(code + "\na ~ add(s)"), ".R")


def test_the_log_of_an_empty_compartment(load):
    model = load(rxode2("cl <- 0; v <- 1; ka <- 1; lcp <- log(linCmt())\nlcp ~ add(s)"), ".R")
    found = latent(model, {"TIME": [0, 1], "AMT": [100, 0]})
    assert found == pytest.approx(np.log([2.0**-52, 100 * (1 - np.exp(-1))]))


def test_a_column_that_is_zero_between_doses_must_be_stated_for_a_regimen(stream):
    path = stream(INPUT="ID TIME AMT DV RATE DUR", PK=PK + "D1 = DUR")
    rows = {"TIME": [0, 2], "AMT": [100, 0], "RATE": [-2, 0], "DUR": [2, 0]}
    at_end = 12.5 * (1 - np.exp(-0.16))
    assert latent(path, rows)[1] == pytest.approx(at_end)
    posterior = pk.Posterior.from_draws(path, rows, {"ETA1": [0.0, 0.0]})
    with pytest.raises(pk.RecordsError, match=r"row 1: the covariate DUR describes the dose\. It is 2"):
        pk.forecast(posterior, [502], pk.Regimen(100, start=500), seed=1)
    for regimen, stated in (
        (pk.Regimen(100, start=500), {"DUR": 2}),
        (pk.Regimen(100, start=500, duration=2), None),
    ):
        found = pk.forecast(posterior, [502], regimen, covariates=stated, seed=1)
        assert found.latent.mean().value == pytest.approx([at_end])


def test_a_column_that_mrgsolve_would_use_for_a_constant(load):
    model = load(mrgsolve("F_A = 1 + FED;", parameters="FED = 0"), ".cpp")
    rows = {"TIME": [0, 1], "AMT": [100, 0], "DV": [None, 200]}
    assert latent(model, rows | {"FED": 1}, {"FED": 1})[1] == pytest.approx(200)
    with pytest.warns(FindingWarning):
        assert latent(model, rows | {"FED": 0})[1] == pytest.approx(100)
    with pytest.raises(pk.RecordsError, match="row 2: FED is 1, which mrgsolve would use"):
        pk.fit(model, rows | {"FED": [0, 1]}, seed=1)


def test_casts_and_a_loop_that_draws_residuals_again(load):
    main = (
        "int n = 7; F_A = (double) n / 2 + 10 * (int) 2.9 + 100 / static_cast<double>(n + 1) + int(7.5) / 2;"
    )
    table = "double DV = A + EPS(1); int i = 0;\nwhile (DV < 0 && ++i < 9) { simeps(); DV = A + %s; i++; }"
    model = load(mrgsolve(main, table=table % "EPS(1)"), ".cpp")
    assert latent(model, {"TIME": [0], "AMT": [1]}) == pytest.approx([3.5 + 20 + 12.5 + 3])
    assert list(model.to_dict()["error"]) == ["additive"]
    with pytest.raises(pk.ModelError, match="line 7: the loop gives DV another expression"):
        load(mrgsolve(main, table=table % "2 * EPS(1)"), ".cpp")


def test_the_last_dose_into_one_compartment(stream):
    path = stream(
        INPUT="ID TIME AMT DV CMT",
        SUBROUTINES="ADVAN13 TOL=9",
        MODEL="COMP=(CENTRAL) COMP=(OTHER)",
        PK="\nIF (AMT.GT.0.AND.CMT.EQ.1) PD = AMT\nIF (AMT.GT.0.AND.CMT.EQ.1) TDOS = TIME\nF1 = 0",
        DES="\nDADT(1) = PD * EXP(TDOS - T)",
        data="1,3,100,.,1 / 1,4,100,.,2 / 1,5,.,1,1",
    )
    assert latent(path, {"TIME": [3, 5], "AMT": [100, 0]})[1] == pytest.approx(
        100 * (1 - np.exp(-2)), rel=1e-5
    )
    with pytest.raises(pk.RecordsError, match="takes doses only into central"):
        latent(path, {"TIME": [3, 5], "AMT": [100, 0], "CMT": [2, 1]})
    with pytest.raises(pk.RecordsError, match="line 2: CMT is 2; the code keeps only the doses with CMT 1"):
        pk.read_nonmem_run(path)


def test_a_mixture_is_predicted_for_its_largest_subpopulation(stream):
    path = stream(MIX="\nNSPOP = 2\nP(1) = 0.3\nP(2) = 0.7", PK=PK + "IF (MIXNUM.EQ.2) CL = CL / 2")
    rows = {"TIME": [0, 10], "AMT": [100, 0]}
    with pytest.warns(FindingWarning, match="MIXNUM is 2"):
        assert latent(path, rows)[1] == pytest.approx(2 * np.exp(-0.4))
    assert latent(path, rows, {"MIXNUM": 1})[1] == pytest.approx(2 * np.exp(-0.8))
