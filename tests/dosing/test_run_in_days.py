"""Steady states with effects by occasion, where the drug is remembered for much longer than two weeks."""

import numpy as np
import pytest

import pkpred as pk

SD = 0.3
VOLUME = 50
MODEL = {
    "structure": {"compartments": 1},
    "covariates": {"HALF": {}},
    "occasion": {"names": ["kappa"], "omega": [SD**2], "every": "dose"},
    "parameters": {"CL": f"{VOLUME} * log(2) / HALF", "V": VOLUME, "F_central": "exp(kappa)"},
    "error": {"proportional": 0.1},
}
DAILY = pk.Regimen(100, start=0, every=24)


def trough_moments(half_life):
    """Return the mean and SD of the trough, which is a sum over all earlier doses of independent shares."""
    kept = 0.5 ** (24 / half_life)
    mean_step = 100 / VOLUME * np.exp(SD**2 / 2)
    return mean_step * kept / (1 - kept), mean_step * kept * np.sqrt(np.expm1(SD**2) / (1 - kept**2))


@pytest.mark.parametrize("half_life", [24, 75, 200, 700])
def test_a_steady_trough_varies_as_much_as_after_endless_doses(half_life):
    mean, sd = trough_moments(half_life)
    posterior = pk.fit(MODEL, {"HALF": half_life}, seed=1)
    row = pk.compare(posterior, [DAILY], f"trough > {mean}", seed=1).table.iloc[0]
    assert row["mean"] == pytest.approx(mean, abs=0.06 * sd)
    assert row["trough_upper"] - row["trough_lower"] == pytest.approx(2 * 1.645 * sd, rel=0.06)


def test_each_virtual_patient_is_run_in_for_its_own_half_life():
    mean, sd = trough_moments(700)
    target = f"trough in {mean - sd}-{mean + sd}"
    half_lives = np.tile([24, 24, 700], 400)
    patients = {"ID": np.arange(1, len(half_lives) + 1), "HALF": half_lives}
    mixed = pk.simulate(MODEL, patients, DAILY, seed=1).attainment(target, by="HALF").table
    slow = {name: column[half_lives == 700] for name, column in patients.items()}
    alone = pk.simulate(MODEL, slow, DAILY, seed=1).attainment(target).table
    assert mixed["probability"].iloc[1] == pytest.approx(alone["probability"].iloc[0], abs=1e-12)
    assert alone["probability"].iloc[0] == pytest.approx(0.683, abs=0.07)
