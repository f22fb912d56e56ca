"""Laws 1 and 6 for covariates that go on changing: one history has one daily dose, and a subject has one path."""

import pandas as pd
import pytest
from hypothesis import given, strategies as st
from laws import generators
from laws.histories import histories, weighed, writers, written
from laws.test_one_history import forecast_of
from numpy.testing import assert_allclose

import pkpred as pk

futures = st.one_of(
    st.sampled_from([0, 1, "daily_dose / (4 * WT)", "dose / 100"]),
    st.fixed_dictionaries(
        {"start": st.integers(0, 120), "every": st.sampled_from([24, [48, 48, 72]]), "duration": st.just(4)}
    ),
)


def with_clearance_times(spec, factor, **covariates):
    parameters = spec["parameters"] | {"CL": f"{spec['parameters']['CL']} * {factor}"}
    return spec | {"parameters": parameters, "covariates": spec["covariates"] | covariates}


@pytest.mark.slow
@generators.sampled
@given(generators.models(), st.data(), writers)
def test_every_writing_has_the_same_daily_dose(spec, data, rng):
    model = weighed(with_clearance_times(spec, "(daily_dose / 200)**0.3"))
    history = data.draw(histories(spec))
    writings = [written(rng, history) for _ in range(3)]
    forecasts = [forecast_of(model, history, writing, list(writing.tables)) for writing in writings]
    assert_allclose(forecasts[1:], [forecasts[0]] * 2, rtol=1e-4, atol=1e-8)


@pytest.mark.slow
@generators.sampled
@given(
    generators.models(),
    generators.courses(),
    st.lists(futures, min_size=3, max_size=3),
)
def test_a_subject_has_the_same_future_alone_and_in_a_batch(spec, course, stated):
    model = with_clearance_times(spec, "(1 + X + EARLY)", X={}, EARLY={"lasts": 30})
    patients = pd.DataFrame({"ID": [1, 2, 3], "WT": [60, 70, 80], "amount": [80, 100, 120]})
    rows = course.rows(patients)
    rows = rows.assign(DV=rows["AMT"].isna().map({True: 3.0}), X=0, EARLY=rows["ID"] % 2)
    plan = pk.Regimen([120, 60], start=course.review, every=12)
    times = [course.review + 5, course.review + 100]
    many = pk.forecast_many(model, rows, times, plan, seed=1, covariates={"ID": [1, 2, 3], "X": stated})
    for id, future in enumerate(stated, 1):
        posterior = pk.fit(model, rows[rows["ID"] == id], seed=1)
        alone = pk.forecast(posterior, times, plan, seed=1, covariates={"X": future}).summary()
        assert_allclose(many["mean"][many["ID"] == id], alone["mean"], rtol=1e-9)
