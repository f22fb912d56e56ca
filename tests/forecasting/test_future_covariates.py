"""Sessions, flags that end and covariates that follow the doses, each against the covariate written out row by row."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from covariate_cases import (
    DIALYSED,
    DIALYSIS,
    GRID,
    IN_A_SESSION,
    ONE_SESSION,
    SESSIONS,
    charted,
    latent,
    model_of,
    written_sessions,
)
from hypothesis import given, settings, strategies as st

import pkpred as pk
from pkpred import Regimen
from pkpred.engine.cohort import join

VARIANTS = {
    "closed": DIALYSED,
    "volume": {"CL": "0.5 + 4 * HD", "V": "14 - 2 * HD", "F_central": "1 - 0.3 * HD"},
    "saturable": {"CL": "0.1 + 4 * HD", "V": 14, "VMAX": 20, "KM": 10},
}


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from(list(VARIANTS)),
    st.integers(6, 60),
    st.lists(st.sampled_from([12, 24, 48, 72]), min_size=1, max_size=3),
    st.sampled_from([0.5, 4, 6]),
    st.sampled_from([8, 24, 48]),
    st.lists(st.integers(6, 300), min_size=2, max_size=4, unique=True),
)
def test_sessions_are_their_rows(variant, start, every, duration, interval, times):
    model = model_of({"HD": {}}, tables={"solver": {"rtol": 1e-10}}, **VARIANTS[variant])
    sessions = {"HD": {"start": start, "every": every, "duration": duration}}
    doses = [(0, 1000), *((time, 200) for time in range(24, 400, interval))]
    steps = [(0, 0), (1, 1), (5, 0), *written_sessions(start, every, duration, 400)]
    written = pk.fit(model, charted(doses, "HD", steps), seed=1)
    posterior = pk.fit(model, ONE_SESSION, seed=1)
    plan = Regimen(200, start=24, every=interval)
    forecast = pk.forecast(posterior, times, plan, covariates=sessions, seed=1)
    assert forecast.latent.mean().value == pytest.approx(
        pk.forecast(written, times).latent.mean().value, 1e-7
    )
    exposure = pk.exposure(posterior, min(times), max(times), plan, covariates=sessions, seed=1)
    expected = pk.exposure(written, min(times), max(times), seed=1)
    for name in ("auc", "peak", "trough"):
        assert getattr(exposure, name).mean().value == pytest.approx(
            getattr(expected, name).mean().value, 1e-6
        )


@pytest.mark.parametrize("carry", ["backward", "linear"])
def test_sessions_are_steps_under_any_carry_and_while_ages_advance(carry):
    covariates = {"HD": {"values": [0, 1]}, "PNA": {"unit": "d", "advances": True}}
    model = model_of(covariates, carry, CL="(0.5 + 4 * HD) * PNA / 10", V=14)
    records = {"TIME": [0], "AMT": [1000], "HD": 0, "PNA": 5}
    table = pd.DataFrame(written_sessions(49, [48], 4, 200), columns=["TIME", "HD"])
    times = [50, 53, 99, 150]
    plan = Regimen(300, start=24, every=24)
    expected = latent(model, records, times, plan, covariates=table)
    assert latent(model, records, times, plan, covariates=SESSIONS) == pytest.approx(expected, 1e-7)


@pytest.mark.parametrize("start", [1, 49, 97])
def test_the_session_that_the_records_end_in_runs_its_course(start):
    steps = [(0, 0), *written_sessions(1, [48], 4, 200)]
    expected = latent(DIALYSIS, charted([(0, 1000)], "HD", steps), [51, 60, 120])
    sessions = {"HD": SESSIONS["HD"] | {"start": start}}
    assert latent(DIALYSIS, IN_A_SESSION, [51, 60, 120], covariates=sessions) == pytest.approx(expected)


def test_sessions_leave_the_past_before_the_last_level_alone():
    records = {"TIME": [0, 30], "AMT": [1000, 0], "DV": [None, 24], "HD": 0}
    earlier = {"HD": SESSIONS["HD"] | {"start": 1}}
    expected = latent(DIALYSIS, records, [30, 60], covariates=SESSIONS)
    assert latent(DIALYSIS, records, [30, 60], covariates=earlier) == pytest.approx(expected)


def test_sessions_in_clock_times():
    dated = ONE_SESSION.assign(TIME=pd.Timestamp("2026-03-02 08:00") + pd.to_timedelta(ONE_SESSION.TIME, "h"))
    sessions = {"HD": SESSIONS["HD"] | {"start": "2026-03-04 09:00"}}
    forecast = pk.forecast(pk.fit(DIALYSIS, dated), "2026-03-06 12:00", covariates=sessions)
    assert forecast.latent.mean().value == pytest.approx(
        latent(DIALYSIS, ONE_SESSION, 100, covariates=SESSIONS)
    )
    assert forecast.conditions["changing"] == "HD in sessions of 4 h every 48 h from 2026-03-04 09:00"
    assert not [finding for finding in forecast.findings if finding.code == "assumed_covariate"]


@pytest.mark.parametrize("records", [ONE_SESSION, IN_A_SESSION])
def test_a_covariate_that_switches_needs_a_future(records):
    posterior = pk.fit(DIALYSIS, records, seed=1)
    plan = Regimen(260, start=54, every=48)
    for ask in (
        lambda: pk.recommend(posterior, "AUC24 in 70-120", start=54, **GRID),
        lambda: pk.compare(posterior, plan, "AUC24 in 70-120 over 54-150"),
        lambda: pk.forecast(posterior, 60, Regimen(260, start=54, every=48, steady_state=True)),
    ):
        with pytest.raises(
            pk.RecordsError, match=r"subject 1, row \d: HD switches in the records"
        ) as refusal:
            ask()
        assert [hint.option for hint in refusal.value.hints] == ["supposed"] * 2
    (assumed,) = [x for x in pk.forecast(posterior, 100, plan).findings if x.code == "assumed_covariate"]
    assert f"taken to stay {records.HD.iloc[-1]:g} for ever" in assumed.message
    stopped = pk.recommend(posterior, "AUC24 in 70-120", start=54, covariates={"HD": 0}, **GRID)
    assert stopped.regimen.amount == 100


def test_sessions_that_are_charted_ahead_serve_a_window_and_no_steady_state():
    steps = [(0, 0), *written_sessions(1, [48], 4, 200)]
    posterior = pk.fit(DIALYSIS, charted([(0, 1000)], "HD", steps))
    plan = Regimen(260, start=54, every=48)
    stated = pk.compare(pk.fit(DIALYSIS, ONE_SESSION), plan, "AUC24 > 1 over 54-150", covariates=SESSIONS)
    charted_ahead = pk.compare(posterior, plan, "AUC24 > 1 over 54-150")
    assert charted_ahead.table["mean"][0] == pytest.approx(stated.table["mean"][0])
    with pytest.raises(pk.RecordsError, match="no steady state until its future is known"):
        pk.compare(posterior, plan, "AUC24 > 1")


@pytest.mark.parametrize("codes", [(1, 2, 1, 2), (0, 250, 0), (300, 0, 250)])
def test_other_codes_switch_too(codes):
    posterior = pk.fit(DIALYSIS, charted([(0, 1000)], "HD", enumerate(codes)))
    with pytest.raises(pk.RecordsError, match="HD switches in the records"):
        pk.compare(posterior, Regimen(260, start=54, every=48), "AUC24 > 1")


@pytest.mark.parametrize("values", [(2, 1, 2), (1.9, 2, 1.9, 2), (1, 3, 1, 2)])
def test_measurements_that_come_back_do_not_switch(values):
    steps = enumerate(values)
    model = model_of({"SCR": {}}, CL="2 / SCR", V=50)
    posterior = pk.fit(model, charted([(0, 100)], "SCR", steps))
    advice = pk.compare(posterior, Regimen(100, start=12, every=24), "AUC24 > 1")
    assert advice.table["mean"][0] == pytest.approx(100)
    assert "assumed_covariate" not in [finding.code for finding in advice.findings]


def test_each_of_many_subjects_has_its_own_sessions():
    records = pd.concat([ONE_SESSION.assign(ID=id) for id in (1, 2, 3)])
    weekly = {"start": 25, "every": [48, 48, 72], "duration": 3}
    stated = [SESSIONS["HD"], 0, weekly]
    plan = Regimen(260, start=54, every=48)
    many = pk.forecast_many(DIALYSIS, records, 200, plan, covariates={"ID": [1, 2, 3], "HD": stated}, seed=1)
    alone = [latent(DIALYSIS, ONE_SESSION, 200, plan, covariates={"HD": future})[0] for future in stated]
    assert list(many["mean"][::2]) == pytest.approx(alone)
    assert len(set(alone)) == 3


@pytest.mark.parametrize(
    ("future", "message"),
    [
        ({"start": 49, "every": 48}, "there is no duration"),
        ({"start": 49, "every": 48, "duration": 4, "count": 3}, "unknown key 'count'"),
        ({"start": 49, "every": [48, 4], "duration": 4}, "need intervals that are longer"),
        ({"start": 49, "every": -48, "duration": 4}, "HD every is -48"),
        ({"start": [49, 97], "every": 48, "duration": 4}, "HD start is"),
        ({"start": "2026-03-04 09:00", "every": 48, "duration": 4}, "the records have no dates"),
        ({"start": 49, "every": 1e-5, "duration": 2e-6}, "sessions of one subject"),
        ("daily_dose / WT", "needs WT, but there is no such column"),
        ("1 / (dose - 1000)", "comes to inf"),
    ],
)
def test_a_future_that_makes_no_sense_is_refused(future, message):
    with pytest.raises(pk.PkpredError, match=message):
        latent(DIALYSIS, ONE_SESSION, 100, covariates={"HD": future})


def test_a_lasting_covariate_has_no_sessions():
    model = model_of({"HD": {"lasting": True}}, **DIALYSED)
    with pytest.raises(pk.PkpredError, match="HD describes the patient"):
        latent(model, {"TIME": [0], "AMT": [100], "HD": 1}, 100, covariates=SESSIONS)


FIRST_DAYS = {"CL": "2 + 3 * EARLY", "V": "50 - 10 * EARLY", "F_central": "1 + EARLY"}


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.sampled_from([6, 24, 30.5]),
    st.integers(0, 30),
    st.lists(st.integers(0, 80), min_size=1, max_size=5, unique=True),
    st.lists(st.integers(1, 120), min_size=1, max_size=4),
)
def test_a_flag_that_ends_is_its_rows(lasts, onset, dose_times, times):
    doses = [(time, 100) for time in dose_times]
    steps = [(0, 0)] * (onset > 0) + [(onset, 1)]
    repeated = charted(doses, "EARLY", steps).ffill()
    written = charted(doses, "EARLY", [*steps, (onset + lasts, 0)])
    plan = Regimen(50, start=90, every=12)
    expected = latent(model_of({"EARLY": {}}, **FIRST_DAYS), written, times, plan)
    ending = model_of({"EARLY": {"lasts": lasts}}, **FIRST_DAYS)
    assert latent(ending, repeated, times, plan) == pytest.approx(expected)


@pytest.mark.parametrize(("start", "steps"), [(12, [(24, 0)]), (36, [(24, 0), (36, 1), (60, 0)])])
def test_a_supposed_flag_ends_too(start, steps):
    doses = [(0, 100), *((time, 100) for time in range(start, 80, 12))]
    times = [20, 30, 50, 70]
    expected = latent(model_of({"EARLY": {}}, **FIRST_DAYS), charted(doses, "EARLY", [(0, 1), *steps]), times)
    ending = model_of({"EARLY": {"lasts": 24}}, **FIRST_DAYS)
    records = {"TIME": [0], "AMT": [100], "EARLY": 1}
    plan = Regimen(100, start=start, every=12)
    assert latent(ending, records, times, plan, covariates={"EARLY": 1}) == pytest.approx(expected)


def test_a_flag_ends_in_each_period_and_in_simulated_patients():
    ending = model_of({"EARLY": {"lasts": 24}}, **FIRST_DAYS)
    plan = Regimen(100, start=0, every=12)
    expected = latent(ending, {"TIME": [0], "AMT": [100], "II": 12, "ADDL": 9, "EARLY": 1}, [20, 50])
    simulated = pk.simulate(ending, {"EARLY": [1, 1]}, plan, [20, 50], seed=1).table()
    assert list(simulated.latent) == pytest.approx([*expected] * 2)
    crossover = {"TIME": [0, 90, 0], "EVID": [1, 2, 4], "AMT": [100, 0, 100], "EARLY": 1}
    assert latent(ending, crossover, [20, 50], Regimen(100, start=12, every=12)) == pytest.approx(expected)


GRAFTED = {"WT": 80, "HT": 175, "FEMALE": 0, "HCT": 0.33, "CYP3A5": 0, "PREDNISOLONE": 10}
FIRST_DAY = {"TIME": [0, 12, 23.5], "AMT": [3, 3, 0], "DV": [None, None, 12], "DAY1": 1, **GRAFTED}


@pytest.mark.slow
def test_the_first_day_of_tacrolimus_ends():
    posterior = pk.fit("tacrolimus/storset2014", FIRST_DAY, seed=1)
    advice = pk.recommend(posterior, "trough", seed=1)
    stated = pk.recommend(posterior, "trough", seed=1, covariates={"DAY1": 0})
    assert advice.regimen.amount == stated.regimen.amount == 2.5
    assert advice.probability.value == pytest.approx(stated.probability.value)
    assert advice.conditions["changing"] == "DAY1 0 from 24 h"
    assert pickle.loads(pickle.dumps(advice)).regimen == advice.regimen


@pytest.mark.slow
def test_a_stored_first_day_keeps_its_numbers_and_says_what_it_assumes():
    stored = pk.load(Path(__file__).parents[1] / "released/6cb76aa/first_day.pkpred")
    advice = pk.recommend(stored, "trough", seed=1)
    kept, ended = (pk.recommend(stored, "trough", seed=1, covariates={"DAY1": x}) for x in (1, 0))
    assert advice.regimen == kept.regimen != ended.regimen
    assert advice.statement.startswith("DAY1 ends by itself in the library's model")
    assert f"With DAY1 0, the advice would be {ended.name(ended.best)}" in advice.statement


def test_each_subject_keeps_its_flag_when_a_batch_is_split():
    ending = model_of({"EARLY": {"lasts": 24}}, **FIRST_DAYS)
    rows = {"ID": [1, 2, 2, 3, 3], "TIME": [0, 0, 50, 40, 50], "AMT": 100, "EARLY": [0, 1, 1, 1, 1]}
    cohort = join(ending, rows, ())
    assert cohort.covariates_at(slice(None))["EARLY"].tolist() == [0, 1, 0, 1, 1]
    assert cohort.pick([1, 2]).covariates_at(slice(None))["EARLY"].tolist() == [1, 0, 1, 1]


def test_an_expression_ends_a_recorded_slope():
    model = model_of({"X": {}}, "linear", CL="X", V=50)
    records = {"TIME": [0, 200], "AMT": [100, 0], "EVID": [1, 2], "X": [2, 8]}
    expected = latent(model, records, [150, 250], TWICE_A_DAY, covariates={"X": 4})
    stated = {"X": "daily_dose / 50"}
    assert latent(model, records, [150, 250], TWICE_A_DAY, covariates=stated) == pytest.approx(expected)


@pytest.mark.parametrize("is_stored", [False, True])
def test_prednisolone_is_not_the_daily_dose_of_tacrolimus(is_stored):
    model = pk.load_model("tacrolimus/storset2014")
    if is_stored:
        model = pk.load(Path(__file__).parents[1] / "released/6cb76aa/first_day.pkpred").model
    records = {"TIME": [0], "AMT": [5], "II": 12, "ADDL": 9, "DAY1": 0, **GRAFTED}
    plan = Regimen(2, start=120, every=12)
    expected = latent(model, records, 200, plan, covariates={"PREDNISOLONE": 10})
    assert latent(model, records, 200, plan) == pytest.approx(expected)


def by_daily_dose(name, **entry):
    return model_of({} if name == "daily_dose" else {name: entry}, CL=f"2 * {name} / 100", V=50)


ONCE_A_DAY = {"TIME": [0], "AMT": [100], "II": [24], "ADDL": [4]}
TWICE_A_DAY = Regimen(100, start=120, every=12)
TROUGH = 2 / np.expm1(4 / 50 * 12)  # 1.24


def trough(model, records, **options):
    return pk.compare(pk.fit(model, records), TWICE_A_DAY, "trough > 1", **options).table["mean"][0]


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("daily_dose", {}),
        ("DAILY_DOSE", {}),
        ("TDD", {}),
        ("DOSE", {"unit": "mg/day"}),
        ("X", {"unit": "mg/day", "describes_dose": True}),
    ],
)
def test_a_daily_dose_follows_the_schedule(name, entry):
    records = ONCE_A_DAY | ({} if name == "daily_dose" else {name: 100})
    assert trough(by_daily_dose(name, **entry), records) == pytest.approx(TROUGH)


def test_a_daily_dose_follows_in_its_own_unit_and_says_so():
    model = model_of({"TDD": {"unit": "g/day"}}, CL="20 * TDD", V=50)
    forecast = pk.forecast(pk.fit(model, ONCE_A_DAY | {"TDD": 0.1}), 1200, TWICE_A_DAY)
    assert forecast.latent.mean().value == pytest.approx(TROUGH)
    assert forecast.conditions["changing"] == "TDD as 0.001 * daily_dose from 120 h"


@pytest.mark.parametrize(
    ("name", "entry", "value"),
    [
        ("DAILY_DOSE", {}, 150),
        ("LASTDOSE", {}, 100),
        ("X", {"unit": "mg/day"}, 100),
        ("X", {"unit": "mg/kg/d"}, 2),
    ],
)
def test_any_other_covariate_of_the_dose_must_be_stated(name, entry, value):
    model = by_daily_dose(name, **entry)
    records = ONCE_A_DAY | {name: value, "WT": 50}
    with pytest.raises(pk.RecordsError, match=rf"the covariate {name} .*the dose.*covariates="):
        trough(model, records)
    for future in (200, "daily_dose", "50 * daily_dose / WT"):
        assert trough(model, records, covariates={name: future}) == pytest.approx(TROUGH)
    unrelated = by_daily_dose(name, describes_dose=False, **entry)
    assert trough(unrelated, records) == pytest.approx(2 / np.expm1(value / 2500 * 12))


def test_an_expression_reads_supposed_values_and_ends_at_the_next_statement():
    model = model_of({"X": {}, "WT": {}}, CL="X * WT / 50", V=50)
    records = ONCE_A_DAY | {"X": 2, "WT": 50}
    future = {"TIME": [120, 150, 170], "X": ["daily_dose / WT", None, 1], "WT": [None, 80, None]}
    numbers = future | {"X": [4, 2.5, 1]}
    expected = latent(model, records, [140, 160, 200], TWICE_A_DAY, covariates=numbers)
    assert latent(model, records, [140, 160, 200], TWICE_A_DAY, covariates=future) == pytest.approx(expected)


def test_a_dose_by_weight_is_not_overwritten_in_patients_with_no_doses():
    model = model_of({"DOSE": {}}, CL=4, V=50, F_central="10 / (DOSE + 10)")
    people = {"DOSE": [10, 20], "WT": [70, 70]}
    simulated = pk.simulate(model, people, Regimen("DOSE * WT", start=0), [1e-6], seed=1).table()
    assert list(simulated.latent) == pytest.approx([7, 28 / 3])
    with pytest.raises(pk.RecordsError, match="do not show it to be dose"):
        pk.simulate(model, people, Regimen(700, start=0), [1], seed=1).table()


SCHEDULES = st.sampled_from(
    [
        ([100], [24]),
        ([60], [12]),
        ([300], [48]),
        ([70, 40], [12]),
        ([50], [6, 8, 10]),
        ([200], [48, 48, 72]),
        ([80, 80, 45], [24]),
    ]
)


def dose_by_dose(schedule, start, cycles):
    """Return the doses of some whole cycles, when the next is due, and their daily dose."""
    amounts, intervals = Regimen(schedule[0], start=start, every=schedule[1]).cycle
    times = start + np.cumsum([0, *intervals * cycles])
    return list(zip(times[:-1], amounts * cycles, strict=True)), times[-1], 24 * sum(amounts) / sum(intervals)


@pytest.mark.slow
@settings(max_examples=40)
@given(SCHEDULES, SCHEDULES, SCHEDULES, st.integers(2, 4), st.sampled_from(["forward", "backward"]))
def test_the_daily_dose_is_its_rows(first, second, third, cycles, carry):
    earlier, changed, daily_before = dose_by_dose(first, 0, cycles)
    later, start, daily_after = dose_by_dose(second, changed, 3)
    planned, end, daily_planned = dose_by_dose(third, start, 3)
    steps = [(0, daily_before), (changed, daily_after), (start, daily_planned)]
    times = np.linspace(1, end, 7) - 0.01
    expected = latent(by_daily_dose("X"), charted([*earlier, *later, *planned], "X", steps), times)
    model = model_of({}, carry, CL="2 * daily_dose / 100", V=50)
    plan = Regimen(third[0], start=start, every=third[1])
    singly = [Regimen(amount, start=time) for time, amount in planned]
    for doses in (plan, singly):
        assert latent(model, charted([*earlier, *later]), times, doses) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("records", "daily"),
    [
        ({"TIME": [0], "AMT": [100]}, 100),
        ({"TIME": [0], "AMT": [100], "II": [8], "SS": [1]}, 300),
        ({"TIME": [0, 12], "AMT": [30, 20], "II": 24, "ADDL": 1}, 50),
        ({"TIME": [0, 12], "AMT": [30, 20]}, 50),
        ({"TIME": [0, 12.3, 23.8, 36.1, 48.2], "AMT": 100}, 200),
        ({"TIME": [0, 12, 24, 36, 60, 72], "AMT": 100}, 200),
        ({"TIME": [0, 12, 24, 48, 60, 72], "AMT": [100, 100, 100.0001, 100, 100, 100]}, 200),
        ({"TIME": [0], "AMT": [1000], "RATE": [10]}, 240),
    ],
)
def test_the_daily_dose_of_recorded_doses(records, daily):
    times = [5, 30, 55, 80]
    expected = latent(by_daily_dose("X"), records | {"X": daily}, times)
    assert latent(by_daily_dose("daily_dose"), records, times) == pytest.approx(expected)


@pytest.mark.slow
def test_a_fit_and_its_advice_read_the_daily_dose(tmp_path):
    tables = {"random": {"names": ["eta"], "omega": [0.1]}}
    records = {
        "TIME": [0, 72, 72],
        "AMT": [100, 0, 150],
        "II": [24, 0, 12],
        "ADDL": [2, 0, 3],
        "DV": [None, 1.5, None],
    }
    parameters = {"CL": "2 * (X / 100)**-0.3 * exp(eta)", "V": "40 + X / 10"}
    written = model_of({"X": {}}, tables=tables, **parameters)
    model = model_of(
        {}, tables=tables, **{name: x.replace("X", "daily_dose") for name, x in parameters.items()}
    )
    pk.save(pk.fit(model, records, seed=1), tmp_path / "fit.pkpred")
    grid = {"amounts": [50, 100, 200], "intervals": [12, 24], "seed": 1}
    advice = pk.recommend(pk.load(tmp_path / "fit.pkpred"), "trough in 2-5", **grid)
    posterior = pk.fit(written, records | {"X": [100, 100, 300]}, seed=1)
    for regimen, chance in zip(advice.regimens, advice.table["p_within"], strict=True):
        stated = {"X": 24 * regimen.amount / regimen.every}
        expected = pk.compare(posterior, regimen, "trough in 2-5", covariates=stated, seed=1)
        assert chance == pytest.approx(expected.probability.value, abs=1e-9)


def test_a_model_of_the_daily_dose_takes_an_infusion_and_a_patient_with_no_doses():
    model = model_of({}, CL="2 * (daily_dose / 240)**-0.5", V=50)
    posterior = pk.fit(model, {"TIME": [0], "EVID": [2]})
    plans = [Regimen.continuous(rate, start=5) for rate in (10, 40)]
    assert list(pk.compare(posterior, plans, "average > 1").table["mean"]) == pytest.approx([5, 40])
