"""Models written here, against closed forms."""

import numpy as np
import pytest

import pkpred as pk

TIMES = np.array([0.5, 2, 7, 24])
BOLUS = {"TIME": [0, *TIMES], "AMT": [100, 0, 0, 0, 0]}
ONE = 2 * np.exp(-0.08 * TIMES)


def source(main="", table="capture DV = CENT / V * (1 + EPS(1));", more=""):
    return f"""$PARAM TVCL = 4, V = 100 / 2, WT = 70
        [ cmt ] CENT
        $OMEGA @labels ECL
        0.09
        $SIGMA 0.04 0.01
        $MAIN double CL = TVCL * exp(ECL); /* $ a comment */
        {main}
        $ODE dxdt_CENT = -CL / V * CENT;
        $TABLE {table}
        {more}"""


def latent(model, values=None, **columns):
    return pk.predict(model, BOLUS | columns, values)["latent"].to_numpy()[1:]


@pytest.mark.parametrize(
    ("main", "more", "factor"),
    [
        ("CL *= pow(WT / 70, 3 / 4);", "", 1),  # 3 / 4 is 0 in C++
        ("CL *= pow(WT / 70, 3 / 4.);", "", 0.5**0.75),
        ("int n = WT / 10; bool b = n; CL = CL * (n / 2 + b);", "", 2),
        ("if (WT > 50) CL = 0; else if (!(WT < 9) && WT != 1) { CL /= 4; } else CL = 1;", "", 0.25),
        ("CL = WT < 40 ? CL * 3 : CL;", "", 3),
        ("CL = CL * HALVES;", "$GLOBAL\n#define HALF 0.5\n#define HALVES HALF + 2", 1),
        ("double A = 2 * B; double B = TVCL / 16; CL *= A;", "", 0.5),  # B is left from the run before
        ("CL *= R::fmax2(WT / 70, 0.1) * exp(ETA(7));", "", 0.5),
        ("", "$GLOBAL typedef double real;\ndouble unused(double x) { if (x) { return 1; } return x; }", 1),
        ("if (NEWIND <= 1) { double K = TVCL / 2; } CL *= K;", "", 2),
    ],
)
def test_the_rules_of_cpp(load, main, more, factor):
    model = load(source(main, more=more), ".cpp")
    np.testing.assert_allclose(latent(model, WT=35), 2 * np.exp(-0.08 * factor * TIMES), 1e-5)


def test_errors_and_the_rule_for_covariates(load):
    model = load(source("CL *= WT / 70;"), ".cpp")
    assert (model.covariate_carry, model.to_dict()["error"]) == (
        "backward",
        {"proportional": "sqrt(SIGMA1_1)"},
    )
    model = load(source(table="capture Y = CENT / V * exp(EPS(2));"), ".cpp")
    assert model.to_dict()["error"] == {"log": "sqrt(SIGMA2_2)"}


def test_a_captured_log_without_a_residual_stays_a_log(load):
    model = load(source(table="capture LOGC = log(CENT / V);"), ".cpp")
    np.testing.assert_allclose(latent(model), np.log(ONE), atol=1e-5)


def test_forms_of_omega(load):
    more = "$OMEGA @correlation\n0.04 0.5 0.09\n$OMEGA @annotated @block\nA : 1 : one\nB : 0.1 2 : two"
    random = load(source(more=more), ".cpp").random
    assert random.names == ("ECL", "ETA2", "ETA3", "A", "B")
    np.testing.assert_allclose(
        random.omega[1:, 1:], [[0.04, 0.03, 0, 0], [0.03, 0.09, 0, 0], [0, 0, 1, 0.1], [0, 0, 0.1, 2]]
    )


def test_the_conventions_of_mapbayr(load):
    text = """$PARAM @annotated
        ETA1 : 0 : clearance
        $PARAM @annotated @covariates
        SIZE : 1 : a covariate ()
        $CMT @annotated
        DRUG : parent [ADM, OBS]
        MET : product [OBS]
        $OMEGA 0.1
        $SIGMA 0.04 0 0.09 0.01
        $MAIN double K = 0.08 * SIZE * exp(ETA(1) + ETA1);
        $ODE dxdt_DRUG = -K * DRUG; dxdt_MET = K * DRUG;
        $TABLE double DV = DRUG / 50; if (self.cmt == 2) DV = MET;
        $CAPTURE DV"""
    model = load(text, ".cpp")
    assert [list(output.error.terms) for output in model.outputs] == [
        ["proportional"],
        ["additive", "proportional"],
    ]
    found = latent(model, {"ETA1": np.log(2)}, SIZE=0.5, CMT=[1, 1, 2, 1, 2], DV=[None, 1, 1, 1, 1])
    np.testing.assert_allclose(found, np.where([1, 0, 1, 0], ONE, 100 - 50 * ONE), 1e-5)


def test_pkmodel_is_a_structure_with_dose_parameters(load):
    text = """$PARAM CL = 4, V = 50, KA = 1
        $PKMODEL cmt = "GUT CENT", depot = TRUE
        $MAIN F_GUT = 0.5; ALAG_GUT = 0.25; D_CENT = 2;
        $GLOBAL #define CP (CENT / V)
        $CAPTURE CP"""
    model, since = load(text, ".cpp"), TIMES - 0.25
    assert model.structure.absorption
    np.testing.assert_allclose(latent(model), (np.exp(-0.08 * since) - np.exp(-since)) / 0.92)
    infused = latent(model, CMT=2, RATE=[-2, 0, 0, 0, 0])
    assert infused[1] == pytest.approx(50 / 4 * (1 - np.exp(-0.16)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"main": "CL *= R::rnorm(1, 1);"}, "line 7: the function R.rnorm"),
        ({"main": "CL *= CENT;"}, r"line 7: an amount in \$MAIN"),
        ({"main": "N = N + 1; CL *= N;", "more": "$GLOBAL double N = 0;"}, "line 7: N has no value here"),
        ({"main": "if (EVID == 2) CL = 0;"}, "line 7: this use of EVID"),
        ({"main": "simeta();"}, r"line 7: this statement \(simeta\)"),
        ({"main": "TVCL = 1;"}, "line 7: assigning to TVCL"),
        ({"table": "F_CENT = 2; capture Y = CENT;"}, "line 9: F.CENT. is set in a block"),
        (
            {"table": "capture Y = CENT * (1 + EPS(1)); if (Y < 0) Y = 0;"},
            "line 9: the residual EPS1 cannot pass",
        ),
        ({"more": "$EVENT evt::bolus(self, 1, 1);"}, r"line 10: \$EVENT is not supported"),
        ({"more": "$NMXML run = 1"}, r"line 10: \$NMXML needs the run"),
        ({"more": "$OMEGA @as_object\ndiag(2)"}, "line 10: the option @as_object"),
    ],
)
def test_what_cannot_be_expressed_is_refused_with_its_line(load, changes, message):
    with pytest.raises(pk.ModelError, match=message):
        load(source(**changes), ".cpp")


@pytest.mark.parametrize(
    "block",
    ['[ nmxml ] path = "runs/model/model.xml"', '$NMEXT run = "@cppstem", project = file.path(".", "runs")'],
)
def test_estimates_come_from_a_nonmem_run(load, tmp_path, block):
    (tmp_path / "runs/model").mkdir(parents=True)
    (tmp_path / "runs/model/model.ext").write_text(
        "TABLE NO. 1\nITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OMEGA(2,1) OMEGA(2,2) OBJ\n"
        "0 1 1 1 1 0 1 9\n-1000000000 4 50 0.04 0.09 0.01 0.16 1\n"
    )
    code = f"""$PKMODEL cmt = "CENT"
        {block}, olabels = c("ECL", "EV")
        $MAIN double CL = THETA1 * exp(ECL); double V = THETA(2) * exp(ETA(2));
        $TABLE capture DV = CENT / V * (1 + EPS(1));"""
    model = load(code, ".mod")
    np.testing.assert_allclose(latent(model), ONE)
    np.testing.assert_allclose(model.random.omega, [[0.09, 0.01], [0.01, 0.16]])
    assert model.parameters["SIGMA1_1"] == 0.04
