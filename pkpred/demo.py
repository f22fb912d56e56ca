"""A worked case that needs no files: an invented man on vancomycin, whose creatinine is rising."""

from pkpred.dosing.recommendation import Recommendation, recommend
from pkpred.forecasting.forecast import Forecast, forecast
from pkpred.inference.fit import fit
from pkpred.library import load_model
from pkpred.reading import read_records
from pkpred.records import Records

MODEL = "vancomycin/goti2018"
TARGET = "AUC24 in 400-600 over 72-96, P(AUC24 > 600) <= 0.2"
STORY = (
    "An invented man of 65 years and 80 kg is on vancomycin: 2000 mg, then 1000 mg every 12 h.",
    "His creatinine has risen from 1.0 to 1.6 mg/dL. Levels: 24 mg/L at 15 h and 17 mg/L at 47.5 h.",
)


def patient() -> Records:
    """Return the invented man's doses, levels and covariates."""
    return read_records(
        {
            "ID": "demo",
            "TIME": [0, 12, 15, 24, 36, 47.5],
            "AMT": [2000, 1000, None, 1000, 1000, None],
            "DUR": [2, 1, None, 1, 1, None],
            "DV": [None, None, 24, None, None, 17],
            "SCR": [1.0, None, None, 1.3, None, 1.6],
            "AGE": 65,
            "WT": 80,
            "FEMALE": 0,
            "DIAL": 0,
        }
    )


def work_through(seed: int = 1) -> tuple[Recommendation, Forecast]:
    """Fit the invented man's levels, choose his next doses, and forecast his levels under them."""
    posterior = fit(load_model(MODEL), patient(), seed)
    choice = recommend(
        posterior, TARGET, start=48, amounts=[250, 500, 750, 1000, 1250, 1500], intervals=[12, 24], seed=seed
    )
    return choice, forecast(posterior, [71.5, 95.5], choice.regimen, seed)
