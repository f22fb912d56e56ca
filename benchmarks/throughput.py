"""Fit plus forecast for many patients: vancomycin with a rising creatinine, and simulated levels."""

import os
from collections.abc import Callable

import numpy as np
import pandas as pd

import pkpred as pk

MODEL = {
    "name": "vancomycin",
    "structure": {"compartments": 2},
    "covariates": {"AGE": {"unit": "y"}, "WT": {"unit": "kg"}, "SCR": {"unit": "mg/dL"}},
    "random": {"names": ["eta_cl", "eta_v", "eta_vp"], "omega": [0.147, 0.510, 0.282]},
    "parameters": {
        "CRCL": "cockcroft_gault(age_y=AGE, weight_kg=WT, creatinine_mg_dl=SCR, female=0)",
        "CL": "4.5 * (CRCL / 120)**0.8 * exp(eta_cl)",
        "V": "58.4 * WT / 70 * exp(eta_v)",
        "Q": 6.5,
        "VP": "38.4 * exp(eta_vp)",
    },
    "error": {"additive": 3.4, "proportional": 0.227},
}
PATIENT = {
    "TIME": [0, 12, 15, 24, 36, 47.5],
    "AMT": [2000, 1000, 0, 1000, 1000, 0],
    "DUR": [2, 1, 0, 1, 1, 0],
    "AGE": [65] * 6,
    "WT": [80] * 6,
    "SCR": [1.0, np.nan, np.nan, 1.3, np.nan, 1.6],
}
TIMES = [59.5, 71.5]
PLAN = pk.Regimen(750, start=48, every=12, count=4, duration=1)


def simulated_records(model: pk.Model, patients: int) -> pk.Records:
    """The same doses for all, and two levels each from the model's random effects and residual error."""
    rng, ids = np.random.default_rng(1), np.arange(1, patients + 1)
    frame = pd.DataFrame({"ID": ids.repeat(6), **{name: np.tile(x, patients) for name, x in PATIENT.items()}})
    effects = rng.standard_normal((patients, 3)) @ model.random.factor.T
    latent = pk.predict(model, frame, pd.DataFrame(effects, ids, model.random.names))["latent"].to_numpy()
    levels = latent + np.hypot(3.4, 0.227 * latent) * rng.standard_normal(len(latent))
    return pk.read_records(frame.assign(DV=np.where(frame["AMT"] == 0, levels, np.nan)))


def workload(patients: int, threads: int) -> Callable[[], object]:
    """A call that fits and forecasts every patient, with the default summaries; the records are made now."""
    model = pk.Model.from_dict(MODEL)
    records = simulated_records(model, patients)
    return lambda: pk.forecast_many(model, records, TIMES, PLAN, seed=1, threads=threads, progress=False)


def streamed(patients: int, folder: str | os.PathLike[str]) -> None:
    """Make the records, and stream every patient's forecast to a new or empty folder."""
    model = pk.Model.from_dict(MODEL)
    records = simulated_records(model, patients)
    pk.stream_forecasts(model, records, TIMES, PLAN, seed=1, folder=folder, progress=False)
