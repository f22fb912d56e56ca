"""Cycles in trials and simulations. The truth is one compartment of 10 L, cleared at 1 L/h."""

import json

import numpy as np
import pytest
from cases import one_compartment

import pkpred as pk

EXACT = one_compartment(error={"additive": 1e-9})
SAMPLES = [30, 61, 99]


def study(rule="fixed", **changes):
    spec = {
        "patients": 2,
        "model": EXACT if rule == "fixed" or callable(rule) else one_compartment(error={"additive": 1}),
        "true_model": EXACT,
        "target": "AUC24 in 160-240",
        "start": {"amount": [150, 50], "every": 12},
        "samples": SAMPLES,
        "reviews": [36],
        "arms": {"a": {"rule": rule}},
    }
    return spec | changes


def check_levels(spec, doses):
    table = pk.run_study(spec, threads=1).table().query("ID == 1")
    expected = [
        sum(x / 10 * np.exp((t - time) / 10) for t, x in doses.items() if t < time) for time in SAMPLES
    ]
    np.testing.assert_allclose(table.query("kind == 'level'")["observed"], expected, 1e-6)
    return table.query("kind == 'target'")


def test_a_cycle_goes_on_in_turn_across_a_review():
    shown = []
    doses = {12 * k: (150, 50)[k % 2] for k in range(9)}
    rows = check_levels(study(lambda patient: shown.append(patient)), doses)
    assert (shown[0]["amount"], shown[0]["every"], shown[0]["dose"]) == ([50, 150], 12, 4)
    assert rows[["amount", "every", "observed"]].to_numpy() == pytest.approx(np.array([[100, 12, 200]] * 2))


def test_a_loading_dose_takes_the_first_place_of_a_cycle():
    start = {"amount": [150, 50], "every": [10, 14], "loading": 400}
    doses = {0: 400, 10: 50, 24: 150, 34: 50, 48: 150, 58: 50, 72: 150, 82: 50, 96: 150}
    check_levels(study(start=start, reviews=[{"dose": 4}]), doses)


@pytest.mark.parametrize(
    "answer",
    [
        {"amount": [80, 40], "every": [20, 28]},
        pk.Regimen([80, 40], start=36, every=[20, 28]),
        [pk.Regimen(80, start=36), pk.Regimen([40, 80], start=56, every=[28, 20])],
    ],
)
def test_a_rule_may_answer_with_a_cycle(answer):
    check_levels(study(lambda patient: answer), {0: 150, 12: 50, 24: 150, 36: 80, 56: 40, 84: 80})


def test_a_rule_may_answer_with_amounts_alone():
    doses = {0: 150, 12: 50, 24: 150, 36: 80, 60: 80, 84: 80}
    check_levels(study(lambda patient: [80, 0]), doses)


def test_a_built_in_rule_may_choose_a_cycle():
    spec = study("probability", target="AUC24 in 160-400", amounts=[20, [120, 80], 400], intervals=[[10, 14]])
    doses = {0: 150, 12: 50, 24: 150, 36: 120, 46: 80, 60: 120, 70: 80, 84: 120, 94: 80}
    check_levels(spec, doses)
    plain = pk.Study.from_dict(spec).to_dict()
    assert pk.Study.from_dict(json.loads(json.dumps(plain))).to_dict() == plain


def test_a_review_must_fall_on_a_dose_of_the_cycle():
    with pytest.raises(
        pk.PkpredError, match="every 10 and 14 in turn from 0, none is due at the review at 36"
    ):
        pk.Study.from_dict(study(start={"amount": 100, "every": [10, 14]}))


def test_attainment_of_a_cycle_that_follows_weight():
    regimen = pk.Regimen(["2 * WT", "1 * WT"], start=0, every=[10, 14])
    model = pk.Model.from_dict(EXACT.to_dict() | {"units": {"time": "h"}})
    simulation = pk.simulate(model, {"WT": [50, 70, 90]}, regimen, seed=1)
    row = simulation.attainment("AUC24 in 160-240").table.iloc[0]
    assert list(row[["daily_dose", "amount", "every", "probability"]]) == pytest.approx([210, 105, 12, 1 / 3])
