"""The steady state that a plan would reach if it were kept up."""

import dataclasses
import math
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pkpred._kernels import kernels
from pkpred.dosing.run_in_days import has_run_in
from pkpred.engine.cohort import Cohort
from pkpred.engine.planner import Plan, Planner
from pkpred.engine.steady_cycles import common_period, reads_time
from pkpred.errors import PkpredError, hint
from pkpred.model import Model
from pkpred.records import Regimen
from pkpred.units import usual_span

_FEWEST_OCCASIONS = 14  # of a run-in
ASK_FOR_WINDOW = "give a window, such as " + hint("window", (72, 96))
NOT_WITH_ADHERENCE = "with uncertain adherence there is no steady state; " + ASK_FOR_WINDOW


class SteadyWindow(NamedTuple):
    """The ``rows`` that put a plan at steady state, and one whole cycle of it from ``first`` to ``last``.

    ``doses`` are the times since ``first`` at which the regimen that starts last gives one.
    """

    rows: np.ndarray
    first: float
    last: float
    doses: tuple[float, ...] = (0.0,)


def check_timeless(model: Model, inputs: tuple[str, ...]) -> None:
    """Refuse a model that reads the time t, since it has no steady state.

    The kernels would repeat the coming interval for ever, which is not where such a model ends up.
    """
    if reads_time(model, inputs):
        raise PkpredError(
            f"model {model.name} changes with the time t, so it has no steady state to judge a target at; "
            + ASK_FOR_WINDOW
        )


def _run_in_length(cohort: Cohort, cycle: float, days: float) -> float:
    """Return a time of whole cycles, long enough for fresh occasions' effects to replace those of the steady state."""
    if not has_run_in(cohort):
        return 0.0
    occasions = cohort.model.occasion_every
    by_occasions = _FEWEST_OCCASIONS * (occasions if isinstance(occasions, float) else cycle)
    length = max(days * usual_span(cohort.model.units.time), by_occasions)
    return math.ceil(length / cycle - 1e-9) * cycle


def _dose_times(regimen: Regimen, cycle: float) -> tuple[float, ...]:
    """Return when a regimen gives its doses in the first ``cycle``. An infusion without end has only its start."""
    amounts, intervals = regimen.cycle
    repeats = max(round(cycle / sum(intervals)), 1)
    times = accumulate((intervals * repeats)[:-1], initial=0.0)
    return tuple(time for time, amount in zip(times, amounts * repeats, strict=True) if amount)


def steady_window(cohort: Cohort, plan: Plan, subject: int, days: float) -> SteadyWindow:
    """Put a subject's plan at steady state under the last covariates. ``days`` are its `run_in_days`."""
    model = cohort.model
    records = cohort.records
    planner = Planner(cohort, subject)
    maintained = planner.maintained(plan)
    if not maintained and (not plan or any(regimen.amount for regimen in plan)):
        raise PkpredError(
            "a target at steady state needs a regimen that repeats; give it "
            + hint("every")
            + ", or give a window"
        )
    cycle = planner.steady_period(maintained)
    starts = list(map(planner.start, maintained or plan[:1]))
    settled = max(float(records.time[records.offsets[subject + 1] - 1]), planner.rhythm.since)
    shift = max(0.0, settled - min(starts))
    occasions = model.occasion_every if cohort.compiled.occasion_effects else None
    periods = [*planner.rhythm.periods, *([occasions] if isinstance(occasions, float) else [])]
    if periods:  # doses keep their place among sessions, and in the occasion
        step = common_period(periods)
        shift = math.ceil(shift / step) * step
    if not maintained:  # without doses, the steady state is the one before any
        rows = planner.rows((Regimen(0, start=starts[0] + shift),))
        rows["evid"] = 4
        return SteadyWindow(rows, starts[0] + shift + cycle, starts[0] + shift + 2 * cycle)
    regimens = []
    for regimen, start in zip(maintained, starts, strict=True):
        endless = regimen if regimen.count is None else dataclasses.replace(regimen, count=None)
        regimens.append(planner.placed(endless, (start if regimen.every else min(starts)) + shift))
    rows = np.array(planner.steady_rows(regimens), kernels.ROW_TYPE)
    first = max(starts) + shift + _run_in_length(cohort, cycle, days)
    return SteadyWindow(rows, first, first + cycle, _dose_times(maintained[-1], cycle))
