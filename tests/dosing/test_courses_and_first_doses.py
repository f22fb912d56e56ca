"""Whole courses, times below and within, the longest interval and first doses, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import pkpred as pk
from pkpred.cli import main

SD = 0.3
MODEL = {
    "structure": {"compartments": 1},
    "covariates": {"WT": {"unit": "kg"}},
    "random": {"names": ["eta"], "omega": [SD**2]},
    "parameters": {"CL": "2 * WT / 70 * exp(eta)", "V": "50 * WT / 70"},
    "error": {"proportional": 0.1},
}
CLEARANCES = 2 * np.exp(SD * norm.ppf((np.arange(20_000) + 0.5) / 20_000))
RATES = CLEARANCES / 50
NEW = {"WT": 70}


def prior(records=NEW, **tables):
    return pk.fit(MODEL | tables, records, seed=1)


def share(marked):
    return pytest.approx(np.mean(marked), abs=0.003)


def test_a_course_runs_from_the_first_dose_until_the_last_is_gone():
    posterior = prior({"TIME": [5, 29], "AMT": [100, 100], "WT": 70})
    advice = pk.recommend(
        posterior, "AUC in 250-350 over the course", amounts=[100, 200], intervals=24, count=2, seed=1
    )
    areas = np.array([[400], [600]]) / CLEARANCES
    assert_allclose(advice.table["mean"], areas.mean(axis=1), 1e-3)
    assert float(advice.probability) == share((areas[1] > 250) & (areas[1] < 350))
    assert advice.table["trough"].isna().all()
    assert "over the course" in advice.conditions["exposures"]


@pytest.mark.parametrize("extra", [{"CL": "0.02 * exp(eta)"}, {"LAG_central": 500}])
def test_a_course_waits_for_a_slow_drug(extra):
    posterior = prior(parameters=MODEL["parameters"] | extra)
    table = pk.compare(posterior, pk.Regimen(100, start=0), "AUC > 1 over the course", seed=1).table
    assert_allclose(table["mean"], np.mean(100 / CLEARANCES) * (100 if "CL" in extra else 1), 1e-3)


def test_a_population_attains_a_course():
    simulation = pk.simulate(
        MODEL, {"WT": 70}, pk.Regimen(100, start=0, every=12, count=4), patients=300, seed=1
    )
    areas = 400 / (2 * np.exp(simulation.patients()["eta"]))
    assert simulation.attainment("AUC > 200 over the course").table["probability"].item() == np.mean(
        areas > 200
    )


@pytest.mark.parametrize(
    ("given", "interval", "left"),
    [([0], 24, 3), ([0, 24.4], 24, 2), ([0, 23.5], 12, 5), ([0, 24, 48, 72], 24, None)],
)
def test_a_models_course_counts_the_doses_that_are_left(given, interval, left):
    search = {"amounts": [100], "intervals": [interval], "course": 96}
    posterior = prior({"TIME": given, "AMT": 100, "WT": 70}, search=search)
    advice = pk.recommend(posterior, "AUC in 150-400 over the course", seed=1)
    assert advice.regimens[0].amount == 0
    assert advice.regimens[-1].count == left


def test_a_course_that_is_already_too_much_stops():
    search = {"amounts": [100, 200], "intervals": [24], "course": 96}
    posterior = prior({"TIME": [0, 24], "AMT": 2000, "WT": 70}, search=search)
    assert pk.recommend(posterior, "AUC in 150-400 over the course", seed=1).regimen.amount == 0


@pytest.mark.parametrize(
    ("target", "options", "tables", "cause"),
    [
        ("AUC > 1 over the course", {}, {}, "the doses never end"),
        ("trough > 1 over the course", {"count": 2}, {}, "a whole AUC and a peak"),
        ("AUC > 1 over the course, P(trough > 9) <= 0.1", {"count": 2}, {}, "a window of its own"),
        ("AUC > 1 over the course", {"count": 2}, {"concentration": "C + 1"}, "as with a baseline"),
        ("trough > 1, longest interval, shortest interval", {}, {}, "not both"),
        ("time within 3-2 > 50%", {}, {}, "below upper"),
        ("time within 2 > 50%", {}, {}, "upper"),
        ("time below 2-3 > 50%", {}, {}, "is for time_within"),
    ],
)
def test_what_has_no_meaning_is_refused(target, options, tables, cause):
    with pytest.raises(pk.PkpredError, match=cause):
        pk.recommend(prior(**tables), target, amounts=100, intervals=24, **options)


def shares_above(level, amount, every):
    peaks = amount / 50 / (1 - np.exp(-RATES * every))
    return (np.log(peaks / level) / RATES).clip(0, every) / every


def test_times_below_and_within():
    regimen = pk.Regimen(200, start=0, every=24)
    below = 1 - shares_above(3, 200, 24)
    within = shares_above(3, 200, 24) - shares_above(5, 200, 24)
    for target, values, met in (
        ("time below 3 < 20%", below, below < 0.2),
        ("time within 3-5 > 40%", within, within > 0.4),
    ):
        comparison = pk.compare(prior(), regimen, target, seed=1)
        assert comparison.table["mean"].item() == share(values)
        assert float(comparison.probability) == share(met)


def test_too_long_below_is_too_little_drug():
    low = pk.recommend(prior(), "time below 30 < 20%", amounts=[100, 200], intervals=12, seed=1)
    assert low.regimen.amount == 200 and not low.wait
    codes = {finding.code for finding in low.findings}
    assert "edge_of_search" in codes and not codes & {"too_high", "no_lower_limit"}
    assert "Risk of too much" not in low.statement


def test_the_longest_interval_is_the_longest_that_will_do():
    amounts, intervals = [100, 200, 400], [12, 24, 48, 96]

    def troughs(amount, every):
        return amount / 50 / np.expm1(RATES * every)

    advice = pk.recommend(
        prior(), "trough > 1.5, longest interval", amounts=amounts, intervals=intervals, seed=1
    )
    enough = [
        (every, -amount)
        for every in intervals
        for amount in amounts
        if np.mean(troughs(amount, every) > 1.5) >= 0.9
    ]
    assert (advice.regimen.every, -advice.regimen.amount) == max(enough)
    advice = pk.recommend(
        prior(), "trough in 1-4, longest interval", amounts=amounts, intervals=intervals, seed=1
    )
    likely = [
        every
        for every in intervals
        for amount in amounts
        if np.mean(np.abs(troughs(amount, every) - 2.5) < 1.5) >= 0.5
    ]
    assert advice.regimen.every == max(likely) < 96


SEARCH = {"amounts": [100, 150, 200], "intervals": [12], "loading": [200, 300, 400, 600]}


def first_days(load, amount):
    """Return the areas over 24 h of a dose at 0 and another at 12 h."""
    return (load * -np.expm1(-24 * RATES) + amount * -np.expm1(-12 * RATES)) / CLEARANCES


def test_a_first_dose_has_the_least_loading_dose_that_serves_the_aim_on_the_first_day():
    advice = pk.recommend(prior(search=SEARCH), "AUC24 in 120-180", seed=1)
    chances = {load: np.mean(np.abs(first_days(load, 150) - 150) < 30) for load in (150, *SEARCH["loading"])}
    load = min(load for load, chance in chances.items() if chance >= 0.9 * max(chances.values()))
    assert advice.regimen == [pk.Regimen(load, start=0), pk.Regimen(150, start=12, every=12)]
    assert float(advice.probability) == share(np.abs(300 / CLEARANCES - 150) < 30)
    assert f"over 0 to 24 h from start) = {chances[load]:.2f}" in advice.statement
    assert f"without, it is {chances[150]:.2f}" in advice.statement
    assert pk.recommend(prior(search=SEARCH), "AUC24 in 120-180", loading=0, seed=1).regimen.amount == 150


def test_a_loading_dose_keeps_to_the_limits():
    for limit in ({"max_dose": 250}, {"max_exposure": "P(peak > 5.5) <= 0.8"}):
        advice = pk.recommend(prior(search=SEARCH | limit), "AUC24 in 80-120", seed=1)
        assert advice.regimen[0].amount == 200


def test_only_a_patient_with_no_doses_is_loaded():
    records = pd.DataFrame({"ID": [1, 2], "TIME": 0, "AMT": [0, 150], "WT": 70})
    table = pk.recommend_many(MODEL | {"search": SEARCH}, records, "AUC24 in 120-180", seed=1)
    assert table["loading"].notna().tolist() == [True, False]
    with pytest.raises(pk.PkpredError, match="after earlier doses, a loading dose makes no difference"):
        pk.recommend(prior(records[1:], search=SEARCH), "AUC24 in 120-180", loading=300)


def test_a_nomogram_from_a_file_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bands = pd.DataFrame(
        {"Age": 60, "Weight (kg)": [50, 100], "SCR": 1, "Sex": "M", "DIAL": 0, "Band": ["low", "high"]}
    )
    bands.to_csv("bands.csv", sep=";", index=False)
    command = "recommend bands.csv -m vancomycin/goti2018 --target auc --seed 1 -o out.csv"
    assert main(command.split()) == 0
    expected = pk.recommend_many("vancomycin/goti2018", bands, "auc", seed=1)
    assert pd.read_csv("out.csv")["regimen"].tolist() == expected["regimen"].tolist()
    assert expected["amount"].is_monotonic_increasing
    assert expected.iloc[:, 2].tolist() == [50, 100]


@pytest.mark.parametrize(
    "records",
    [
        {"WT": 70, "Dosis": 100},
        {"WT": 70, "Gabe": "100 mg"},
        {"WT": 70, "AMT": 100},
        {"WT": 70, "DV": 3},
        {"WT": [70, 71], "ID": [1, 1]},
        {"Name": "none"},
    ],
)
def test_a_table_that_may_hold_doses_or_levels_is_no_new_patient(records):
    with pytest.raises(pk.RecordsError, match="no TIME column"):
        prior(records)


def test_a_new_patient_is_stored(tmp_path):
    posterior = prior(search=SEARCH)
    pk.save(posterior, tmp_path / "new.npz")
    again = pk.load(tmp_path / "new.npz")
    target = "AUC24 in 120-180 over 0-1 day from start"
    assert (
        pk.recommend(again, target, start="1 h", seed=1).statement
        == pk.recommend(posterior, target, start=1, seed=1).statement
    )


@pytest.mark.parametrize("now", [24, 48])
def test_one_long_infusion_is_not_repeated_before_its_interval(now):
    records = {"TIME": [0, now], "AMT": [1000, 0], "DUR": [24, 0], "WT": 70}
    advice = pk.recommend(prior(records), "peak > 5", amounts=1000, intervals="2 weeks", durations=24, seed=1)
    assert advice.regimen.start == 336


def test_sessions_must_be_stated_and_doses_keep_to_them():
    covariates = MODEL["covariates"] | {"HD": {"values": [0, 1], "sessions": True}}
    parameters = MODEL["parameters"] | {"CL": "0.5 * exp(eta) + 5 * HD"}
    posterior = prior(
        {"TIME": [4], "AMT": 100, "WT": 70, "HD": 0}, covariates=covariates, parameters=parameters
    )
    search = {"target": "AUC24 in 30-60", "amounts": [100], "intervals": [[48, 48, 72]], "seed": 1}
    with pytest.raises(pk.RecordsError, match="HD comes in sessions"):
        pk.recommend(posterior, **search)
    for start, every in ((48, (48, 72, 48)), (48, (72, 48, 48)), (72, (48, 48, 72))):
        sessions = {"HD": {"start": start, "every": every, "duration": 4}}
        regimen = pk.recommend(posterior, **search, covariates=sessions).regimen
        assert (regimen.start, regimen.every) == (start + 4, every)


COURSE = {"amounts": [100, 200], "intervals": [24], "durations": [3], "course": 96}


def test_the_present_regimen_of_a_dated_course_ends_with_it(tmp_path):
    records = {"TIME": ["2026-03-02 06:00", "2026-03-03 06:00"], "AMT": 150, "DUR": 3, "WT": 70}
    advice = pk.recommend(prior(records, search=COURSE), "AUC in 250-350 over the course", seed=1)
    assert advice.present_regimen.count == 2
    assert advice.present["p_within"].item() == share(np.abs(600 / CLEARANCES - 300) < 50)
    assert "2026-03-02 06:00 until the last dose is eliminated" in repr(advice)
    pk.write_report(tmp_path / "course.html", advice)


def test_a_test_dose_does_not_use_up_the_course():
    posterior = prior({"TIME": [0], "AMT": 20, "WT": 70}, search=COURSE)
    with pytest.raises(pk.PkpredError, match="the doses pause"):
        pk.recommend(posterior, "AUC in 250-350 over the course", start=72)
    assert pk.recommend(posterior, "AUC in 250-350 over the course", start=72, count=4).regimen.count == 4


@pytest.mark.parametrize("records", [NEW, {"TIME": [0, 0.5], "AMT": [10, 90], "DUR": [0.5, 23.5], "WT": 70}])
def test_amounts_take_the_models_infusion_where_no_dose_shows_another(records):
    advice = pk.recommend(prior(records, search=COURSE), "AUC24 in 30-70", amounts=["1.5 mg/kg"], seed=1)
    assert advice.regimen.duration == 3


def test_the_statement_questions_a_unit_a_patient_and_a_session():
    search = {"amounts": [100, 200], "intervals": 48, "seed": 1}
    assert "check the target's unit" in pk.recommend(prior(), "trough in 500-900", **search).statement
    assert "unit" not in pk.recommend(prior(), "trough in 5-9", **search).statement
    studied = prior(covariates={"WT": {"unit": "kg", "studied": [80, 120]}})
    assert pk.recommend(studied, "trough > 1", **search).statement.startswith(
        "The model may not suit this patient: WT"
    )
    parameters = MODEL["parameters"] | {"CL": "0.5 * exp(eta) + 5 * HD"}
    dialysed = prior(NEW | {"HD": 0}, covariates=MODEL["covariates"] | {"HD": {}}, parameters=parameters)
    sessions = {"HD": {"start": 0, "every": 48, "duration": 4}}
    for start, is_said in ((0, True), (4, False)):
        statement = pk.recommend(dialysed, "trough > 1", **search, start=start, covariates=sessions).statement
        assert ("for doses after it, start at 4 h" in statement) == is_said


@pytest.mark.parametrize("signs", [(1, -1), (-1, 1)])
def test_each_new_patient_of_a_batch_keeps_the_limits_of_its_own_first_day(signs):
    """A limit on the peak binds a loading dose only for the patient whose output rises with the dose."""
    model = {
        "structure": {"compartments": 1},
        "covariates": {"SIGN": {}},
        "random": {"names": ["a", "b"], "omega": [0.04, 0.04]},
        "parameters": {"CL": "exp(a)", "V": "50 * exp(b)"},
        "concentration": "40 * (SIGN < 0) + SIGN * C",
        "error": {"additive": 1},
    }
    target = "average in 15-25, P(peak > 30) <= 0.1"
    options = {"amounts": [120, 240, 360], "intervals": [12], "loading": [500, 1000, 1500], "seed": 1}
    together = pk.recommend_many(model, {"ID": [1, 2], "SIGN": signs}, target, **options)
    for id, sign, statement in zip([1, 2], signs, together["statement"], strict=True):
        alone = pk.recommend(pk.fit(model, {"ID": id, "SIGN": sign}, seed=1), target, **options)
        assert statement == alone.statement
        assert alone.regimen[0].amount == 1000
