"""Effects that wander, and the finding that a patient has changed."""

import numpy as np
import pandas as pd
import pytest
from cases import one_compartment, random_effects

import pkpred as pk

GOTI = pk.load_model("vancomycin/goti2018")
ADULT = {"AGE": 60, "WT": 80, "SCR": 1.0, "FEMALE": 0, "DIAL": 0}
BOLUS = {"TIME": [0], "AMT": [100]}


def wandering(**drift):
    """Nothing is eliminated, so the log of a level is linear in the effects."""
    tables = random_effects(eta=0.04) | {"drift": {"names": ["walk"], "size": 0.1, **drift}}
    return one_compartment(CL=1e-12, V="10 * exp(-eta - walk)", error={"log": 0.1}, tables=tables)


@pytest.mark.parametrize("reverts_in", [None, 72])
def test_the_posterior_and_forecast_are_those_of_a_gaussian_process(reverts_in):
    days, seen = np.array([0, 1, 3, 4, 7, 8, 12, 30]), np.array([0.1, 0.3, 0.2, 0.5, 0.6])
    earlier, gaps = np.minimum.outer(days, days), np.abs(np.subtract.outer(days, days))
    walk = 1.5 * -np.expm1(-2 * earlier / 3) * np.exp(-gaps / 3) if reverts_in else earlier
    cov = 0.04 + 0.01 * walk
    gain = np.linalg.solve(cov[:5, :5] + 0.01 * np.eye(5), cov[:5, 5:]).T
    mean, variance = gain @ seen, np.diag(cov[5:, 5:] - gain @ cov[:5, 5:])

    records = {"TIME": [0, *(24 * days[:5] + 12)], "AMT": [100] + [0] * 5, "DV": [None, *(10 * np.exp(seen))]}
    found = pk.forecast(pk.fit(wandering(reverts_in=reverts_in), records, seed=1), 24 * days[5:] + 12, seed=1)
    values, weights = found.latent.weighted_draws()
    logs = np.log(values / 10)
    assert weights @ logs == pytest.approx(mean, abs=0.03)
    assert weights @ (logs - mean) ** 2 == pytest.approx(variance, rel=0.1)


def test_the_variance_split_has_a_part_for_drift():
    table = pk.forecast(pk.fit(wandering(), BOLUS, seed=1), [12, 108], seed=1).diagnostics().table
    assert list(table["var_drift"]) == pytest.approx([0, 100 * np.exp(0.12) * np.expm1(0.04)], rel=0.15)


def test_drift_goes_by_the_day_beside_occasions_that_go_by_the_dose():
    tables = {
        "occasion": {"names": ["kappa"], "omega": [1], "every": "dose"},
        "drift": {"names": ["walk"], "size": 1},
    }
    model = one_compartment(CL=1e-12, V="exp(-kappa - walk)", tables=tables)
    records = {"TIME": [100, 108, 116, 120, 125, 170, 200], "AMT": [1, 1, 1, 0, 0, 0, 0]}
    values = {"kappa[3]": 0.5, "walk[2]": 0.1, "walk[3]": 0.3}
    assert list(np.log(pk.predict(model, records, values)["latent"][3:] / 3)) == pytest.approx(
        [0.5, 0.6, 0.8, 0.8]
    )


def troughs(levels, days):
    doses = pd.DataFrame({"TIME": 12.0 * np.arange(2 * max(days)), "AMT": 1000, "DUR": 1})
    return pd.concat([doses, pd.DataFrame({"TIME": 24 * np.array(days) - 0.5, "DV": levels})]).assign(**ADULT)


DAYS = [2, 5, 8, 11, 14, 17, 21, 23, 25, 27]
STEADY = [11, 13, 12.5, 14.5, 12, 13.5, 12]


def codes(result):
    return [finding.code for finding in result.findings]


def test_a_steady_state_uses_the_present_value():
    posterior = pk.fit(GOTI, troughs([*STEADY, 24, 27, 28], DAYS), seed=1, drift=0.12)
    clearances, weights = posterior.weighted_draws(parameters=True)
    found = pk.compare(posterior, pk.Regimen(500, start=900, every=12, duration=1), "AUC24 > 1", seed=1)
    assert found.table["mean"][0] == pytest.approx(
        weights @ (1000 / clearances["CL"]), rel=2e-3
    )  # he is older


def test_a_change_is_found_and_advice_allows_for_it():
    records = troughs([*STEADY, 24, 27, 28], DAYS)
    posterior, drifting = pk.fit(GOTI, records, seed=1), pk.fit(GOTI, records, seed=1, drift="auto")
    assert "changed" in codes(posterior) and "changed" not in codes(drifting)
    assert drifting.summary()["weight"].iloc[0] < 0.2
    fixed, allowing = (pk.recommend(each, "auc", intervals=12, seed=1) for each in (posterior, drifting))
    assert allowing.regimen.amount < fixed.regimen.amount
    assert fixed.statement.startswith("Check the patient first")
    assert (
        f"Allowing for drift, the advice would be {allowing.table['regimen'][allowing.best]}"
        in fixed.statement
    )
    assert "changed" in pk.forecast_many(GOTI, records, 660, seed=1)["findings"][0]


@pytest.mark.parametrize("patient", [{"WT": 60, "AGE": 70, "FEMALE": 1}, {"WT": 90, "AGE": 45, "SCR": 0.8}])
@pytest.mark.parametrize("earlier", [sorted(STEADY), sorted(STEADY, reverse=True)])
def test_the_change_is_found_whatever_the_patient_and_the_order_of_the_earlier_levels(patient, earlier):
    assert "changed" in codes(pk.fit(GOTI, troughs([*earlier, 24, 27, 28], DAYS).assign(**patient), seed=1))


@pytest.mark.parametrize("last", [[22, 28, 33], [24, 27, 28], [14, 30, 35]])
def test_a_rise_is_found_whether_gradual_or_sudden(last):
    records = troughs([12, 13, 12, 14, 13, 15, *last], [2, 5, 9, 13, 17, 21, 25, 28, 30])
    assert "changed" in codes(pk.fit(GOTI, records, seed=1))


def test_a_change_beyond_a_small_drift_asks_for_a_larger_one():
    posterior = pk.fit(GOTI, troughs([*STEADY, 34, 37, 38], DAYS), seed=1, drift=0.005)
    assert posterior.findings[0].message.endswith("give the drift a larger size")
    assert "Allowing" not in pk.recommend(posterior, "auc", intervals=12, seed=1).statement


@pytest.mark.parametrize("last", [[13, 11, 14], [13, 11, 140], [13, 45, 14]])
def test_one_wild_level_is_no_change(last):
    assert "changed" not in codes(pk.fit(GOTI, troughs([*STEADY, *last], DAYS), seed=1))


def test_many_subjects_drift_as_one_does():
    records = pd.concat([troughs([12, 20 + i], [2, 4]).assign(ID=i) for i in (1, 2)])
    table = pk.forecast_many(GOTI, records, 120, seed=1, drift="auto").query("ID == 2")
    averaged = pk.fit(GOTI, records[records["ID"] == 2], seed=1, drift="auto")
    evidence = np.average(np.exp(averaged.summary()["log_evidence"]), weights=[3, 1, 1, 1])
    assert table["log_evidence"].iloc[0] == pytest.approx(np.log(evidence))
    alone = pk.forecast(averaged, 120, seed=1)
    assert list(table["q95"]) == pytest.approx(list(alone.summary()["q95"]), rel=1e-12)
    assert len(pk.evaluate(GOTI, records, seed=1, drift=0.1).table().dropna(subset="crps")) == 4


def test_a_trial_whose_patients_drift_is_calibrated_only_if_the_fit_allows_for_it():
    fixed = one_compartment(CL="exp(eta)", error={"proportional": 0.05}, tables=random_effects(eta=0.1))
    true = fixed.to_dict() | {"drift": {"names": ["walk"], "size": 0.15}}
    true["parameters"]["CL"] = "exp(eta + walk)"
    study = {
        "patients": 60,
        "model": fixed,
        "true_model": true,
        "rule": "fixed",
        "target": "AUC24 in 160-240",
        "start": {"amount": 100, "every": 12},
        "samples": [23.5, 47.5, 143.5],
        "reviews": [48],
        "arms": {"fixed": {}, "drifting": {"drift": 0.15}},
    }
    rows = pk.run_study(study).table().query("period == 2 and kind == 'level'")
    covered = rows["pit"].between(0.05, 0.95).groupby(rows["arm"]).mean()
    assert covered["fixed"] < 0.6 and covered["drifting"] > 0.8


def test_the_plot_follows_the_parameter():
    curve = pk.report.data.drift_data(pk.fit(GOTI, troughs([*STEADY, 24, 27, 28], DAYS), seed=1, drift=0.12))[
        "curve"
    ]
    early, late = (curve.iloc[(curve["time"] - time).abs().argmin()] for time in (300, 640))
    assert late["upper"] < early["median"]
    assert np.log(curve["upper"] / curve["lower"]).iloc[-1] > np.log(late["upper"] / late["lower"])


def test_a_stored_posterior_keeps_its_drift(tmp_path):
    posterior = pk.fit(GOTI, troughs([12, 20], [2, 4]), seed=1, drift="auto")
    pk.save(posterior, tmp_path / "p.npz")
    assert (
        pk.forecast(pk.load(tmp_path / "p.npz"), 200, seed=1)
        .summary()
        .equals(pk.forecast(posterior, 200, seed=1).summary())
    )


@pytest.mark.parametrize(("drift", "message"), [("yes", 'or "auto"'), (-1, "drift is -1"), (0.1, "its own")])
def test_mistakes(drift, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.fit(wandering(), BOLUS, drift=drift)


def test_advice_leads_with_a_last_level_that_the_fit_discounts():
    usual = pk.recommend(pk.fit(GOTI, troughs([*STEADY, 13, 13, 16], DAYS), seed=1), "auc", seed=1)
    high = pk.recommend(pk.fit(GOTI, troughs([*STEADY, 13, 13, 29], DAYS), seed=1), "auc", seed=1)
    assert "high_last_level" not in codes(usual) and high.findings[0].code == "high_last_level"
    assert high.statement.startswith("Check the patient first") and "Allowing for drift" in high.statement


def test_repeats_of_a_dose_move_the_present_on_as_rows_do():
    patient = {"AGE": 60, "WT": 80, "SCR": 1, "FEMALE": 0, "DIAL": 0}
    level = pd.DataFrame({"TIME": [47.5], "DV": [15]})
    listed = pd.DataFrame({"TIME": np.arange(60) * 12.0, "AMT": 1000, "DUR": 1})
    means = []
    for doses in (listed, listed[:1].assign(II=12, ADDL=80)):
        records = pd.concat([doses, level]).sort_values("TIME").assign(**patient)
        found = pk.compare(
            pk.fit(GOTI, records, seed=1, drift=0.12), pk.Regimen(1000, start=720, every=12), "auc", seed=1
        )
        means.append(found.table.loc[0, ["auc_lower", "auc_upper"]].to_numpy(float))
    np.testing.assert_allclose(*means, rtol=1e-6)
