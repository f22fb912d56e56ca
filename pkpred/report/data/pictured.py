"""The forecast that pictures a result: advice, the time at which a level has fallen, or the times to sample."""

import dataclasses
from typing import Any

import numpy as np

from pkpred.dosing.comparison import Comparison
from pkpred.dosing.sampling_time import SamplingTimes
from pkpred.dosing.timing import TimeBelow
from pkpred.errors import PkpredError
from pkpred.forecasting.forecast import Forecast
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.records import Regimen
from pkpred.units import usual_span

Reported = Forecast | Comparison | TimeBelow | SamplingTimes
_LEAST_DAYS = 3
_LEAST_CYCLES = 2
_DOUBLINGS = 3  # of the span that is shown, while the level has yet to settle
_SETTLED = 0.1  # the share by which the median trough may still change
_TROUGHS = 4  # or those of a whole cycle, if it has more


def forecast_of_best(comparison: Comparison, times: Any = None) -> Forecast:
    """Return the best regimen's forecast, or with none that of no further doses.

    The default times are its last troughs: up to the end of the target's windows, or until they have about settled.
    """
    compared = comparison.scenario
    planner = comparison.candidates.planner
    no_doses = Regimen(0, start=min(compared.regimens, key=planner.start).start)
    plan = (no_doses,) if comparison.best is None else comparison.candidates.plan(comparison.best)
    scenario = Scenario.of_one(
        compared.posterior, list(plan), seed=compared.seed, threads=compared.threads,
        output=comparison.criteria[0].output, adherence=compared.adherence, covariates=compared.supposed,
    )  # fmt: skip
    if times is None:
        ends = [criterion.span and criterion.span[1] for criterion in comparison.criteria]
        times = _last_troughs(scenario, plan[-1], planner.start(plan[-1]), ends)
    return _forecast_at(scenario, compared.posterior.records.elapsed(times))


def forecast_of(result: Reported) -> Forecast:
    """Return the forecast that pictures a result. A fall is pictured when it is over, or where the search ended."""
    if isinstance(result, Comparison):
        return forecast_of_best(result)
    if isinstance(result, TimeBelow):
        return _forecast_at(result.scenario, np.array([result.until if result.time is None else result.time]))
    if isinstance(result, SamplingTimes):
        return _forecast_at(result.scenario, result.times)
    if isinstance(result, Forecast):
        return result
    raise PkpredError(
        f"forecast is {type(result).__name__}; a report is of the result of forecast, recommend, compare, "
        "time_below or best_sampling_time"
    )


def _forecast_at(scenario: Scenario, times: np.ndarray) -> Forecast:
    """Return a lone subject's forecast at some elapsed times."""
    return Forecast(times, Predictions.of(scenario, times[None]))


def _without_ageing(scenario: Scenario) -> Scenario:
    """Return the scenario with its ages held, since a maturing newborn's level would never settle."""
    branches = [
        dataclasses.replace(branch, cohort=dataclasses.replace(branch.cohort, ageing=None))
        for branch in scenario.branches
    ]
    return dataclasses.replace(scenario, branches=tuple(branches))


def _last_troughs(scenario: Scenario, regimen: Regimen, start: float, ends: list[Any]) -> np.ndarray:
    """Return the ends of a regimen's last intervals, or days. Each of ``ends`` is a time, or None for steady state."""
    day = usual_span(scenario.batch.model.units.time)
    intervals = np.array(regimen.cycle[1] if regimen.every else [day])
    period = intervals.sum()
    last = max([start, *(end for end in ends if end not in (None, np.inf))])
    if regimen.count and regimen.every:  # a course is shown whole
        last = max(last, start + np.resize(intervals, regimen.count).sum())
    elif None in ends or np.inf in ends:
        cycles = max(_LEAST_CYCLES, np.ceil(_LEAST_DAYS * day / period))
        probes = start + period * cycles * 2.0 ** np.arange(_DOUBLINGS + 1)
        medians = Predictions.of(_without_ageing(scenario), probes[None]).latent.quantile(0.5).value
        is_settled = np.abs(medians - medians[-1]) <= _SETTLED * np.abs(medians).max()
        last = max(last, probes[is_settled.argmax()])
    count = len(intervals) * max(1, int(np.ceil((last - start) / period - 1e-9)))
    troughs = start + np.resize(intervals, count).cumsum()
    return troughs[: troughs.searchsorted(last - 1e-9 * period) + 1][-max(_TROUGHS, len(intervals)) :]
