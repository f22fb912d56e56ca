"""When a level will have fallen far enough."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import TableLike, Time
from pkpred.display import Display
from pkpred.dosing.scenario_result import ScenarioResult
from pkpred.dosing.target import LEVELS
from pkpred.engine.plans import last_doses
from pkpred.errors import PkpredError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.estimate import Estimate
from pkpred.forecasting.event_tables import Doses
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.averaging import AnyPosterior
from pkpred.quantities import Quantity, QuantityLike, quantity_of
from pkpred.units import quantity_text, usual_span

_SEARCHED_DAYS = (2, 8, 32, 128, 512)


def clock_time(scenario: Scenario, time: float | None) -> pd.Timestamp | None:
    times = None if time is None else scenario.posterior.records.clock_times(time)
    return None if times is None else times[0]


@dataclass(frozen=True, eq=False, repr=False)
class TimeBelow(ScenarioResult):
    """When a level will have fallen far enough. Made by `time_below`.

    Attributes
    ----------
    time, mcse : the time and its Monte Carlo error; None if the probability is not reached by ``until``.
    clock : that time on the clock, if the records have dates.
    start, until : the times that were searched.
    level : in the model's unit. The statement has it as it was ``stated``, if that was with a unit.
    statement : the answer in words, after any doubt about the data.
    """

    scenario: Scenario
    level: float
    kind: str
    probability: float
    start: float
    until: float
    time: float | None
    mcse: float | None
    stated: Quantity | None = None

    @property
    def clock(self) -> pd.Timestamp | None:
        return clock_time(self.scenario, self.time)

    @property
    def statement(self) -> str:
        return self._after_doubts(fall_sentence(self))

    def display(self) -> Display:
        return Display(self.statement, pd.DataFrame(), self.conditions, self.findings)


def fall_sentence(fall: TimeBelow) -> str:
    """Say when the level is low enough, without any doubt about the data."""
    level = quantity_text(*(fall.stated or (fall.level, fall.scenario.unit)))
    event = f"below {level} with probability {fall.probability:g}"
    unit = fall.scenario.posterior.model.units.time
    records = fall.scenario.posterior.records
    if fall.time is None or fall.mcse is None:
        return f"The {fall.kind} level is not {event} by {records.time_text(fall.until, unit)}."
    if fall.time == fall.start:
        return (
            f"The {fall.kind} level is already {event} at {records.time_text(fall.time, unit)}, and stays so."
        )
    error = float(f"{fall.mcse:.2g}")
    # The time keeps the digits that its error leaves, and is rounded up so that the level is below by then.
    step = 10.0 ** np.floor(np.log10(np.clip(error, 1e-4 * usual_span(unit), usual_span(unit) / 24)))
    when = records.time_text(fall.time if records.clock else np.ceil(fall.time / step) * step, unit)
    return f"The {fall.kind} level is {event} from {when}, ± {quantity_text(error, unit)}."


def time_below(
    posterior: AnyPosterior,
    level: QuantityLike,
    doses: Doses | None = None,
    *,
    kind: str = "latent",
    probability: float = 0.9,
    start: Time | None = None,
    until: Time | None = None,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> TimeBelow:
    """Find the time from which the level is below a value with a given probability, and stays so.

    Parameters
    ----------
    level
        A number in the model's unit, or text such as "0.1 umol/L".
    doses
        As in `forecast`. ``Regimen(0, start=48)`` holds the recorded doses from 48 on.
    kind
        "latent" for the concentration itself, or "measured" for what a laboratory would report.
    start, until
        The times to search. By default from the last dose or level, for up to 512 days, or 12,288 of a
        unit of time that is not known.

    The other arguments are those of `forecast`.
    """
    scenario = Scenario.of_one(
        posterior,
        doses,
        seed=seed,
        threads=threads,
        output=output,
        adherence=adherence,
        covariates=covariates,
    )
    scenario.check_advice()
    records = posterior.records
    day = usual_span(posterior.model.units.time)
    stated = quantity_of(level)
    level = arguments.between(posterior.model.units.levels(level, "level", scenario.unit), "level", 0)
    kind = arguments.choice(kind, "kind", LEVELS)
    if not 0 < arguments.number(probability, "probability") < 1:
        raise PkpredError(f"probability is {probability}; it must be above 0 and below 1, such as 0.9")
    branch = scenario.branches[0]
    last_dose = float(last_doses(branch.cohort, branch.planned)[0])
    last_fixed_row = branch.draws.cohort.fixed_rows[0]
    if last_dose == np.inf and (start is None or until is None):
        raise PkpredError(
            "the doses never end; give the regimen a count, or give "
            + hint("start")
            + " and "
            + hint("until")
        )
    first = max(last_dose, float(records.time[max(last_fixed_row, 0)]))
    first = first if start is None else arguments.number(records.elapsed(start), "start")
    ends = [max(first, last_dose) + days * day for days in _SEARCHED_DAYS]
    ends = ends if until is None else [arguments.number(records.elapsed(until), "until")]
    if ends[0] <= first:
        raise PkpredError(f"until is {ends[0]:g}; it must be after the start, {first:g}")

    def chances(times: np.ndarray) -> tuple[Estimate, bool]:
        """Return the probability of being below the level at each time, and whether the mean ends by rising."""
        source = Predictions.of(scenario, times[None])
        before, after = source.latent.mean().value[-2:]
        return getattr(source, kind).prob(below=level), bool(after > before * (1 + 1e-6))

    for last in ends:
        # Close together at first, where a dose may lift the level only briefly.
        times = first + (last - first) * np.union1d(np.geomspace(1e-5, 1, 96), np.linspace(0, 1, 193))
        estimate, rising = chances(times)
        if estimate.value[-1] >= probability and not rising:
            break
    time, mcse = _crossing(times, estimate, probability, lambda times: chances(times)[0])
    return TimeBelow(scenario, level, kind, probability, first, last, time, mcse, stated)


def _crossing(
    times: np.ndarray, estimate: Estimate, probability: float, chances: Callable[[np.ndarray], Estimate]
) -> tuple[float | None, float | None]:
    """Return the last time at which the probability rises to the one wanted, and its Monte Carlo error.

    Both are None if it has not got there by the last of the ``times``.
    """
    too_low = np.flatnonzero(estimate.value < probability)
    if not len(too_low):
        return float(times[0]), 0.0
    i = too_low[-1]
    if i == len(times) - 1:
        return None, None
    # The slope is taken over 0.02 of probability on either side, or as much as there is, to smooth its steps.
    reach = min(0.02, probability / 2, (1 - probability) / 2)
    low = np.flatnonzero(estimate.value[: i + 1] <= probability - reach).max(initial=0)
    high = i + 1 + int(np.argmax(estimate.value[i + 1 :] >= probability + reach))
    slope = (estimate.value[high] - estimate.value[low]) / (times[high] - times[low])
    for _ in range(4):
        times = np.linspace(times[i], times[i + 1], 33)
        estimate = chances(times)
        i = np.flatnonzero(estimate.value[:-1] < probability).max(initial=0)
    return float(times[i + 1]), float(estimate.mcse[i + 1] / slope) if slope > 0 else np.inf
