"""Posterior predictive forecasts of drug concentration."""

import importlib
from typing import TYPE_CHECKING

from pkpred.engine.covariates import covariate_formula
from pkpred.engine.predict import predict
from pkpred.errors import Finding, FitError, LimitError, ModelError, PkpredError, RecordsError, SolverError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.diagnostics import Diagnostics
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.estimate import Estimate
from pkpred.forecasting.forecast import Forecast, forecast
from pkpred.inference.averaging import ModelAverage, average
from pkpred.inference.fit import fit
from pkpred.inference.mode import find_mode
from pkpred.inference.posterior import Posterior
from pkpred.inference.storage import load, save
from pkpred.library import list_models, load_model
from pkpred.model import Model
from pkpred.records import Records, Regimen, read_records
from pkpred.version import VERSION as __version__

if TYPE_CHECKING:
    from pkpred.dosing.comparison import Comparison, compare
    from pkpred.dosing.exposure import Exposure, exposure
    from pkpred.dosing.recommendation import Recommendation, recommend
    from pkpred.dosing.sampling_time import SamplingTimes, best_sampling_time
    from pkpred.dosing.target import Target
    from pkpred.dosing.timing import TimeBelow, time_below
    from pkpred.io import (
        NonmemRun,
        from_arviz,
        model_from_draws,
        model_from_monolix,
        model_from_nonmem,
        posterior_from_monolix,
        posterior_from_nonmem,
        read_cmdstan,
        read_monolix,
        read_nonmem,
        read_nonmem_draws,
        read_nonmem_run,
        to_arviz,
    )
    from pkpred.report import (
        plot_attainment,
        plot_calibration,
        plot_distribution,
        plot_drift,
        plot_forecast,
        plot_npde,
        plot_plug_in,
        plot_posterior,
        plot_target_attainment,
        plot_vpc,
        write_report,
    )
    from pkpred.simulation.attainment import Attainment
    from pkpred.simulation.npde import npde
    from pkpred.simulation.simulation import Simulation, simulate
    from pkpred.simulation.vpc import PredictiveCheck, vpc
    from pkpred.studies.advice import recommend_many
    from pkpred.studies.evaluation import evaluate
    from pkpred.studies.many import forecast_many, stream_forecasts
    from pkpred.studies.population import virtual_patients
    from pkpred.studies.results import Results, read_study
    from pkpred.studies.scores import calibration, score, score_differences
    from pkpred.studies.study import Study, load_study
    from pkpred.studies.trial import run_study

__all__ = [
    "Adherence",
    "Attainment",
    "Comparison",
    "Diagnostics",
    "Distribution",
    "Estimate",
    "Exposure",
    "Finding",
    "FitError",
    "Forecast",
    "LimitError",
    "Model",
    "ModelAverage",
    "ModelError",
    "NonmemRun",
    "PkpredError",
    "Posterior",
    "PredictiveCheck",
    "Recommendation",
    "Records",
    "RecordsError",
    "Regimen",
    "Results",
    "SamplingTimes",
    "Simulation",
    "SolverError",
    "Study",
    "Target",
    "TimeBelow",
    "__version__",
    "average",
    "best_sampling_time",
    "calibration",
    "compare",
    "covariate_formula",
    "evaluate",
    "exposure",
    "find_mode",
    "fit",
    "forecast",
    "forecast_many",
    "from_arviz",
    "list_models",
    "load",
    "load_model",
    "load_study",
    "model_from_draws",
    "model_from_monolix",
    "model_from_nonmem",
    "npde",
    "plot_attainment",
    "plot_calibration",
    "plot_distribution",
    "plot_drift",
    "plot_forecast",
    "plot_npde",
    "plot_plug_in",
    "plot_posterior",
    "plot_target_attainment",
    "plot_vpc",
    "posterior_from_monolix",
    "posterior_from_nonmem",
    "predict",
    "read_cmdstan",
    "read_monolix",
    "read_nonmem",
    "read_nonmem_draws",
    "read_nonmem_run",
    "read_records",
    "read_study",
    "recommend",
    "recommend_many",
    "run_study",
    "save",
    "score",
    "score_differences",
    "simulate",
    "stream_forecasts",
    "time_below",
    "to_arviz",
    "virtual_patients",
    "vpc",
    "write_report",
]

# A forecast needs none of these, so they are imported on first use.
_LATER = {
    "dosing.comparison": ["Comparison", "compare"],
    "dosing.exposure": ["Exposure", "exposure"],
    "dosing.recommendation": ["Recommendation", "recommend"],
    "dosing.sampling_time": ["SamplingTimes", "best_sampling_time"],
    "dosing.target": ["Target"],
    "dosing.timing": ["TimeBelow", "time_below"],
    "io": [
        "NonmemRun",
        "from_arviz",
        "model_from_draws",
        "model_from_monolix",
        "model_from_nonmem",
        "posterior_from_monolix",
        "posterior_from_nonmem",
        "read_cmdstan",
        "read_monolix",
        "read_nonmem",
        "read_nonmem_draws",
        "read_nonmem_run",
        "to_arviz",
    ],
    "report": [
        "plot_attainment",
        "plot_calibration",
        "plot_distribution",
        "plot_drift",
        "plot_forecast",
        "plot_npde",
        "plot_plug_in",
        "plot_posterior",
        "plot_target_attainment",
        "plot_vpc",
        "write_report",
    ],
    "simulation.attainment": ["Attainment"],
    "simulation.npde": ["npde"],
    "simulation.simulation": ["Simulation", "simulate"],
    "simulation.vpc": ["PredictiveCheck", "vpc"],
    "studies.advice": ["recommend_many"],
    "studies.evaluation": ["evaluate"],
    "studies.many": ["forecast_many", "stream_forecasts"],
    "studies.population": ["virtual_patients"],
    "studies.results": ["Results", "read_study"],
    "studies.scores": ["calibration", "score", "score_differences"],
    "studies.study": ["Study", "load_study"],
    "studies.trial": ["run_study"],
}


def __getattr__(name: str) -> object:
    if name in _LATER:
        return importlib.import_module(f"pkpred.{name}")
    for home, names in _LATER.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f"pkpred.{home}"), name))
    raise AttributeError(f"module 'pkpred' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
