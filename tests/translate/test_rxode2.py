"""Against closed forms. r-bridge/tests compares with rxode2 itself."""

import numpy as np
import pytest

import pkpred as pk

TIMES = np.array([0.5, 2, 7, 24])
BOLUS = {"TIME": [0, *TIMES], "AMT": [100, 0, 0, 0, 0]}
EQUATION = "d/dt(central) <- -cl / v * central\ncp <- central / v\n"


def function(model=EQUATION + "cp ~ add(add.sd)", ini="", head=""):
    estimates = "tcl <- log(4); label('CL')\nv <- fix(0, 50, Inf); add.sd <- c(0, 0.3); eta.cl ~ 0.3^2"
    code = f"cl <- exp(tcl + eta.cl)\n{model}"
    return f"one <- function() {{{head}\nini({{\n{estimates}\n{ini}}})\nmodel({{\n{code}\n}})}}"


@pytest.mark.parametrize("kinetics", [EQUATION, "cp <- linCmt()\n", "k ~ cl / v\ncp = linCmt(k, v)\n"])
def test_one_compartment(load, kinetics):
    model = load(function(kinetics + "f(central) <- ifelse(WT > 60, 0.5, 1)\ncp ~ add(add.sd)"), ".R")
    assert (model.structure is None, model.covariate_carry) == (
        (True, "forward") if kinetics == EQUATION else (False, "backward")
    )
    found = pk.predict(model, BOLUS | {"WT": 70}, {"eta_cl": np.log(2)})["latent"][1:]
    np.testing.assert_allclose(found, np.exp(-0.16 * TIMES), 1e-5)


@pytest.mark.parametrize(
    ("error", "table"),
    [
        ("pow(add.sd, v)", {"proportional": "add_sd", "power": "v"}),
        ("add(add.sd) + prop(v) + dt(v)", {"additive": "add_sd", "proportional": "v", "df": "v"}),
        ("lnorm(add.sd) | plasma", {"log": "add_sd"}),
    ],
)
def test_error_models(load, error, table):
    assert load(function(f"{EQUATION}cp ~ {error}"), ".R").to_dict()["error"] == table


def test_the_head_gives_units_and_is_never_run(load):
    head = """units <- list(time = "day", dosing = "mg", concentration = "ug/mL"); stop(x[[1]]$y)
        covariateData <- list(WT = list(units = "kg", notes = NULL))"""
    model = load(function("cl <- cl * WT / 70\n" + EQUATION + "cp ~ add(add.sd)", head=head), ".R")
    found = pk.predict(model, {"TIME (h)": [0, 48], "AMT (g)": [0.1, 0], "WT (g)": 70_000})["latent"][1]
    assert found == pytest.approx(2 * np.exp(-0.16), rel=1e-5)


def test_without_stated_units_nothing_is_converted(load):
    with pytest.raises(pk.RecordsError, match="AMT is in g"):
        pk.predict(load(function(), ".R"), {"TIME": [0, 2], "AMT (g)": [0.1, 0]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": EQUATION + "cp ~ add(add.sd) + boxCox(v)"}, "line 10: boxCox is not supported"),
        ({"model": EQUATION + "cp ~ lnorm(add.sd) + prop(v)"}, r"line 10: lnorm\(\) together"),
        ({"model": EQUATION + "ll(cp) ~ -cp"}, "line 10: a likelihood of your own"),
        ({"model": EQUATION + "n ~ pois(cp)"}, "line 10: pois is not supported"),
        ({"model": EQUATION + "if (WT > 1) cp ~ add(add.sd)"}, "line 10: an error model within a branch"),
        ({"model": "cl <- cl * rnorm()\n" + EQUATION}, "line 8: the function rnorm"),
        ({"model": "cl <- cl * amt\n" + EQUATION}, "line 8: amt is not supported"),
        ({"model": "while (cl < 1) cl <- 2 * cl\n" + EQUATION}, r"line 8: this statement \(while\)"),
        (
            {"model": "cl <- cl * tad()\nalag(central) <- 1\n" + EQUATION},
            "line 8: the last dose is not supported",
        ),
        ({"model": "q <- 2\ncp <- linCmt()"}, r"line 9: linCmt\(\) needs"),
        ({"model": "cl <- cl * t\ncp <- linCmt()"}, "line 9: the parameters of linCmt"),
        ({"ini": "a + b ~ c(1, 2)"}, "line 5: 2 effects need a lower triangle"),
        ({"ini": "a <- system('ls')"}, "line 5: the function system"),
        ({"head": " f <- f |> ini(tcl = 2)"}, r"line 1: there must be one ini"),
    ],
)
def test_what_cannot_be_expressed_is_refused_with_its_line(load, changes, message):
    with pytest.raises(pk.ModelError, match=message):
        load(function(**changes), ".R")


def test_the_compartment_whose_last_dose_is_read_takes_every_dose(load):
    code = "d/dt(gut) <- -tad(gut) * gut\nd/dt(blood) <- tad(gut) * gut\ncp <- blood\ncp ~ add(add.sd)"
    model = load(function(code), ".R")
    found = pk.predict(model, BOLUS)["latent"][1:]
    np.testing.assert_allclose(found, 100 * (1 - np.exp(-(TIMES**2) / 2)), 1e-5)
    with pytest.raises(pk.PkpredError, match="goes into blood; the model takes doses only into gut"):
        pk.predict(model, BOLUS | {"CMT": [2, 0, 0, 0, 0]})
    posterior = pk.fit(model, BOLUS, seed=1)
    with pytest.raises(pk.PkpredError, match="only into gut"):
        pk.forecast(posterior, 40, pk.Regimen(100, start=30, compartment="blood"))
    with pytest.raises(pk.PkpredError, match="doses_into: liver is not a state"):
        pk.Model.from_dict(model.to_dict() | {"doses_into": ["liver"]})


def test_a_script_around_the_function_is_passed_over(load):
    head = 'description <- paste("One", "compartment", sep = " ")'
    model = load(function(head=head) + "\nfor (i in 1:3) table[, x := i]", ".R")
    assert model.about["description"] == "One compartment"
    assert "concentration: cp; error" in repr(model) and "as in the source" in repr(model)
