import numpy as np
import pandas as pd
import pytest
import reference_models as models

import pkpred as pk

BUILT_IN = {"structure": {"compartments": 1, "absorption": True}, "concentration": "1000 * C"}
WRITTEN_OUT = {
    "states": {"depot": 0, "central": 0},
    "equations": {"depot": "-KA * depot", "central": "KA * depot - CL / V * central"},
    "concentration": "1000 * central / V",
}


def dosing_model(form, **more):
    doses = {"F_central": "BIOAV", "LAG_central": "LAGT", "DUR_central": "DUR2"}
    return pk.Model.from_dict(
        {
            **form,
            "covariate_carry": "backward",
            "covariates": {name: {} for name in doses.values()},
            "parameters": {"CL": 1.1, "V": 20, "KA": 1.5, **doses, **more},
        }
    )


def test_all_nonmem_dosing_scenarios(reference):
    records = pd.read_csv(reference / "nonmem_dosing/records.csv")
    assert records.ID.nunique() == 29
    closed = pk.predict(dosing_model(BUILT_IN), reference / "nonmem_dosing/records.csv").latent
    np.testing.assert_allclose(closed, records.CP, rtol=1e-4)
    np.testing.assert_allclose(pk.predict(dosing_model(WRITTEN_OUT), records).latent, closed, rtol=1e-6)


def test_three_compartments_against_mrgsolve(reference):
    records = pd.read_csv(reference / "three_cpt_mrgsolve/records.csv")
    model = dosing_model(
        {**BUILT_IN, "structure": {"compartments": 3, "absorption": True}}, Q=6, VP=15, Q2=0.8, VP2=40
    )
    np.testing.assert_allclose(pk.predict(model, records).latent, records.CP, rtol=1e-7)


def test_a_changing_covariate_against_nonmem(reference):
    records = pd.read_csv(reference / "nonmem_time_varying/records.csv")
    spec = {**BUILT_IN, "covariate_carry": "backward", "covariates": {"WT": {}}}
    model = pk.Model.from_dict({**spec, "parameters": {"CL": "1.1 * (WT / 70)**0.75", "V": 20, "KA": 1.5}})
    np.testing.assert_allclose(pk.predict(model, records).latent, records.CP, rtol=1e-4)


def test_all_pheno_infants_from_nonmem_estimates(reference):
    table, phi = (
        pd.read_csv(reference / "pheno/records.csv"),
        models.read_phi(reference / "pheno/pheno_real.phi"),
    )
    records, modes = pk.read_records(reference / "pheno/records.csv"), models.etas(phi, models.PHENO)
    np.testing.assert_allclose(pk.predict(models.PHENO, records, modes).latent, table.IPRED, rtol=1e-4)
    np.testing.assert_allclose(pk.predict(models.PHENO, records).latent, table.PRED, rtol=1e-4)
    assert len(records.ids) == 59
    for id in records.ids:
        a, b, c = phi.loc[id, ["ETC(1,1)", "ETC(2,1)", "ETC(2,2)"]]
        posterior = pk.Posterior.from_normal(
            models.PHENO, records.subject(id), modes.loc[id], [[a, b], [b, c]], seed=1
        )
        levels = table[(id == table.ID) & (table.EVID == 0)]
        forecast = pk.forecast(posterior, levels.TIME, seed=1)
        assert forecast.latent.quantile(0.5).value == pytest.approx(levels.IPRED.to_numpy(), rel=0.03)
        assert "normal approximation" in forecast.conditions["posterior"]


@pytest.mark.parametrize("run", ["001", "003", "101", "201", "207", "405", "513"])
def test_monolix_predictions(reference, run):
    folder, model = reference / f"monolix_conditional/run{run}", models.monolix_run(run)
    expected = pd.read_csv(folder / "predictions.txt")
    effects = pd.read_csv(folder / "IndividualParameters/estimatedRandomEffects.txt", index_col="id")
    means = effects[[f"{name}_mean" for name in model.random.names]].set_axis(model.random.names, axis=1)
    for values, column in ((None, "popPred"), (means, "indivPred_mean")):
        found = pk.predict(model, folder / "records.csv", values).dropna(subset="DV")
        np.testing.assert_allclose(found.latent, expected[column], rtol=1e-4, atol=1e-12)
