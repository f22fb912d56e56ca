import json
import threading

import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects
from scipy import stats

import pkpred as pk

EFFECTS = random_effects(eta_cl=0.16, eta_v=0.04)
VARYING = {"CL": "WT / 70 * exp(eta_cl)", "V": "10 * exp(eta_v)"}
AMOUNTS = [25, 50, 75, 100, 150, 200, 300]
POPULATION = {"covariates": {"WT": {"distribution": "uniform", "min": 50, "max": 100}}}


def model(error=None, tables=None, **parameters):
    tables = {**EFFECTS, "covariates": {"WT": {"possible": [1, 300]}}, **(tables or {})}
    return one_compartment(error=error or {"log": 0.2}, tables=tables, **{**VARYING, **parameters})


MODEL = model()


def study(rule="fixed", **changes):
    return {
        "patients": 12,
        "model": MODEL,
        "population": POPULATION,
        "target": "AUC24 in 160-240",
        "start": {"amount": 100, "every": 12},
        "samples": [2, 24, 30],
        "reviews": [24],
        "amounts": AMOUNTS,
        "arms": {"a": {"rule": rule}},
        **changes,
    }


def rows(spec, kind="target", **options):
    return pk.run_study(spec, **options).table().query("kind == @kind").reset_index(drop=True)


def true_parameters(patients):
    table = pk.virtual_patients(POPULATION, patients, seed=1, model=MODEL)
    return (table["WT"] / 70 * np.exp(table["eta_cl"])).to_numpy(), 10 * np.exp(table["eta_v"]).to_numpy()


def charts(spec):
    """What a rule is told of each patient at the first review."""
    seen = []
    pk.run_study({**spec, "arms": {"a": {"rule": seen.append}}}, threads=1)
    return seen


def test_true_exposure_is_dose_over_clearance():
    table = rows(study("mode", patients=40)).query("period == 2")
    auc = 2 * table["amount"] / true_parameters(40)[0]
    assert table["observed"].to_numpy() == pytest.approx(auc.to_numpy(), rel=1e-9)
    assert list(table["attained"]) == list(auc.between(160, 240))
    assert table["amount"].nunique() > 2


def test_levels_and_windows_follow_the_doses_that_were_chosen():
    spec = study(
        lambda patient: {"amount": 10 * patient["id"], "every": 8},
        true_model=model({"additive": 1e-9}),
        start={"amount": "WT", "every": 12, "loading": 200, "round_to": 25},
        reviews=[24, 48],
        samples=[24, 30, 50],
        target="AUC in 1-2 over 0-8 from start",
    )
    table = pk.run_study(spec).table()
    clearance, volume = true_parameters(12)
    weight, later = table["WT"].to_numpy()[::6], 10.0 * np.arange(1, 13)
    doses = {0: 200, 12: 25 * np.round(weight / 25), **dict.fromkeys((24, 32, 40, 48), later)}

    def latent(time):
        return sum(
            x / volume * np.exp(-clearance / volume * (time - t)) for t, x in doses.items() if t < time
        )

    for time in (24, 30, 50):
        assert table.query("kind == 'level' and time == @time")["observed"].to_numpy() == pytest.approx(
            latent(time)
        )
    auc = (latent(48 + 1e-9) - latent(56)) * volume / clearance
    assert table.query("kind == 'target' and period == 3")["observed"].to_numpy() == pytest.approx(auc)


def test_the_mode_rule_aims_the_modes_curve_at_the_middle():
    spec = study("mode")
    for patient, amount in zip(charts(spec), rows(spec).query("period == 2")["amount"], strict=True):
        eta = pk.find_mode(MODEL, patient["records"])["eta_cl"].item()
        clearance = patient["covariates"]["WT"] / 70 * np.exp(eta)
        assert amount == min(AMOUNTS, key=lambda x: abs(2 * x / clearance - 200))


OCCASIONS = {"CL": "WT / 70 * exp(eta_cl + kappa)"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "right",
    [
        MODEL,
        model({"additive": 1, "limit": 3}),
        *(
            model(tables={"occasion": {"names": ["kappa"], "omega": [0.1], "every": every}}, **OCCASIONS)
            for every in ("dose", "VISIT")
        ),
    ],
    ids=["plain", "limit", "occasion by dose", "occasion by column"],
)
def test_the_right_model_is_calibrated(right):
    spec = study("probability", model=right, patients=150, target="AUC24 in 160-240 over 0-24 from start")
    table = pk.run_study(spec).table()
    assert set(table["failure"]) == {""}
    for _, group in table.groupby(["kind", "time"]):
        assert stats.kstest(group["pit"], "uniform").pvalue > 0.001
    last = table.query("kind == 'target' and period == 2")
    assert last["attained"].mean() == pytest.approx(last["p_target"].mean(), abs=0.12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("error", "correlation"),
    [({"df": 3}, 0), ({"correlation_time": 8}, np.exp(-0.5)), ({"correlation": 0.8, "df": 3}, 0.8)],
)
def test_true_residuals_follow_the_error_model(error, correlation):
    true = one_compartment(error={"additive": 1, **error})
    quick = one_compartment(tables={"covariates": {"WT": {"possible": [1, 2]}}}, CL="WT")  # no fit is made
    levels = rows(study(model=quick, true_model=true, samples=[2, 6], reviews=[], patients=1500), "level")
    first, second = (levels["observed"] - 10 * np.exp(-levels["time"] / 10)).to_numpy().reshape(-1, 2).T
    assert stats.kstest(second, (stats.t(3) if "df" in error else stats.norm).cdf).pvalue > 0.001
    assert np.sin(np.pi / 2 * stats.kendalltau(first, second)[0]) == pytest.approx(correlation, abs=0.07)


def test_a_wrong_model_is_not_and_treats_the_same_patients():
    arms = {"right": {"rule": "fixed"}, "wrong": {"rule": "fixed", "model": model(CL="2 * exp(eta_cl)")}}
    results = pk.run_study(study(arms=arms, patients=60))
    right, wrong = (group.reset_index() for _, group in results.table().groupby("arm"))
    assert right["observed"].equals(wrong["observed"])
    first = results.differences().query("kind == 'target' and period == 1").set_index("score")
    assert first["value"]["attainment"] == 0
    assert first["value"]["crps"] > 3 * first["mcse"]["crps"]


@pytest.mark.slow
def test_missed_doses_change_the_truth_but_not_the_chart():
    arms = {"perfect": {"rule": "fixed"}, "poor": {"rule": "fixed", "adherence": {"missed": 0.3}}}
    spec = study(arms=arms, patients=300, samples=[], reviews=[12], target="AUC > 1 over 0-12 from start")
    table = rows({**spec, "model": one_compartment(CL=50)})
    perfect, poor = (group["observed"].to_numpy() for _, group in table.groupby("arm"))
    assert perfect == pytest.approx(2)
    taken = (poor / 2).round(6).reshape(-1, 2)
    assert set(taken.ravel()) == {0, 1}
    assert taken.mean() == pytest.approx(0.7, abs=0.06)
    assert abs(np.corrcoef(taken.T)[0, 1]) < 0.2
    assert set(table["amount"]) == {100}


def test_a_missed_dose_stays_missed_in_later_periods():
    slow = one_compartment(CL=1e-9, error={"additive": 1e-6})
    spec = study(model=slow, adherence={"missed": 0.5}, target="latent at end > 1 over 0-12 from start")
    table = pk.run_study({**spec, "samples": [12, 13, 24], "reviews": [12, 24], "patients": 40}).table()
    steps = np.diff(table.query("kind == 'target'")["observed"].to_numpy().reshape(-1, 3), prepend=0)
    assert set(steps.round(4).ravel()) == {0, 10}


@pytest.mark.slow
def test_sampling_times_slip():
    exact = one_compartment(error={"additive": 1e-9})
    levels = rows(study(model=exact, samples=[6, 24], time_sd=0.5, patients=400), "level")
    slips = -10 * np.log(levels.query("time == 6")["observed"] / 10) - 6
    assert stats.kstest(slips, stats.norm(0, 0.5).cdf).pvalue > 0.001
    assert levels.query("time == 24")["observed"].min() == pytest.approx(10 * (np.exp(-2.4) + np.exp(-1.2)))


def test_each_patient_has_one_mic():
    spec = study(
        model=one_compartment(), target="AUC24/MIC {1: 3, 2: 1} > 150", samples=[], reviews=[], patients=300
    )
    table = rows(spec)
    assert set(table["observed"].round(6)) == {100, 200}
    assert table["attained"].mean() == pytest.approx(0.75, abs=0.08)
    assert table["p_target"].to_numpy() == pytest.approx(0.75, abs=0.01)


def test_a_dose_with_no_steady_state_is_above_the_range():
    saturable = model(CL=0, VMAX="12 * exp(eta_cl / 4)", KM=5)
    spec = study(
        "probability", model=saturable, patients=2, amounts=[50, 100, 1000], target="average in 3-15"
    )
    table = rows(spec).query("period == 2")
    assert set(table["failure"]) == {""}
    assert table["amount"].max() < 1000


@pytest.mark.parametrize("rule", ["mode", "probability"])
def test_a_review_at_zero_doses_by_the_covariates(rule):
    table = rows(study(rule, start=None, reviews=[0], intervals=12, amounts=range(10, 200, 10)))
    assert (table["amount"] / table["WT"]).to_numpy() == pytest.approx(100 / 70, rel=0.12)


def test_failures_are_recorded_and_the_study_goes_on():
    population = {"covariates": {"WT": {"values": [70, 90, 400]}}}
    picky = model(tables={"covariates": {"WT": {"possible": [1, 80]}}})
    arms = {rule: {"rule": rule, "model": picky} for rule in ("mode", "probability")}
    results = pk.run_study(study(population=population, arms=arms, patients=30))
    table = results.table().query("kind == 'target' and period == 2")
    fine, unfitted, impossible = (group for _, group in table.groupby("WT"))
    assert set(fine["failure"]) == {""}
    assert unfitted["failure"].str.contains("WT is 90").all() and set(unfitted["amount"]) == {100}
    assert unfitted["attained"].notna().all() and unfitted["pit"].isna().all()
    assert impossible["failure"].str.startswith("true model: ").all() and impossible["attained"].isna().all()
    assert set(results.scores()["failed"]) == {30 - len(fine) / 2}
    assert results.table().equals(
        pk.run_study(study(population=population, arms=arms, patients=30), batch_size=1).table()
    )


def test_results_do_not_depend_on_batches_threads_or_the_number_of_patients():
    arms = {rule: {"rule": rule} for rule in ("fixed", "mode", "probability")}
    spec = study(
        arms=arms,
        adherence={"missed": 0.1, "delay": [0, 2], "size_sd": 0.1},
        time_sd=0.2,
        intervals=[8, 12],
        target="AUC24 in 160-240 over 0-24 from start",
    )
    serial = pk.run_study(spec, threads=1, patients=20).table()
    pd.testing.assert_frame_equal(
        pk.run_study(spec, threads=2, batch_size=3, patients=20).table(), serial, check_exact=True
    )
    assert pk.run_study(spec, patients=5).table().equals(serial[serial["ID"] <= 5])
    assert not pk.run_study(spec, patients=5, seed=2).table()["WT"].isin(serial["WT"]).any()


def test_a_named_rule_gets_plain_data_on_the_calling_thread():
    calls = []

    def halve(patient):
        calls.append((threading.current_thread(), json.loads(json.dumps(patient))))
        return patient["amount"] / 2

    table = pk.run_study(
        study("halve", reviews=[24, 48]), rules={"halve": halve}, threads=1, batch_size=5
    ).table()
    assert list(table.query("ID == 1 and kind == 'target'")["amount"]) == [100, 50, 25]
    assert {thread for thread, _ in calls} == {threading.current_thread()}
    assert len(calls) == 24
    first = calls[0][1]
    assert (first["time"], first["level_times"]) == (24, [2, 24])
    assert first["levels"] == list(table.query("ID == 1 and kind == 'level'")["observed"][:2])


def test_exposure_of_an_output_that_is_not_linear_in_the_amounts():
    squared = one_compartment(tables={"concentration": "C**2"})
    table = rows(study(model=squared, target="AUC > 1 over 0-12", samples=[], reviews=[], patients=1))
    assert table["observed"][0] == pytest.approx(500 * (1 - np.exp(-2.4)), rel=1e-5)


def test_holding_doses():
    table = rows(study(lambda patient: 0, reviews=[24, 48])).query("period > 1")
    assert table["observed"].max() == 0
    assert set(table["side"]) == {-1}


def test_a_study_file_finds_its_model_and_table_and_round_trips(tmp_path):
    (tmp_path / "m.toml").write_text(
        "[structure]\ncompartments = 1\n[covariates]\nWT = {}\n[parameters]\nCL = 'WT / 70'\nV = 10\n"
    )
    (tmp_path / "people.csv").write_text("WT\n35\n140\n")
    (tmp_path / "s.toml").write_text(
        "patients = 20\nmodel = 'm.toml'\ntarget = 'AUC24 > 200'\nstart = {amount = 100, every = 12}\n"
        "population.table = 'people.csv'\narms.usual.rule = 'fixed'\n"
    )
    loaded = pk.load_study(tmp_path / "s.toml")
    table = pk.run_study(tmp_path / "s.toml").table()
    assert set(table["observed"].round(6)) == {100, 400}
    assert table.equals(pk.run_study(json.loads(json.dumps(loaded.to_dict()))).table())
    assert "usual: rule fixed" in repr(loaded)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (study(format=2), "has format 2"),
        (study(sample=[1]), "did you mean 'samples'"),
        (study(arms={}), "needs an arm"),
        (study(patients=0), "patients is 0"),
        (study(patients=1e12), "past the limit"),
        (study("probabilty"), "did you mean 'probability'"),
        (study(population={}), "needs WT"),
        (study(start=None), "needs a first regimen"),
        (study(start={"amount": "2 * HT", "every": 12}), "'HT' is not a covariate"),
        (study("mode", amounts=None), "needs amounts"),
        (study("mode", reviews=None), "needs reviews"),
        (study(reviews=[30]), "none is due at the review at 30"),
        (study(samples=[-1]), "samples has -1"),
        (study(adherence={"missed": 0.1}), "no steady state"),
        (study(target="measured at end in 1-2"), "write latent"),
        (study(compartment="gut"), "CMT is 'gut'"),
        (study(true_model=model(tables={"units": {"time": "d"}})), "true_model in d"),
        (study(lambda patient: -5), "subject 1, at 24: the rule's answer: amount is -5"),
        (study(lambda patient: {"dose": 5}), "unknown key 'dose'"),
    ],
)
def test_bad_studies(spec, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.run_study(spec)


def test_a_steady_state_target_is_refused_for_a_model_that_reads_the_time(tmp_path):
    with pytest.raises(pk.PkpredError, match="changes with the time t"):
        pk.run_study(study(true_model=model(CL="exp(eta_cl) * (1 + t / 100)")), tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("rule", ["mode", "probability"])
def test_a_rule_cannot_aim_at_a_window_that_is_over(rule):
    with pytest.raises(pk.PkpredError, match="none can change it"):
        pk.run_study(study(rule, target="AUC24 in 160-240 over 0-24"))


def test_running_a_study_leaves_it_as_it_was():
    checked = pk.Study.from_dict(study("mode", patients=2))
    before = json.dumps(checked.to_dict())
    pk.run_study(checked)
    assert json.dumps(checked.to_dict()) == before
