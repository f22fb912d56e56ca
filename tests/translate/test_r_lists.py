"""An expression in R's syntax means the same in a model's file and in a model written as a list."""

import numpy as np
import pytest

import pkpred as pk
from pkpred.translate.r_lists import from_r_syntax


def volume(model):
    """The volume of a model that eliminates nothing, for a patient of 75 kg."""
    return 1 / pk.predict(model, {"TIME": [0, 1], "AMT": [1, 0], "WT": 75})["latent"][1]


def as_list(text, **parameters):
    spec = {"structure": {"compartments": 1}, "covariates": {"WT": {}}}
    return from_r_syntax(spec | {"parameters": {**parameters, "CL": 0, "V": text}})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ceiling(WT / 8)", 10),
        ("WT %% 8", 3),
        ("plogis(WT, scale = 25 / log(3), location = 50)", 0.75),
        ("expit(high = 9, WT - 75, lo = 3)", 6),
        ("pnorm(WT, 75 - 1.959963984540054, lower.tail = FALSE)", 0.025),
        ("log(WT + 6, base = 3)", 4),
        ("2L * WT", 150),
        ("-WT %% 8 * 2", 10),
        ("2^3^2 - -WT^2", 512 + 75**2),
        ("trunc(WT / 8) + round(WT / 7) + sign(WT)", 9 + 11 + 1),
        ("ifelse(WT > 50 & !(WT > 1e2), 2^2, 0.5)", 4),
        ("1 + (!WT > 80 || FALSE) + TRUE", 3),
        ("pmin(9, plogis(qlogis(WT / 300)))", 0.25),
        ("expit(WT - 75, 2, 4) + pnorm(WT, 75, 3)", 3.5),
        ("M_LN2 * log2(WT) + log1p(WT)", np.log(75 * 76)),
        ("factorial(WT / 25) # a comment", 6),
    ],
)
def test_a_file_and_a_list_agree_with_r(load, text, value):
    code = f"v <- {text}\nd/dt(central) <- -0 * central\ncp <- central / v\n"
    assert volume(load(code, ".R")) == pytest.approx(value, rel=1e-12)
    assert volume(pk.Model.from_dict(as_list(text))) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2^3 if WT > 70 and not WT > 80 else 1", 8),
        ("1 if WT < 50 else 2^2 if WT < 80 or FALSE else 9", 4),
        ("2^(80 < WT < 90) + ifelse(70 < WT <= 75 < 80, 10, 20)", 11),
        ("ifelse(-WT<-70, 2, 3)", 2),
        ("2^((80 < WT) < 90)", 2),
        ("cockcroft_gault(age_y = 2^2 * 17, weight_kg = WT, creatinine_mg_dl = 1L, female = FALSE)", 75),
        ("normal_cdf(WT - 75)^2", 0.25),
    ],
)
def test_a_list_may_mix_in_pkpreds_own_syntax(text, value):
    assert volume(pk.Model.from_dict(as_list(text))) == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.7 %% 0.1", 0.09999999999999987),
        ("(WT / 75) %% 0.1", 0.09999999999999995),
        ("round(WT / 30)", 2),
        ("round(WT / 50)", 2),
        ("-round(-WT / 30)", 2),
        ("round(0.15, 1) + round(WT / 300, digits = 1) + round(0.35, 1)", 0.1 + 0.2 + 0.3),
        ("ifelse(TRUE, 2^2, WT)", 4),
    ],
)
def test_a_list_has_the_last_digits_of_r(text, value):
    assert volume(pk.Model.from_dict(as_list(text))) == pytest.approx(value, rel=1e-12)


def test_a_list_keeps_what_needs_no_translation():
    assert as_list("1/3*tv.v if WT >= 70 else pi")["parameters"]["V"] == "1/3*tv_v if WT >= 70 else pi"
    assert volume(pk.Model.from_dict(as_list("M_E^2", M_E=3))) == pytest.approx(9)
    assert as_list("THETA(1) * WT^2")["parameters"]["V"] == "THETA(1) * WT**2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ifelse(WT > 70, 1)", "ifelse is not supported with 2 arguments"),
        ("plogis(WT, lo = 2)", "plogis is not supported with the argument lo"),
        ("plogis(scale = 2)", "plogis is not supported with 1 arguments"),
        ("ifelse(TRUE, 2^2, WTT)", "unknown name 'WTT'"),
        ("0 * exq(WT)^2 + 1", "unknown function 'exq'"),
        ("ifelse(TRUE, 2, WT %/% 8)", "'%/%' is not supported"),
        ("WT %/% 8", "'%/%' is not supported"),
        ("2^(WT", r"\) is expected"),
        ("WT; 2", "cannot read 'WT; 2': it must be one expression"),
        ("exq(WT)^2", "unknown function 'exq'; did you mean 'exp'"),
        ("WTT^2", "unknown name 'WTT'"),
        ("round(" * 9 + "WT" + ")" * 9, "characters"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(text, message):
    with pytest.raises(pk.PkpredError, match=rf"\[parameters\] V: {message}"):
        pk.Model.from_dict(as_list(text))
