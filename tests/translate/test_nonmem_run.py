"""Runs: control streams written here, against NONMEM's results and its rules for data."""

import shutil
import tomllib

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import pkpred as pk
from pkpred.cli import main

PHENOBARBITAL = {
    "INPUT": "ID TIME AMT KG APGAR DV",
    "DATA": "pheno.dta IGNORE=@",
    "PK": "\nCL = KG*THETA(1)*EXP(ETA(1))\nV = KG*THETA(2)*EXP(ETA(2))\nIF (APGAR<5) V = V + V*THETA(3)\nSC = V",
    "THETA": "0.01 1 0.1",
    "OMEGA": "0.1 0.1",
    "EST": "METHOD=1 INTER",
    "TABLE": "ID PRED FILE=run.tab",
}
EXT = "TABLE NO. 1\nITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OBJ\n-1000000000 5 60 0.01 0.16 1\n"


@pytest.fixture
def pheno(stream, reference, tmp_path):
    shutil.copy(reference / "pheno/pheno.dta", tmp_path)
    for suffix in ("ext", "phi", "tab", "cov"):
        shutil.copy(reference / f"pheno/pheno_real.{suffix}", tmp_path / f"run.{suffix}")
    return lambda **changes: stream(**PHENOBARBITAL | changes)


def test_the_check_passes_a_right_model_and_fails_wrong_ones(pheno):
    check = pk.read_nonmem_run(pheno()).check().set_index("quantity")
    assert check["compared"].to_dict() == {"PRED": 155, "ETA": 59}
    assert check["agrees"].all() and check["largest"].max() < 1e-4
    assert pk.read_nonmem_run(pheno(ERROR="\nY = F + EPS(1)")).check()["agrees"].tolist() == [True, False]
    assert not pk.read_nonmem_run(pheno(PK=PHENOBARBITAL["PK"] + " * 1.01")).check()["agrees"][0]


def write_phi(path, title, eta):
    path.with_suffix(".phi").write_text(f"TABLE NO. 1: {title}\nSUBJECT_NO ID ETA(1)\n1 1 {eta}\n")


def test_etas_without_interaction_have_the_typical_residual_sd(stream):
    path = stream("1,0,1000,0,70 / 1,24,0,7,70")
    sd = 0.2 * 20 * np.exp(-0.08 * 24)
    eta = minimize_scalar(lambda x: ((7 - 20 * np.exp(-1.92 * np.exp(x))) / sd) ** 2 + x**2 / 0.09, (-1, 0)).x
    for title, agrees in (("First Order Conditional", True), ("Conditional with Interaction", False)):
        write_phi(path, title, eta)
        assert pk.read_nonmem_run(path).check()["agrees"].tolist() == [agrees]


def test_etas_at_a_lesser_mode_agree(stream):
    code = "\nCL = 0\nV = THETA(2) / (1 + ETA(1)**2 + 0.2 * ETA(1))\nS1 = V"
    path = stream("1,0,50,0,70 / 1,1,0,1.5,70", PK=code, ERROR="\nY = F + 0.1 * EPS(1)")
    eta = minimize_scalar(lambda x: ((0.5 - x**2 - 0.2 * x) / 0.02) ** 2 + x**2 / 0.09, bounds=(-2, -0.3)).x
    for given, agrees in ((eta, True), (eta - 0.02, False)):
        write_phi(path, "Conditional with Interaction", given)
        run = pk.read_nonmem_run(path)
        assert run.check()["agrees"].tolist() == [agrees]
    assert pk.find_mode(run.model, run.records)["ETA1"].item() > 0


def test_a_later_problem_may_simulate_but_not_have_its_own_estimates(stream):
    path = stream()
    first = path.read_text()
    expected = pk.load_model(path).to_dict()
    path.write_text(first + "$PROBLEM\n$INPUT ID TIME AMT DV\n$THETA 1 2\n$SIM (1) ONLYSIM\n")
    assert pk.load_model(path).to_dict() == expected
    path.write_text(first + "$PROBLEM\n$THETA 1 2\n$EST METHOD=1\n")
    with pytest.raises(pk.PkpredError, match=r"a second \$PROBLEM with estimates of its own"):
        pk.load_model(path)


def test_the_command_line(pheno, capsys):
    path = pheno()
    assert main(["models", str(path)]) == 0
    assert tomllib.loads(capsys.readouterr().out) == pk.load_model(path).to_dict()
    assert main(["models", str(path), "--check"]) == 0
    assert main(["models", str(pheno(ERROR="\nY = F + EPS(1)")), "--check"]) != 0
    assert "does not reproduce the run's ETA" in capsys.readouterr().err


def test_a_control_stream_takes_the_uncertainty_of_its_estimates(pheno):
    path = pheno()
    model = pk.model_from_nonmem(path, path.with_suffix(".ext"), uncertainty="cov")
    index = model.random.names.index("THETA2_uncertainty")
    assert model.random.omega[index, index] == pytest.approx(
        pk.read_nonmem(path.with_suffix(".cov")).at["THETA2", "THETA2"]
    )


def test_logged_and_censored_levels_against_nonmem(stream, reference):
    folder = reference / "nonmem_m3"
    error = """
        L = LOG(F)
        F_FLAG = 0
        Y = L + THETA(5)*EPS(1)
        IF (DV.LT.-3.5) THEN
          F_FLAG = 1
          Y = PHI((-3.5 - L) / THETA(5))
        ENDIF"""
    names = enumerate(("CL", "V1", "Q", "V2"), 1)
    path = stream(
        INPUT="DROP DROP ID DROP TIME CONC=DROP AMT RATE EVID MDV CMT DV",
        DATA="ad3tr4.csv IGNORE=C",
        SUBROUTINES="ADVAN3 TRANS4",
        PK="".join(f"\nMU_{i} = THETA({i})\n{name} = EXP(MU_{i} + ETA({i}))" for i, name in names)
        + "\nS1 = V1",
        ERROR=error,
        THETA="(1)x5",
        OMEGA="BLOCK(4) VALUES(0.1, 0.01)",
        SIGMA="1 FIX",
    )
    run = pk.read_nonmem_run(path, folder / "ad3tr4.csv", folder / "ad3tr4_loqb_lap.ext")
    assert run.records.censor.any()
    check = run.check(table=folder / "ad3tr4_loqb_lap.tab")
    assert check["agrees"].tolist() == [True, True]


def test_where_the_estimates_come_from(stream, tmp_path):
    path = stream(EST="METHOD=1")
    assert "INITIAL estimates only" in repr(pk.load_model(path))
    (tmp_path / "run.lst").write_text(
        path.read_text()
        + """NM-TRAN MESSAGES
         #METH: First Order
        0ITERATION NO.:    9
         NPARAMETR:  4.5678E+00  5.5432E+01  1.2345E-01  2.3456E-02
         PARAMETER:  1.0000E-01  1.0000E-01  1.0000E-01  1.0000E-01
         FINAL PARAMETER ESTIMATE
         THETA - VECTOR OF FIXED EFFECTS PARAMETERS
                 TH 1      TH 2
                 4.57E+00  5.54E+01
         OMEGA - COV MATRIX FOR RANDOM EFFECTS - ETAS
        +        1.23E-01
         SIGMA - COV MATRIX FOR RANDOM EFFECTS - EPSILONS
        +        2.35E-02
         OMEGA - CORR MATRIX FOR RANDOM EFFECTS - ETAS
        +        3.51E-01
        """
    )
    for model in map(pk.load_model, (path, tmp_path / "run.lst")):
        assert [model.parameters[name] for name in ("THETA1", "THETA2", "SIGMA1_1")] == [
            4.5678,
            55.432,
            0.023456,
        ]
        assert model.random.omega.tolist() == [[0.12345]]
    (tmp_path / "run.ext").write_text(EXT)
    assert pk.load_model(path).parameters["THETA1"] == 5
    assert "final estimates of run.ext" in repr(pk.load_model(path))
    for changes, message in [
        ({"THETA": "4 50 1"}, "has 2 of THETA"),
        ({"THETA": "4 50 FIX"}, "THETA2 is fixed at 50"),
    ]:
        with pytest.raises(pk.ModelError, match=message):
            pk.load_model(stream(EST="METHOD=1", **changes))


ROWS = "ID TIME AMT DV WT / 1 0 100 . 70 / 1,2,,1.5,0.0 / #1,3,0,9,70 /   2\t0\t50\t.\t80 / 2 , 4 , 0 , 0 / 1,0,10,0,60"


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ("", [2, 3, 5, 6, 7]),
        ("IGNORE=(WT.GT.70, AMT=10)", [2, 3, 6]),
        ("IGNORE=(WT.EQ.0)", [2, 3, 5, 6, 7]),  # compared as text
        ("IGNORE(WT.EQN.0)", [2, 5, 7]),
        ("ACCEPT=(ID.EQ.2)", [5, 6]),
        ("RECORDS=3 NOWIDE", [2, 3, 5]),
    ],
)
def test_the_rows_that_data_keeps(stream, options, lines):
    assert pk.read_nonmem_run(stream(ROWS, DATA=f"data.csv IGNORE=@ {options}")).records.row.tolist() == lines


def test_empty_cells_are_zero_and_a_returning_id_is_another_subject(stream):
    records = pk.read_nonmem_run(stream(ROWS)).records
    assert len(records.ids) == 3
    assert records.numbers("WT").tolist() == [70, 0, 80, 0, 60]
    np.testing.assert_array_equal(records.level, [np.nan, 1.5, np.nan, 0, np.nan])


def test_dates_clock_times_and_equal_doses(stream):
    data = "1,12/31/99,9:15,100,0 / 1,12/31/99,9:15,100,0 / 1,12/31/99,14:40,0,1 / 1,1/1/00,8.5,0,1"
    records = pk.read_nonmem_run(stream(data, INPUT="ID DATE=DROP TIME DOSE=AMT DV=CP")).records
    assert (records.time.tolist(), records.amount.tolist()) == ([0, 0, 5.42, 23.25], [100, 100, 0, 0])


def test_covariates_come_from_the_later_row_or_with_callfl_from_the_first(stream):
    data, code = "1,0,100,0,4 / 1,10,0,1,8", "\nCL = WT\nV = 50\nS1 = V"
    for once, clearance in (("", 8), ("\nCALLFL = 1", 4)):
        run = pk.read_nonmem_run(stream(data, PK=code + once))
        assert pk.predict(run.model, run.records)["latent"][1] == pytest.approx(2 * np.exp(-clearance / 5))


def test_initial_amounts_hold_at_the_first_row(stream):
    run = pk.read_nonmem_run(stream("1,10,0,2,70 / 1,20,0,1,70", PK="\nCL = 4\nV = 50\nS1 = V\nA_0(1) = 100"))
    found = pk.predict(run.model, run.records)["latent"][run.records.is_level]
    np.testing.assert_allclose(found, [2, 2 * np.exp(-0.8)], 1e-5)


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        ("1,5,100,0,70 / 1,2,0,1,70", {}, "line 2: TIME is 2; it is earlier"),
        ("x / 1,0,-100,0,70", {}, "line 2: AMT is -100"),
        ("x / 1,0,100,0,101", {"INPUT": "ID TIME AMT DV EVID"}, "line 2: AMT is 100; the row is not a dose"),
        (
            "x / 1,0,0,0,7",
            {"INPUT": "ID TIME AMT DV EVID"},
            "subject 1, line 2: EVID is 7; it must be 0, 1, 2, 3 or 4",
        ),
        ("x / 1,0,100,0,99", {"INPUT": "ID TIME AMT DV SS"}, "line 2: SS is 99"),
        ("x / 1,0,100,0,12,-1", {"INPUT": "ID TIME AMT DV II ADDL"}, "line 2: ADDL is -1"),
        ("x / 1,0,100,0,0,2", {"INPUT": "ID TIME AMT DV II ADDL"}, "line 2: II is 0; a dose with ADDL needs"),
        ("1,0,100,0,70 / 1,2,0,<1,70", {}, "line 2: cannot read '<1' as DV"),
        ("1,0,100,0,1,1 / 1,2,0,0,2,-1", {"INPUT": "ID TIME AMT DV EVID CMT"}, "line 2: CMT is -1; emptying"),
        (
            "1,0,100,0,-2,2",
            {"INPUT": "ID TIME AMT DV RATE FORM", "PK": "\nCL=4\nV=50\nIF (FORM.EQ.1) D1=2"},
            "gives D1 no value",
        ),
        ("1,0,100,0,70", {"DATA": "data.csv (5F4.0)"}, r"line 3: the option \( of \$DATA"),
        (None, {}, "say where it is with data="),
    ],
)
def test_rows_that_cannot_be_followed_are_refused(stream, data, changes, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.read_nonmem_run(stream(data, **changes))


def test_rows_are_taken_as_nonmem_takes_them(stream):
    """The reader of tables would doubt the dose that stands twice, and times like a spreadsheet's dates."""
    run = pk.read_nonmem_run(stream("x / 1,45000.5,100,0,70 / 1,45000.5,100,0,70 / 1,45010.5,0,1,70"))
    assert run.records.amount.tolist() == [100, 100, 0] and run.records.row.tolist() == [2, 3, 4]
    assert pk.predict(run.model, run.records)["latent"][2] == pytest.approx(4 * np.exp(-0.8))
