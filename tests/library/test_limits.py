"""No advice breaks a library model's limits; benchmarks/safety.py tries 1,000 patients of each."""

import pytest
from simulated_advice import CASES, survey

import pkpred as pk


def test_every_model_is_tried():
    assert set(CASES) == set(pk.list_models().name)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_advice_keeps_to_the_limits(name):
    counts = survey(name, 12)
    assert counts["breaches"] == counts["alarms"] == 0
    assert counts["none"] <= 1


@pytest.mark.parametrize("name", ["vancomycin/goti2018", "gentamicin/xuan2004", "tacrolimus/storset2014"])
def test_the_survey_sees_a_limit_that_is_lifted(name):
    assert survey(name, 4, max_exposure="none")["breaches"] > 0
