"""Trials like real ones. The truth is one compartment of 10 L, whose levels are worked out here by hand."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects

import pkpred as pk

EXACT = {"additive": 1e-9}


def renal(carry="forward", **parameters):
    tables = {"covariates": {"GFR": {}}, "covariate_carry": carry}
    return one_compartment(error=EXACT, tables=tables, **{"CL": "GFR / 100", **parameters})


def study(rule="fixed", **changes):
    return {
        "patients": 3,
        "model": one_compartment(error={"additive": 1}),
        "true_model": one_compartment(error=EXACT),
        "target": "AUC24 in 160-240",
        "start": {"amount": 100, "every": 12},
        "arms": {"a": {"rule": rule}},
        **changes,
    }


def rows(spec, kind="level", **options):
    results = pk.run_study(spec, threads=1, **options)
    assert results.failures().empty
    return results.table().query("kind == @kind")


def level(doses, time, lost=lambda t: t / 10):
    """``lost`` is the integral of the rate of elimination."""
    return sum(x / 10 * np.exp(lost(t) - lost(time)) for t, x in doses.items() if t < time)


def test_samples_and_reviews_follow_each_patients_own_doses():
    intervals = {1: 6, 2: 8, 3: 24}
    spec = study(
        lambda patient: {"every": intervals[patient["id"]]},
        reviews=[{"dose": 3}, {"dose": 5}],
        samples=[
            1,
            {"dose": 2, "offset": 13},
            {"dose": 4, "offset": -0.5},
            {"dose": 5},
            {"dose": 6, "offset": 1},
        ],
    )
    targets = rows(spec, "target")
    for id, own in rows(spec).groupby("ID"):
        every = intervals[id]
        doses = dict.fromkeys([0, 12, *(24 + every * np.arange(5))], 100)
        assert list(own["time"]) == [1, 25, 23.5 + every, 24 + 2 * every, 25 + 3 * every]
        assert list(own["period"]) == [1, 2, 2, 2, 3]
        assert list(own["observed"]) == pytest.approx([level(doses, time) for time in own["time"]])
        assert list(targets.query("ID == @id")["time"]) == [0, 24, 24 + 2 * every]


def test_built_in_rules_on_tied_reviews_are_calibrated_paired_and_independent_of_batches():
    varying = one_compartment(error={"log": 0.2}, tables=random_effects(eta=0.3), CL="exp(eta)")
    spec = study(
        model=varying,
        true_model=varying,
        patients=40,
        amounts=[50, 100],
        intervals=[6, 12, 24],
        reviews=[{"dose": 3}, {"dose": 6}],
        samples=[{"dose": n, "offset": -0.5} for n in (3, 6)],
        arms={rule: {"rule": rule} for rule in ("fixed", "mode", "probability")},
    )
    results = pk.run_study(spec)
    table = results.table()
    assert table.query("kind == 'target' and period == 3")["time"].nunique() >= 3
    assert table.query("arm == 'probability'")["pit"].between(0.05, 0.95).mean() == pytest.approx(
        0.9, abs=0.08
    )
    assert set(results.differences().query("score == 'attainment'")["scored"]) == {40}
    assert pk.run_study(spec, patients=6, batch_size=1).table().equals(table[table["ID"] <= 6])


def test_a_rule_gives_a_regimen_orders_a_sample_and_sets_its_next_review():
    seen = []

    def rule(patient):
        seen.append(patient)
        if patient["time"] == 12:
            regimen = pk.Regimen(60, start=16, every=8, rate=1e8)
            return {"regimen": regimen, "loading": 200, "samples": [20, {"dose": 4}], "next_review": 40}
        return pk.Regimen(0, start=40) if patient["time"] == 40 else None

    levels = rows(study(rule, patients=1, reviews=[12, 24, 72], samples=[50]))
    assert [(patient["time"], patient["dose"]) for patient in seen] == [(12, 2), (40, 5), (72, 9)]
    assert list(levels["time"]) == [20, 32, 50]
    doses = {0: 100, 16: 200, 24: 60, 32: 60}
    assert list(levels["observed"]) == pytest.approx([level(doses, time) for time in (20, 32, 50)])
    assert seen[1]["level_times"] == [20, 32]
    charted = pk.forecast(pk.fit(one_compartment(error={"additive": 1}), seen[1]["records"]), [40])
    assert charted.latent.mean().value == pytest.approx(level(doses, 40))


def test_a_rule_can_return_what_recommend_gives():
    varying = one_compartment(error={"log": 0.2}, tables=random_effects(eta=0.5), CL="exp(eta)")
    target, amounts = "AUC24 in 160-240 over 0-24 from start, P(peak > 16) <= 0.3", [25, 50, 100, 200]

    def advise(patient):
        posterior = pk.fit(varying, patient["records"], seed=1)
        return pk.recommend(posterior, target, start=24, amounts=amounts, intervals=12, seed=1).regimen

    arms = {"own": {"rule": advise}, "built in": {"rule": "probability"}}
    spec = study(model=varying, true_model=varying, target=target, amounts=amounts, arms=arms, patients=12)
    spec |= {"start": {"amount": 250, "every": 12}, "samples": [23], "reviews": [24]}
    found = rows(spec, "target").query("period == 2").groupby("arm")[["amount", "wait", "observed"]]
    built_in, own = (group.to_numpy() for _, group in found)
    advised = own[:, 0] != 250
    assert own[advised] == pytest.approx(built_in[advised]) and own[:, 1].any()
    loaded = [pk.Regimen(300, start=24), pk.Regimen(50, start=32, every=8)]
    levels = rows({**answering(loaded), "samples": [41]})["observed"]
    assert levels.to_numpy() == pytest.approx(level({0: 100, 12: 100, 24: 300, 32: 50, 40: 50}, 41))


@pytest.mark.parametrize("every", ["dose", "VISIT", 24])
def test_following_and_measuring_a_covariate_disturbs_neither_occasions_nor_adherence(every):
    tables = {"covariates": {"GFR": {}}, "occasion": {"names": ["kappa"], "omega": [0.1], "every": every}}
    model = one_compartment(error={"log": 0.1}, tables=tables, CL="GFR / 100 * exp(kappa)")
    spec = study(
        model=model, true_model=model, reviews=[24, 48], samples=[20, 40, 60], adherence={"missed": 0.1}
    )
    spec |= {"target": "AUC24 > 200 over 0-24 from start", "patients": 2}
    still = pk.run_study(spec | {"population": {"covariates": {"GFR": 100}}}).table()
    followed = {
        "population": {"covariates": {"GFR": "100 + t / 1e12"}},
        "covariate_samples": {"GFR": [24, 30]},
    }
    moving = pk.run_study(spec | followed).table()
    assert moving["observed"].to_numpy() == pytest.approx(still["observed"].to_numpy())
    assert moving["mean"].to_numpy() == pytest.approx(still["mean"].to_numpy(), rel=0.02)


def falling(t):
    """Under GFR 100 until 18 h, and then 50."""
    return min(t, 18) / 10 + max(t - 18, 0) / 20


VISITS = {"ID": [7, 7, 7], "TIME": [100, 110, 118], "GFR": [100, None, 50]}


@pytest.mark.parametrize("carry", ["forward", "backward", "linear"])
@pytest.mark.parametrize(
    "population",
    [
        {"covariates": {"SCR": "1 + (t >= 18)", "GFR": "100 / SCR"}},
        {"table": VISITS, "longitudinal": True},
        {"table": {"ID": [1, 1], "TIME (min)": [0, 1080], "SCR": [1, 2]}, "longitudinal": True}
        | {"covariates": {"GFR": "100 / SCR"}},
    ],
    ids=["expression", "table", "both"],
)
def test_the_truth_changes_and_the_fit_sees_only_what_is_measured(population, carry):
    seen = []
    spec = study(
        "watch",
        patients=2,
        model=renal(),
        true_model=renal(carry),
        population=population,
        reviews=[24, 36],
        samples=[17, 23, 30, 47],
        covariate_samples={"GFR": [12, {"dose": 3, "offset": 6}]},
    )
    run = {"rules": {"watch": seen.append}}
    levels, doses = rows(spec, **run).query("ID == 2"), dict.fromkeys((0, 12, 24, 36), 100)
    assert list(levels["observed"]) == pytest.approx([level(doses, time, falling) for time in levels["time"]])
    assert [patient["covariates"]["GFR"] for patient in seen] == [100, 100, 50, 50]
    believed = [level(doses, time) for time in (17, 23, 30)] + [level(doses, 47, lambda t: falling(t - 12))]
    assert list(levels["mean"]) == pytest.approx(believed)
    assert list(rows(spec, "target", **run)["observed"][:3]) == pytest.approx([200, 400, 400])
    written = json.loads(json.dumps(pk.Study.from_dict(spec).to_dict()))
    assert rows(written, **run).equals(rows(spec, **run))


def test_a_window_follows_the_covariates_and_a_rule_can_have_one_measured():
    seen = []

    def rule(patient):
        seen.append(patient["covariates"]["GFR"])
        return {"covariate_samples": {"gfr": patient["time"] + 7}}

    population = {"covariates": {"GFR": "100 - 50 * (t >= 18)"}, "step": 6}
    target = "latent at end > 1 over 0-23 from start"
    spec = study(rule, patients=1, true_model=renal(), population=population, reviews=[12, 24], target=target)
    doses = dict.fromkeys((0, 12, 24, 36), 100)
    assert list(rows(spec, "target")["observed"]) == pytest.approx(
        [level(doses, t, falling) for t in (23, 35, 47)]
    )
    assert seen == [100, 50]


def test_each_patient_follows_one_subject_of_a_longitudinal_table():
    table = pd.DataFrame({"ID": [1, 1, 2, 3, 3], "TIME": [0, 5, 0, 0, 30], "GFR": [100, 25, 50, 200, 100]})
    population = {"table": table, "longitudinal": True}
    found = rows(study(true_model=renal(), population=population, reviews=[24], patients=30), "target")
    assert set(map(tuple, found["observed"].round(6).to_numpy().reshape(-1, 2))) == {
        (200, 800),
        (400, 400),
        (100, 100),
    }


def test_a_population_table_does_not_travel_with_the_batches():
    sizes = []

    class Weighing(ThreadPoolExecutor):
        def submit(self, task):
            sizes.append(len(pickle.dumps(task)))
            return super().submit(task)

    with Weighing(1) as executor:
        for count in (10, 20_000):
            population = {"table": {"GFR": np.linspace(50, 100, count)}}
            pk.run_study(study(true_model=renal(), population=population), executor=executor)
    assert sizes[1] < sizes[0] + 1000


def answering(answer):
    return study(lambda patient: answer, reviews=[24])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (study(samples=[{"offset": 1}]), "needs the number of a dose"),
        (study(samples=[{"dose": 1, "offset": -1}]), "begins with dose 1"),
        (study(reviews=[24, {"dose": 5}]), "all at times, or all at doses"),
        (study(reviews=[{"dose": 5, "offset": 1}]), "unknown key 'offset'"),
        (study(covariate_samples={"WT": [1]}), "WT is not a covariate that changes"),
        (study(population={"table": {"GFR": [1]}, "longitudinal": True}), "needs the columns ID and TIME"),
        (answering({"samples": 24}), "at 24: the rule's answer: the sample of the level is at 24"),
        (answering({"samples": {"dose": 2, "offset": 20}}), "but the next is dose 3"),
        (answering({"next_review": 30}), "none is due at the review at 30"),
        (answering({"next_review": {"dose": 3}}), "must be later than this review"),
        (answering(pk.Regimen(5, start=0, every=12)), "from this review on"),
        (answering([pk.Regimen(9, start=24), pk.Regimen(5, start=30, every=8)]), "one loading dose"),
        (answering(pk.Regimen(5, start=24)), "must repeat"),
        (answering(pk.Regimen(5, start=24, every=6, compartment="gut")), "answer: .*'gut'"),
    ],
)
def test_bad_courses(spec, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.run_study(spec)


def test_a_covariate_that_stops_being_a_number_fails_that_patient():
    population = {"covariates": {"GFR": "10 * sqrt(100 - 10 * t)"}}
    results = pk.run_study(study(true_model=renal(), population=population, reviews=[24]))
    assert list(results.failures()["failure"].str.contains("at 11: GFR is nan")) == [True] * 3
