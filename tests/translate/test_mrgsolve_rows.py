"""What an mrgsolve file keeps, holds, reports and sets, against values worked out by hand.

tests/laws compares generated programs of each kind with mrgsolve itself.
"""

import numpy as np
import pytest

import pkpred as pk
from pkpred.cli import main

BOLUS = {"TIME": [0, 10], "AMT": [100, 0]}
AT_TEN = 2 * np.exp(-1)


def source(main="", more="$CAPTURE CP = CENT/V"):
    """Return a model with CL 5 and V 50, whose own code begins on line 5."""
    return f"""$PARAM TVCL = 5, V = 50
        $INPUT WT = 70, FORM = 1
        $PKMODEL cmt = "CENT"
        $MAIN double CL = TVCL;
        {main}
        {more}"""


def latent(model, rows=BOLUS, values=None, **columns):
    return pk.predict(model, rows | columns, values)["latent"].to_numpy()[-1]


@pytest.mark.parametrize(
    "more",
    [
        "$CAPTURE CP = CENT/V",
        "$CAPTURE CL, CP=CENT/V ETA(1)",
        "$CAPTURE LEVEL = CENT/V",
        "$CAPTURE CENT/V",
        "$GLOBAL #define CONC CENT\n$CAPTURE CP = CONC/V",
        "$TABLE double Y = CENT; capture CP = Y / V;",
        "$TABLE double DV = CENT; capture CP = DV / V;",
        "$TABLE capture Y = CENT; capture CP = Y / V;",
        "$SIGMA 0.1\n$TABLE double Y = CENT * (1 + EPS(1)); capture CP = Y / V;",
        "$SIGMA 0.1\n$TABLE capture CP = CENT / V; double Y = CP * exp(EPS(1));",
    ],
)
def test_what_is_captured_is_measured(load, more):
    model = load(source(more=more), ".cpp")
    assert len(model.outputs) == 1
    assert latent(model) == pytest.approx(AT_TEN)


def test_a_variable_with_a_residual_is_measured_if_its_mean_is_captured(load):
    table = "capture CP = CENT / V; double PK = CP + EPS(1); double X = CENT + EPS(1); capture PD = 3 * CP + EPS(1);"
    model = load(source(more=f"$SIGMA 1\n$TABLE {table}"), ".cpp")
    assert [output.name for output in model.outputs] == ["PD", "PK"]


def test_outputs_that_have_no_usual_name_are_all_kept(load):
    model = load(source(more="$TABLE capture Y = CENT; capture LEVEL = Y / V;"), ".cpp")
    assert [output.name for output in model.outputs] == ["Y", "LEVEL"]


@pytest.mark.parametrize(
    ("main", "area"),
    [
        ("double sw = self.mtime(5); if (TIME > 5) CL *= 2;", 15),
        ("if (TIME > 5) CL *= 2;", 20),
        ("self.mtime(4); self.mtime(5); if (TIME >= 5) CL *= 2;", 16),
        ("if (FORM == 2) self.mtime(5); if (TIME > 5) CL *= 2;", 20),
        ("if (NEWIND <= 1) self.mtime(WT / 35); CL *= TIME / 10;", 0.2 * 2 + 8),
        ("double TAD = self.tad(); CL *= TAD / 5;", 20),
        ("self.tad();", 10),
    ],
)
def test_rates_hold_the_time_of_the_next_row(load, main, area):
    assert latent(load(source(main), ".cpp"), WT=70, FORM=1) == pytest.approx(
        2 * np.exp(-0.1 * area), rel=1e-4
    )


def test_the_time_after_a_dose(load):
    model = load(source("double TAD = self.tad();", "$TABLE capture CP = CENT * 0.001 + TAD;"), ".cpp")
    rows = {"TIME": [0, 1, 3, 5, 6], "AMT": [0, 1e-6, 0, 1e-6, 0], "EVID": [2, 1, 2, 4, 2]}
    assert pk.predict(model, rows)["latent"].tolist() == pytest.approx([-1, 0, 2, 0, 1], abs=1e-6)
    held = load(source("CL *= self.tad();"), ".cpp")  # which is 0 all the way to a dose
    assert latent(held, {"TIME": [0, 10, 11], "AMT": [100, 100, 0]}) == pytest.approx(
        4 * np.exp(-0.1), rel=1e-5
    )


@pytest.mark.parametrize(
    ("main", "refused", "message", "mended"),
    [
        (
            "CL *= TIME / 10;",
            {"TIME": [0, 10], "AMT": [100, 0], "II": [5, 0], "ADDL": [1, 0]},
            "each repeat of this dose. Give each dose a row",
            {"TIME": [0, 5, 10], "AMT": [100, 100, 0]},
        ),
        (
            "CL *= TIME / 10;",
            {"TIME": [0, 10], "AMT": [100, 0], "RATE": [50, 0]},
            "Add a row with EVID 2 at time 2",
            {"TIME": [0, 2, 10], "AMT": [100, 0, 0], "RATE": [50, 0, 0], "EVID": [1, 2, 2]},
        ),
        (
            "CL *= TIME / 10; F_CENT = 0.5;",
            {"TIME": [0, 2, 10], "AMT": [100, 0, 0], "RATE": [50, 0, 0]},
            "Give it a DUR",
            {"TIME": [0, 2, 10], "AMT": [100, 0, 0], "DUR": [2, 0, 0]},
        ),
        (
            "if (EVID == 1) double DOSE = AMT; CL *= DOSE / 100;",
            {"TIME": [0, 5, 10], "AMT": [100, 50, 0]},
            "row 2: .* would act from the row before it",
            {"TIME": [0, 5, 5, 10], "AMT": [100, 0, 50, 0]},
        ),
        (
            "CL *= 1 + self.tad();",
            {"TIME": [0, 10], "AMT": [100, 0], "II": [12, 0], "SS": [1, 0]},
            "holds that through a steady state",
            BOLUS,
        ),
        (
            "CL *= 1 + K; double K = 1;",
            {"TIME": [0, 10], "AMT": [100, 0], "II": [12, 0], "SS": [1, 0]},
            "SS is 1; line 5 of the source reads a constant before it is set",
            BOLUS,
        ),
        (
            "if (EVID == 1 || EVID == 4) F_CENT = 50 / AMT;",
            {"TIME": [0, 9], "AMT": [100, 0], "EVID": [4, 2], "RATE": [50, 0], "II": [5, 0], "ADDL": [1, 0]},
            "EVID is 5; mrgsolve gives that to the repeats",
            {"TIME": [0, 5, 9], "AMT": [100, 100, 0], "EVID": [4, 1, 2], "RATE": [50, 50, 0]},
        ),
        (
            "D_CENT = WT / 70;",
            {"TIME": [0, 10], "AMT": [100, 0], "RATE": [-2, 0], "II": [5, 0], "ADDL": [1, 0], "WT": [70, 90]},
            "changes as it repeats",
            {"TIME": [0, 5, 10], "AMT": [100, 100, 0], "RATE": [-2, -2, 0], "WT": [70, 70, 90]},
        ),
        (
            "if (FORM == 1) D_CENT = 2;",
            {"TIME": [0, 10], "AMT": [100, 0], "RATE": [-2, 0], "FORM": 2},
            "RATE is -2, but the source works out no DUR_central",
            {"TIME": [0, 5, 10], "AMT": [100, 100, 0], "RATE": [-2, 0, 0], "FORM": [1, 2, 2]},
        ),
        (
            "if (EVID == 1) F_CENT = 50 / AMT;",
            {"TIME": [0, 5, 10], "AMT": [100, 100, 0], "EVID": [1, 4, 2]},
            "row 2: .* passes over a dose with EVID 4",
            {"TIME": [0, 5, 10], "AMT": [100, 100, 0]},
        ),
    ],
)
def test_rows_that_mrgsolve_treats_otherwise_are_refused(load, main, refused, message, mended):
    model = load(source(main), ".cpp")
    with pytest.raises(pk.RecordsError, match=message):
        latent(model, refused)
    assert 0 < latent(model, mended) < 4


def test_an_infusion_keeps_the_rate_that_it_began_with(load):
    model = load(source("CL = 0; R_CENT = WT;"), ".cpp")
    assert latent(model, {"TIME": [0, 1], "AMT": [100, 0], "RATE": [-1, 0], "WT": [50, 90]}) == pytest.approx(
        1
    )


@pytest.mark.parametrize(
    ("main", "name", "values", "levels"),
    [
        ("if (FORM == 1) F_CENT = 0.5;", "FORM", [1, 2], [AT_TEN / 2, AT_TEN]),
        (
            "if (FORM == 1) F_CENT = 0.5; else if (FORM == 3) F_CENT = 0.1;",
            "FORM",
            [3, 2],
            [AT_TEN / 10, AT_TEN],
        ),
        ("if (FORM == 1) ALAG_CENT = 5;", "FORM", [1, 2], [2 * np.exp(-0.5), AT_TEN]),
        ("if (FORM == 1) CENT_0 = 100;", "FORM", [1, 2], [2 * AT_TEN, AT_TEN]),
        (
            "if (NEWIND <= 1) { double SIZE = WT / 70; } CL *= SIZE;",
            "WT",
            [70, 140],
            [AT_TEN, 2 * np.exp(-2)],
        ),
    ],
)
def test_a_value_from_an_earlier_row_needs_a_constant_covariate(load, main, name, values, levels):
    model = load(source(main), ".cpp")
    assert [latent(model, **{name: value}) for value in values] == pytest.approx(levels, rel=1e-5)
    with pytest.raises(pk.RecordsError, match=f"row 2: {name} changes from .* line 5 of the source"):
        latent(model, **{name: values})


def test_a_covariate_may_change_if_no_result_keeps_it(load):
    model = load(source("if (NEWIND <= 1) double FIRST = WT; CL *= WT / 70;"), ".cpp")
    assert latent(model, WT=[35, 70]) == pytest.approx(AT_TEN)


def test_a_switch_that_is_a_constant(load):
    model = load(source("if (FLAG == 1) double K = 1; CL *= K;") + "\n$PARAM FLAG = 1", ".cpp")
    assert latent(model) == pytest.approx(AT_TEN)
    with pytest.raises(pk.PkpredError, match=r"FLAG = 0.* CL is nan"):
        latent(model, values={"FLAG": 0})


@pytest.mark.parametrize(
    ("main", "more", "factor"),
    [
        ("CL *= AGE / 40;", "$FIXED AGE = 20", 0.5),
        ("CL *= SIZE;", "$PREAMBLE double SIZE = WT / 35;", 2),
        ("CL *= std::max(1, 3) / 2;", "", 1),
        ("CL *= std::max(1., 3.) / 2 + abs(-3) / 2 + fabs(-3) / 2;", "", 4),
        ("CL *= 010 / 4;", "", 2),
        ("double A = 1; if (WT > 99) A = 2, CL = 0;", "", 1),
        ("if (WT > 1) { local_double CL = 0; }", "", 1),
        ("whole n = 2.9; CL *= n;", "$GLOBAL typedef int whole;", 2),
        ("CL *= K;\n#define K 3", "$GLOBAL double K = 2;", 2),
        ("CL *= SIGMA(1);", "$SIGMA 0.25", 0.25),
        ("IF (WT.GT.99) THEN\nCL = 0\nELSE\nCL = CL * 2 ; twice\nENDIF\n; CL = 0", "$PLUGIN nm-like", 2),
    ],
)
def test_constants_and_types(load, main, more, factor):
    model = load(source(main) + "\n" + more, ".cpp")
    assert latent(model, WT=35, AGE=80) == pytest.approx(2 * np.exp(-factor))


@pytest.mark.parametrize(
    ("options", "variances"),
    [
        ("@block FALSE", [0.1, 0.02, 0.3]),
        ("@!block", [0.1, 0.02, 0.3]),
        ("@correlation F", [0.1, 0.02, 0.3]),
        ("@block TRUE", [0.1, 0.3]),
        ("block = TRUE, labels = s_(A, B)", [0.1, 0.3]),
        ("@use FALSE", [0, 0, 0]),
    ],
)
def test_options_have_values(load, options, variances):
    model = load(source() + f"\n$OMEGA {options}\n0.1 0.02 0.3", ".cpp")
    assert np.diag(model.random.omega).tolist() == variances


def test_a_setting_in_a_comment_is_none(load):
    assert load(source() + "\n$SET end = 24 // nocb = FALSE", ".cpp").covariate_carry == "backward"


def test_doses_go_where_mapbayr_gives_them(load):
    text = "$CMT @annotated\nGUT : unused\nCENT : blood [ADM]\n$ODE dxdt_GUT = 0; dxdt_CENT = 0;\n$CAPTURE CP = CENT/50"
    assert latent(load(text, ".cpp")) == pytest.approx(2)


@pytest.mark.parametrize(
    ("main", "more", "message"),
    [
        (
            "CENT_0 = base; double base = 10;",
            "",
            "line 5: base has no value here, or only one from an earlier",
        ),
        ("F_CENT = part; double part = 0.5;", "", "line 5: part has no value here"),
        ("F_CENT *= 0.8;", "", "line 5: F_CENT has no value here"),
        ("F_CENTRAL = 0.5;", "", "line 5: F_CENTRAL is not declared"),
        ("double x = self.mevent(5, 3);", "", "line 5: the function self.mevent"),
        ("double x = set(2);", "$GLOBAL double set(double x) { return x; }", "line 5: the function set"),
        ("CL *= phi(2);", "$GLOBAL double phi(double x) { return x; }", "line 5: the function phi"),
        ("double x = WT > 9 ? self.mtime(5) : 0; CL *= TIME;", "", r"line 5: a call that \? may pass over"),
        ("ALAG_CENT = 1; CL *= TIME;", "", r"line 5: mrgsolve does not run \$MAIN as a lagged dose enters"),
        ("if (EVID == 0) CL *= self.tad();", "", "line 5: .*(EVID|misses the doses)"),
        ("if (AMT > 0) double T0 = TIME; CL *= TIME - T0;", "", "line 5: .*AMT"),
        ("CL *= exp(-(1 + WT)) * WT**2;", "", "line 5: mrgsolve drops some of this line's brackets"),
        ("static double n = 0;", "", "line 5: the statement should end"),
        ("/* see http://here */", "", "line 5: a comment that /. opens does not end"),
        ("", "$SET nocb = FALSE", r"line 7: mrgsolve does not take nocb in \$SET"),
        ("", "$SET param = list(V = 9)", r"line 7: param in \$SET"),
        ("", "$ENV pi <- 3", "line 7: giving pi a meaning"),
        ("", "$INCLUDE mine.h", r"line 7: \$INCLUDE"),
        ("", '$GLOBAL #include "mine.h"', "line 7: #include"),
        ("", "$PLUGIN other", "line 7: the plugin other"),
        ("", "$MAIN CL = 1;", r"line 7: a model can have only one \$MAIN"),
        ("", "$PARAM V = 9", "line 7: V is declared twice"),
        ("", "$OMEGA @block 0.1 0.02 0.3", "line 7: the option block is 0.1 0.02 0.3"),
        ("", "$OMEGA @digits 1\n0.123", "line 7: the option @digits"),
        ("", "$CAPTURE C2 = CENT / V", "line 7: / is no value"),
        (
            "",
            "$SIGMA 1\n$TABLE double Y = CENT + EPS(1);",
            "line 8: cannot tell whether Y, .* or CP is measured",
        ),
    ],
)
def test_what_would_be_guessed_at_is_refused(load, main, more, message):
    with pytest.raises(pk.ModelError, match=message):
        load(source(main) + "\n" + more, ".cpp")


def test_a_virtual_compartment_does_not_move(load):
    model = load("$VCMT A\n$ODE dxdt_A = -A;\n$CAPTURE CP = A/50", ".cpp")
    assert latent(model) == pytest.approx(2)


def test_the_command_line_reads_and_refuses_alike(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good.cpp").write_text(
        source("if (FORM == 1) F_CENT = 0.5; self.mtime(5); if (TIME > 5) CL *= 2;")
    )
    (tmp_path / "bad.cpp").write_text(source("CENT_0 = base; double base = 10;"))
    assert main(["models", "good.cpp"]) == 0
    (tmp_path / "good.toml").write_text(capsys.readouterr().out)
    assert latent(tmp_path / "good.toml", FORM=1) == pytest.approx(np.exp(-1.5), rel=1e-4)
    assert main(["models", "bad.cpp"]) != 0
    assert "line 5: base has no value here" in capsys.readouterr().err


def test_a_stored_posterior_opens_with_rows_that_a_fit_refuses(load, tmp_path, monkeypatch):
    model = load(source("D_CENT = WT / 70 * exp(ETA(1));") + "\n$OMEGA 0.1", ".cpp")
    rows = BOLUS | {"RATE": [-2, 0], "II": [5, 0], "ADDL": [1, 0], "WT": [70, 90]}
    with monkeypatch.context() as patch:
        patch.setattr("pkpred.engine.cohort.check_mrgsolve_rows", lambda *_: None)
        pk.save(pk.Posterior.from_draws(model, rows, {"ETA1": [0.1, 0.3]}), tmp_path / "stored")
    assert isinstance(pk.load(tmp_path / "stored"), pk.Posterior)
    with pytest.raises(pk.RecordsError, match="changes as it repeats"):
        latent(model, rows)
