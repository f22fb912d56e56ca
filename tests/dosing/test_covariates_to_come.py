"""Steady states and advice under covariates that go on changing, against a long course that is written out."""

import math

import numpy as np
import pandas as pd
import pytest
from covariate_cases import (
    DIALYSIS,
    GRID,
    IN_A_SESSION,
    ONE_SESSION,
    SESSIONS,
    charted,
    model_of,
    written_sessions,
)
from hypothesis import given, settings, strategies as st

import pkpred as pk
from pkpred import Regimen

MEASURES = ("average", "peak", "trough")


def means(posterior, plan, when="", **options):
    return [
        pk.compare(posterior, plan, f"{x} > 1 {when}", seed=1, **options).table["mean"][0] for x in MEASURES
    ]


def exposures(model, rows, first, last):
    exposure = pk.exposure(pk.fit(model, rows), first, last, seed=1)
    auc, peak, trough = (getattr(exposure, x).mean().value[0] for x in ("auc", "peak", "trough"))
    return [auc / (last - first), peak, trough]


def doses_of(plan, until):
    amounts, intervals = plan.cycle
    cycles = math.ceil(until / plan.period)
    return list(zip(plan.start + np.cumsum([0, *intervals * cycles]), amounts * cycles, strict=False))


@pytest.mark.parametrize(("records", "start"), [(ONE_SESSION, 48), (IN_A_SESSION, 96)])
def test_advice_for_a_patient_on_dialysis(records, start):
    tables = {"random": {"names": ["eta"], "omega": [0.09]}}
    posterior = pk.fit(
        model_of({"HD": {}}, tables=tables, CL="(0.5 + 4 * HD) * exp(eta)", V=14), records, seed=1
    )
    amounts = [
        pk.recommend(posterior, "AUC24 in 70-120", start=start, covariates=future, **GRID).regimen.amount
        for future in (SESSIONS, {"HD": 0}, {"HD": 1})
    ]
    assert amounts == [260, 100, 820]


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.sampled_from([{}, {"VMAX": 3, "KM": 10}]),
    st.integers(6, 80),
    st.sampled_from([[24], [48], [48, 48, 72]]),
    st.integers(6, 60),
    st.sampled_from([([100], [12]), ([200], [48]), ([70, 40], [12]), ([300], [48, 48, 72])]),
)
def test_a_steady_state_with_sessions_is_that_of_the_common_cycle(saturable, first, every, start, schedule):
    model = model_of({"HD": {}}, tables={"solver": {"rtol": 1e-9}}, CL="0.5 + 4 * HD", V=14, **saturable)
    plan = Regimen(schedule[0], start=start, every=schedule[1])
    sessions = {"HD": {"start": first, "every": every, "duration": 4}}
    steps = [(0, 0), (1, 1), (5, 0), *written_sessions(first, every, 4, 1100)]
    written = charted([(0, 1000), *doses_of(plan, 1100)], "HD", steps)
    expected = exposures(model, written, 700.5, 700.5 + 336)
    assert means(pk.fit(model, ONE_SESSION), plan, covariates=sessions) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("plan", [Regimen(100, start=6, every=12), Regimen([70, 40], start=6, every=12)])
def test_a_steady_state_comes_after_a_flag_has_ended(plan):
    model = model_of({"EARLY": {"lasts": 100}}, CL="2 + 3 * EARLY", V=50)
    records = {"TIME": [0], "AMT": [100]}
    expected = means(pk.fit(model, records | {"EARLY": 0}), plan)
    assert means(pk.fit(model, records | {"EARLY": 1}), plan) == pytest.approx(expected)


@pytest.mark.parametrize("schedule", [([70, 40], [12]), ([300], [48, 48, 72]), ([90, 0, 50], [8])])
@pytest.mark.parametrize("name", ["DOSE", "DAILY_DOSE"])
def test_the_steady_state_of_a_cycle_that_a_covariate_follows(name, schedule):
    plan = Regimen(schedule[0], start=24, every=schedule[1])
    doses = [(0, 100), *((time, amount) for time, amount in doses_of(plan, 1200) if amount)]
    daily = 24 * sum(plan.cycle[0]) / plan.period
    steps = doses if name == "DOSE" else [(0, 100), (24, daily)]
    written = model_of({"X": {}}, CL="3 * (X / 100)**-0.3", V=50)
    expected = exposures(written, charted(doses, "X", steps), 900.5, 900.5 + 168)
    model = model_of({name: {}}, CL=f"3 * ({name} / 100)**-0.3", V=50)
    posterior = pk.fit(model, {"TIME": [0], "AMT": [100], name: 100})
    assert means(posterior, plan) == pytest.approx(expected, 1e-5)


def test_each_of_many_subjects_is_advised_for_its_own_sessions():
    records = pd.concat([ONE_SESSION.assign(ID=id) for id in (1, 2, 3)])
    futures = [SESSIONS["HD"], SESSIONS["HD"] | {"every": 24}]
    options = {"start": 54, **GRID}
    many = pk.recommend_many(
        DIALYSIS, records, "AUC24 in 70-120", covariates={"ID": [1, 2], "HD": futures}, **options
    )
    posterior = pk.fit(DIALYSIS, ONE_SESSION)
    alone = [pk.recommend(posterior, "AUC24 in 70-120", covariates={"HD": x}, **options) for x in futures]
    assert list(many["mean"][:2]) == pytest.approx([x.table["mean"][x.best] for x in alone])
    assert "HD switches in the records" in many["failure"][2]


@pytest.mark.parametrize(("before", "now"), [(0, 1), (1, 0)])
def test_advice_leads_with_a_flag_that_has_just_changed(before, now):
    posterior = pk.fit(DIALYSIS, charted([(0, 1000)], "HD", [(0, before), (50, now)]))
    advice = pk.recommend(posterior, "AUC24 in 70-120", start=54, **GRID)
    kept, other = (
        pk.recommend(posterior, "AUC24 in 70-120", start=54, covariates={"HD": x}, **GRID)
        for x in (now, before)
    )
    assert advice.regimen == kept.regimen != other.regimen
    assert advice.statement.startswith(
        f"HD changed from {before} to {now} at 50 h, and what follows takes it to stay {now}. "
        f"With HD {before}, the advice would be {other.name(other.best)}"
    )
    assert "HD" not in kept.statement


def test_a_flag_that_changed_long_ago_is_taken_to_stay():
    records = charted([(0, 1000), (48, 100)], "HD", [(0, 1), (20, 0)])
    advice = pk.recommend(pk.fit(DIALYSIS, records), "AUC24 in 70-120", start=96, **GRID)
    assert "HD" not in advice.statement
    assert "assumed_covariate" not in [finding.code for finding in advice.findings]


def test_a_session_just_after_the_next_dose_says_nothing_of_the_week():
    posterior = pk.fit(DIALYSIS, charted([(0, 1000)], "HD", [(0, 0), *written_sessions(1, [48], 4, 50)]))
    plan = Regimen(260, start=48, every=48)
    stated = means(pk.fit(DIALYSIS, ONE_SESSION), plan, "over 48-96", covariates=SESSIONS)
    assert means(posterior, plan, "over 48-96") == pytest.approx(stated)
    with pytest.raises(pk.RecordsError, match="no advice until its future is known"):
        means(posterior, plan, "over 48-216")


def test_the_time_to_dose_again_needs_the_sessions():
    posterior = pk.fit(DIALYSIS, ONE_SESSION)
    with pytest.raises(pk.RecordsError, match="no advice until its future is known"):
        pk.time_below(posterior, 3)
    # From 1000 / 14 mg/L, the level has fallen by this many e-folds when the second session begins.
    fallen = (0.5 * 49 + 4 * 4) / 14
    expected = 49 + (math.log(1000 / 14 / 3) - fallen) * 14 / 4.5
    assert pk.time_below(posterior, 3, covariates=SESSIONS).time == pytest.approx(expected, abs=0.02)


def test_records_that_begin_in_a_session_need_those_to_come():
    model = model_of({"HD": {}}, CL="0.5 + 4 * HD", V=14)
    records = {"TIME": [0, 4, 47], "AMT": [260, 0, 0], "EVID": [1, 2, 2], "HD": [1, 0, 0]}
    with pytest.raises(pk.RecordsError, match="HD switches in the records"):
        pk.recommend(pk.fit(model, records), "AUC24 in 70-120", **GRID)


def test_doses_that_wait_keep_their_place_among_the_sessions():
    model = model_of({"HD": {}}, CL="0.5 + 4 * HD", V=14)
    records = charted([(4 + 48 * n, 1000) for n in range(4)], "HD", written_sessions(0, [48], 4, 150))
    sessions = {"HD": {"start": 192, "every": 48, "duration": 4}}
    advice = pk.recommend(pk.fit(model, records), "AUC24 in 70-120", covariates=sessions, **GRID)
    assert advice.wait == 48
    assert advice.regimen.start % 48 == 4
