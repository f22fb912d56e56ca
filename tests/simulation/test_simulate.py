"""Simulated patients against closed forms and forecasts, and their independence of how they are run."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pkpred as pk

SPEC = {
    "structure": {"compartments": 1},
    "covariates": {"WT": {"unit": "kg"}},
    "random": {"names": ["eta_cl", "eta_v"], "omega": [0.09, 0.04]},
    "parameters": {"CL": "0.06 * WT * exp(eta_cl)", "V": "0.7 * WT * exp(eta_v)"},
    "error": {"proportional": 0.1},
}
MODEL = pk.Model.from_dict(SPEC)
OCCASIONS = {
    "occasion": {"names": ["kappa"], "omega": [0.04], "every": "dose"},
    "parameters": SPEC["parameters"] | {"CL": "0.06 * WT * exp(eta_cl + kappa)"},
}
PEOPLE = pd.DataFrame({"ID": np.arange(300) * 3 + 5, "WT": np.linspace(40, 120, 300)})
POPULATION = {"covariates": {"WT": {"distribution": "lognormal", "median": 70, "log_sd": 0.2}}}
BY_WEIGHT = pk.Regimen("15 * WT", start=0, every=12)


def test_profiles_exposures_and_included_values_match_the_closed_form():
    doses = {"low": pk.Regimen("15 * WT", start=0, round_to=250), "high": pk.Regimen(2000, start=0)}
    found = pk.simulate(MODEL, PEOPLE, doses, [1, 8], replicates=2, seed=1, include=["CL", "central"])
    table, people = found.table(), found.patients()
    assert list(table)[:6] == ["ID", "replicate", "regimen", "time", "latent", "measured"]
    rows = table.merge(people)
    assert len(rows) == 300 * 2 * 2 * 2
    amount = np.where(rows.regimen == "low", 250 * np.floor(15 * rows.WT / 250 + 0.5), 2000)
    cl, v = 0.06 * rows.WT * np.exp(rows.eta_cl), 0.7 * rows.WT * np.exp(rows.eta_v)
    left = amount * np.exp(-cl / v * rows.time)
    np.testing.assert_allclose(rows[["latent", "CL", "central", "amount"]].T, [left / v, cl, left, amount])
    residuals = (table.measured / table.latent).to_numpy().reshape(-1, 2, 2)
    np.testing.assert_allclose(residuals[:, 0], residuals[:, 1])  # regimens share their random numbers
    assert stats.kstest(residuals[:, 0].ravel(), "norm", (1, 0.1)).pvalue > 0.01
    assert stats.kstest(people.eta_cl[::2], "norm", (0, 0.3)).pvalue > 0.01
    late = rows.time == 8
    expected = [((amount - left) / cl)[late], (amount / v)[late], (left / v)[late]]
    np.testing.assert_allclose(found.exposure(0, 8)[["auc", "peak", "trough"]].T, expected)


VARIANTS = {
    "plain": {},
    "occasions": OCCASIONS,
    "drift": {
        "drift": {"names": ["walk"], "size": 0.1},
        "parameters": SPEC["parameters"] | {"CL": "0.06 * WT * exp(eta_cl + walk)"},
    },
    "student": {"error": {"additive": "0.01 * WT", "df": 5}},
    "correlated": {"error": {"log": 0.2, "correlation_time": 5}},
    "dose": {"parameters": SPEC["parameters"] | {"F_central": "1000 / (1000 + dose)"}},
    "saturable": {"parameters": SPEC["parameters"] | {"VMAX": 20, "KM": 5}},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_patient_does_not_depend_on_threads_batches_neighbours_or_layout(variant):
    model, people = pk.Model.from_dict(SPEC | VARIANTS[variant]), PEOPLE[::2]
    doses = [pk.Regimen("25 * WT", start=0, rate=600), pk.Regimen("10 * WT", start=12, every=12, duration=1)]

    def run(subjects, **options):
        return pk.simulate(model, subjects, doses, [2, 12.5, 60], replicates=2, seed=3, **options).table()

    whole = run(people, threads=1)
    pd.testing.assert_frame_equal(run(people, threads=2, batch_size=37), whole, check_exact=True)
    some = people.iloc[[140, 3, 77]]
    own = whole.set_index("ID").loc[some.ID].reset_index()
    pd.testing.assert_frame_equal(run(some), own, check_exact=True)
    pd.testing.assert_frame_equal(run(some.assign(TIME=0, EVID=2)), own, rtol=1e-5)  # as records, not abreast


@pytest.mark.parametrize("steady", [False, True])
def test_patients_age_and_reach_steady_states_as_in_a_forecast(steady):
    covariates = {"WT": {"unit": "kg"}, "AGE": {"unit": "years", "advances": True}}
    parameters = SPEC["parameters"] | {"CL": "0.06 * WT * AGE / (0.5 + AGE) * exp(eta_cl)"}
    model = pk.Model.from_dict(SPEC | {"covariates": covariates, "parameters": parameters})
    people = pd.DataFrame({"WT": [3.0, 80], "AGE": [0.02, 60]})
    doses = pk.Regimen("15 * WT", start=0, every=12, duration=1, steady_state=steady)
    found = pk.simulate(model, people, doses, [6, 47], seed=1)
    for (_, person), (_, own) in zip(found.patients().iterrows(), found.table().groupby("ID"), strict=True):
        records = pk.read_records({"TIME": [0], "EVID": [2], **{name: [person[name]] for name in people}})
        posterior = pk.Posterior.from_draws(model, records, {x: [person[x]] for x in model.random.names})
        np.testing.assert_allclose(own.latent, pk.forecast(posterior, [6, 47], doses).latent.draws()[0])


def test_a_table_of_covariates_may_have_units_and_each_patients_dose():
    people = {"WT (lb)": [154.3236, 154.3236], "DOSE": [100, 300]}
    found = pk.simulate(MODEL, people, pk.Regimen("DOSE + WT", start=0), seed=1).patients()
    np.testing.assert_allclose(found.amount, [170, 370], rtol=1e-6)


def test_correlated_residuals_have_their_correlation():
    model = pk.Model.from_dict(SPEC | VARIANTS["correlated"])
    table = pk.simulate(model, PEOPLE[:2], BY_WEIGHT, [1, 6], replicates=2000, seed=1).table()
    residuals = np.log(table.measured / table.latent).to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(np.cov(residuals.T) / 0.04, [[1, np.exp(-1)], [np.exp(-1), 1]], atol=0.07)


def test_records_keep_their_own_doses_samples_and_changing_covariates():
    records = pd.DataFrame(
        [["a", 0, 500, None, 60], ["a", 2, 0, 9, 60], ["a", 12, 300, None, 80], ["a", 15, 0, 7, 80],
         ["b", 0, 900, None, 90], ["c", 0, 700, None, 50], ["c", 5, 0, 11, 50]],
        columns=["ID", "TIME", "AMT", "DV", "WT"],
    )  # fmt: skip
    found = pk.simulate(MODEL, records, replicates=3, seed=1, batch_size=1)
    table, people = found.table(), found.patients()
    for replicate in (1, 2, 3):
        values = people[people.replicate == replicate][["ID", "eta_cl", "eta_v"]]
        expected = pk.predict(MODEL, records, values).dropna(subset="DV")
        own = table[table.replicate == replicate]
        assert own.ID.tolist() == ["a", "a", "c"]
        np.testing.assert_allclose(own[["time", "latent"]], expected[["TIME", "latent"]])
    held = pk.simulate(MODEL, records, pk.Regimen(0, start=0), seed=1).table()
    assert held.latent.tolist() == [0, 0, 0]


def test_a_replicate_shares_its_population_estimates():
    random = {"names": ["eta_cl", "eta_v", "cl_uncertainty"], "omega": [0.09, 0.04, 0.01]}
    model = pk.Model.from_dict(SPEC | {"random": random})
    people = pk.simulate(model, PEOPLE, BY_WEIGHT, replicates=4, seed=1).patients()
    assert people.groupby("replicate").cl_uncertainty.nunique().tolist() == [1] * 4
    assert people.cl_uncertainty.nunique() == 4
    assert [x.code for x in pk.simulate(model, PEOPLE, BY_WEIGHT).findings] == ["one_replicate"]


def test_a_folder_resumes_and_dask_gives_the_same_rows(tmp_path):
    distributed = pytest.importorskip("distributed")

    def run(**options):
        return pk.simulate(MODEL, POPULATION, BY_WEIGHT, [1, 5], patients=50, batch_size=20, **options)

    expected = run(seed=2).table()
    options = {"n_workers": 1, "processes": False, "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(host="127.0.0.1", **options) as client:
        stored = run(seed=2, folder=tmp_path, executor=client)
    pd.testing.assert_frame_equal(stored.table(), expected)
    assert len(stored.exposure(0, 12)) == 50
    next((tmp_path / "parts").iterdir()).unlink()
    assert sorted(map(len, run(folder=tmp_path).parts())) == [20, 40, 40]
    pd.testing.assert_frame_equal(pk.read_study(tmp_path).table(), expected)
    assert "Simulation" in repr(pk.read_study(tmp_path))
    with pytest.raises(pk.PkpredError, match="differ in seed"):
        run(seed=3, folder=tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"subjects": POPULATION}, "needs a size"),
        ({"doses": None}, "no doses of their own"),
        ({"doses": [BY_WEIGHT, pk.Regimen(500, start=0, every=8)]}, "start together"),
        ({"doses": pk.Regimen("2 * BSA", start=0)}, "needs BSA"),
        ({"doses": pk.Regimen("WT", start=0, round_to=100)}, "subject .* 0 to the nearest 100"),
        ({"subjects": {"ID": [1, 1], "WT": [60, 70]}}, "has a row already"),
        ({"include": "Cl"}, "no 'Cl'"),
        ({"times": None}, "no profiles"),
        (
            {"model": pk.Model.from_dict(SPEC | {"parameters": {"CL": 1, "V": "119.9 - WT"}})},
            "subject 902.*V is -0.1",
        ),
    ],
)
def test_what_cannot_be_simulated_is_refused(changes, message):
    with pytest.raises(pk.PkpredError, match=message):
        pk.simulate(**{"model": MODEL, "subjects": PEOPLE, "doses": BY_WEIGHT, "times": 1} | changes).table()


def test_amounts_follow_covariates_in_forecasts_comparisons_and_for_many():
    records = pd.DataFrame(
        {
            "ID": [1, 1, 2, 2],
            "TIME": [0, 6] * 2,
            "AMT": [900, 0] * 2,
            "DV": [None, 9] * 2,
            "WT": [50, 66, 90, 90],
        }
    )
    by_weight = pk.Regimen("15 * WT", start=12, every=12, round_to=250)
    own = {1: pk.Regimen(1000, start=12, every=12), 2: pk.Regimen(1250, start=12, every=12)}
    many = [pk.forecast_many(MODEL, records, 30, doses, seed=1) for doses in (by_weight, own)]
    pd.testing.assert_frame_equal(*many)
    posterior = pk.fit(MODEL, records[:2], seed=1)
    for supposed, doses in ((None, own[1]), ({"WT": 85}, own[2])):
        found = [
            pk.forecast(posterior, 30, x, seed=1, covariates=supposed).summary() for x in (by_weight, doses)
        ]
        pd.testing.assert_frame_equal(*found)
    tables = [
        pk.compare(posterior, [x, own[2]], "AUC24 in 400-600", seed=1).table for x in (by_weight, own[1])
    ]
    pd.testing.assert_frame_equal(*tables)
    assert pk.Regimen.from_plain(by_weight.to_plain()) == by_weight
    assert by_weight.describe("mg", "h") == "15 * WT mg (to the nearest 250) every 12 h from 12 h"


def test_attainment_matches_the_log_normal_clearance():
    doses = {"15": BY_WEIGHT, "20": pk.Regimen("20 * WT", start=0, every=12)}
    mics = {0.5: 1, 1: 6, 2: 3}
    found = pk.simulate(MODEL, POPULATION, doses, patients=2000, seed=1).attainment("AUC24/MIC >= 400", mics)
    table = found.table
    exact = stats.norm.cdf(np.log(2 * table.regimen.astype(float) / 0.06 / 400 / table.mic) / 0.3)
    assert (abs(table.probability - exact) < 3.5 * table.mcse).all()
    binomial = table.probability * (1 - table.probability) / 1999
    common = table.probability.between(0.01, 0.99)
    np.testing.assert_allclose(table.mcse[common] ** 2, binomial[common])
    assert (table.mcse[~common] ** 2 > binomial[~common]).all() and table.mcse.min() > 1.4 / 2000
    np.testing.assert_allclose(
        found.response.cfr, table.probability.to_numpy().reshape(2, 3) @ [0.1, 0.6, 0.3]
    )
    np.testing.assert_allclose(found.response.daily_dose, np.array([30, 40]) * 70 * np.exp(0.02), rtol=0.02)
    assert found.conditions["aim"] == "AUC24/MIC > 400 at steady state"


def test_attainment_over_a_window_counts_the_patients_own_exposures():
    found = pk.simulate(pk.Model.from_dict(SPEC | OCCASIONS), PEOPLE, BY_WEIGHT, seed=1)
    exposure = found.exposure(24, 36)
    table = found.attainment("time above MIC >= 100% over 24-36, P(peak > 35) <= 0.1", [8, 16]).table
    np.testing.assert_allclose(table.probability, [(exposure.trough > mic).mean() for mic in (8, 16)])
    np.testing.assert_allclose(table.p_constraint1, (exposure.peak > 35).mean())


def test_the_error_of_attainment_allows_for_shared_estimates():
    random = {"names": ["eta_cl", "eta_v", "cl_uncertainty"], "omega": [0.09, 0.04, 0.04]}
    parameters = SPEC["parameters"] | {"CL": "0.06 * WT * exp(eta_cl + cl_uncertainty)"}
    model, doses = (
        pk.Model.from_dict(SPEC | {"random": random, "parameters": parameters}),
        pk.Regimen(1000, start=0, every=12),
    )
    runs = (
        pk.simulate(model, POPULATION, doses, patients=60, replicates=12, seed=x, threads=1, batch_size=60)
        for x in range(60)
    )
    table = pd.concat([run.attainment("AUC24 > 480").table for run in runs])
    assert 0.75 < table.mcse.mean() / table.probability.std() < 1.3
