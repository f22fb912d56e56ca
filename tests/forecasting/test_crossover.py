"""Where a reset turns the clock back, every answer says which period its times belong to."""

import pytest

import pkpred as pk

MODEL = {
    "structure": {"compartments": 1},
    "random": {"names": ["eta"], "omega": [0.1]},
    "parameters": {"CL": "5 * exp(eta)", "V": 50},
    "error": {"additive": 0.1},
}
CROSSOVER = {
    "TIME": [0, 24, 0, 24],
    "EVID": [1, 0, 4, 0],
    "AMT": [100, 0, 200, 0],
    "DV": [None, 0.2, None, 0.4],
}
REGIMEN = pk.Regimen(100, start=24, every=24)
QUESTIONS = {
    "exposure": lambda posterior: pk.exposure(posterior, 0, 24, seed=1),
    "forecast": lambda posterior: pk.forecast(posterior, 12, seed=1),
    "time_below": lambda posterior: pk.time_below(posterior, 0.01, seed=1),
    "compare": lambda posterior: pk.compare(posterior, [REGIMEN], "trough > 0.1 over 12-48", seed=1),
    "recommend": lambda posterior: pk.recommend(posterior, "trough > 0.1", amounts=100, intervals=24, seed=1),
    "best_sampling_time": lambda posterior: pk.best_sampling_time(
        posterior, [36, 47], "trough > 0.1", REGIMEN, seed=1
    ),
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_an_answer_names_the_period(ask):
    answer = ask(pk.fit(MODEL, CROSSOVER, 1))
    assert "row 3: the clock starts again here, so the times asked about are those of period 2 of 2" in repr(
        answer
    )
    assert answer.conditions["period"] == "the last of 2"


def test_many_subjects_have_the_finding():
    assert "period" in pk.forecast_many(MODEL, CROSSOVER, [12], seed=1)["findings"][0]


def test_time_that_runs_on_reaches_the_first_period():
    exposure = QUESTIONS["exposure"](pk.fit(MODEL, CROSSOVER | {"TIME": [0, 24, 100, 124]}, 1))
    assert "period" not in repr(exposure)
    assert exposure.peak.mean().value == pytest.approx(2)
