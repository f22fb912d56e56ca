"""When a level will have fallen far enough, and when the next one is best taken."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments, limits
from pkpred.display import Display, Displayed
from pkpred.dosing.candidates import start_of
from pkpred.dosing.measures import Run, day_length, place
from pkpred.dosing.scoring import Batches, clear_margin
from pkpred.dosing.target import LEVELS, Target, as_target
from pkpred.engine.schedule import last_fixed_row
from pkpred.errors import Finding, PkpredError, SolverError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.course import Course
from pkpred.forecasting.estimate import Estimate
from pkpred.forecasting.forecast import Modelled
from pkpred.forecasting.future import Future
from pkpred.inference.averaging import AnyPosterior, check_posterior

_SEARCHED_DAYS = (2, 8, 32, 128, 512)
_MOST_TIMES = 2_000
# Edges of the classes of a future level: 80 of them, evenly spaced in normal scores.
_EDGES = [NormalDist().cdf(z) for z in np.linspace(-3.3, 3.3, 79)]


def _modelled(future: Future, times: np.ndarray) -> Modelled:
    courses = [Course(future, branch, times, 0.0) for branch in future.branches]
    return Modelled(future, courses, [course.simulate() for course in courses])


def _clock(future: Future, time: float | None) -> pd.Timestamp | None:
    times = None if time is None else future.posterior.records.clock_times(time)
    return None if times is None else times[0]


def _when(future: Future, time: float) -> str:
    clock = _clock(future, time)
    return f"{time:.5g} {future.posterior.model.units.time}" + (f" ({clock:%Y-%m-%d %H:%M})" if clock else "")


@dataclass(frozen=True, eq=False, repr=False)
class TimeBelow(Displayed):
    """Made by `time_below`.

    Attributes
    ----------
    time, mcse : the time and its Monte Carlo error; None if the probability is not reached by ``until``.
    clock : that time on the clock, if the records have dates.
    start, until : the times that were searched.
    """

    future: Future
    level: float
    kind: str
    probability: float
    start: float
    until: float
    time: float | None
    mcse: float | None

    @property
    def clock(self) -> pd.Timestamp | None:
        return _clock(self.future, self.time)

    @property
    def statement(self) -> str:
        event = f"below {self.level:g} {self.future.unit} with probability {self.probability:g}"
        if self.time is None:
            return f"The {self.kind} level is not {event} by {_when(self.future, self.until)}."
        if self.time == self.start:
            return (
                f"The {self.kind} level is already {event} at {_when(self.future, self.time)}, and stays so."
            )
        return f"The {self.kind} level is {event} from {_when(self.future, self.time)}, ± {self.mcse:.2g}."

    @property
    def conditions(self) -> Mapping[str, str]:
        return self.future.describe()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.future.posterior.findings

    def display(self) -> Display:
        return Display(self.statement, pd.DataFrame(), self.conditions, self.findings)


def _last_dose(future: Future) -> float:
    """When the last dose starts; infinite if doses never end."""
    branch = future.branches[0]
    rows, planned = branch.cohort.rows, branch.planned
    rows = rows[(rows["period"] == rows["period"][-1]) & (rows["amount"] > 0)]
    replaced = planned["time"].min(initial=np.inf)
    rows, planned = rows[rows["time"] < replaced], planned[planned["amount"] > 0]
    if any(regimen.amount == np.inf for regimen in future.regimens):
        return np.inf
    repeats = np.ceil((replaced - rows["time"]) / np.where(rows["interval"] > 0, rows["interval"], 1))
    recorded = rows["time"] + (np.minimum(rows["count"], repeats) - 1) * rows["interval"]
    ends = planned["time"] + (planned["count"] - 1) * planned["interval"]
    return float(np.append(recorded, ends).max(initial=-np.inf))


def time_below(
    posterior: AnyPosterior,
    level: float,
    doses: Any = None,
    *,
    kind: str = "latent",
    probability: float = 0.9,
    start: Any = None,
    until: Any = None,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: Any = None,
) -> TimeBelow:
    """The time from which the level is below a value with a given probability, and stays so.

    Parameters
    ----------
    doses
        As in `forecast`. ``Regimen(0, start=48)`` holds the recorded doses from 48 on.
    kind
        "latent" for the concentration itself, or "measured" for what a laboratory would report.
    start, until
        The times to search. By default from the last dose or level, for up to 512 days.

    The other arguments are those of `forecast`.
    """
    future = Future.of(
        posterior,
        doses,
        seed=seed,
        threads=threads,
        output=output,
        adherence=adherence,
        covariates=covariates,
    )
    records, day = posterior.records, day_length(posterior.model.units.time)
    level, kind = arguments.between(level, "level", 0), arguments.choice(kind, "kind", LEVELS)
    if not 0 < arguments.number(probability, "probability") < 1:
        raise PkpredError(f"probability is {probability}; it must be above 0 and below 1, such as 0.9")
    dosed, fixed = _last_dose(future), last_fixed_row(records)
    if dosed == np.inf and (start is None or until is None):
        raise PkpredError("the doses never end; give the regimen a count, or give start= and until=")
    first = max(dosed, float(records.time[fixed or 0]))
    first = first if start is None else arguments.number(records.elapsed(start), "start")
    ends = [max(first, dosed) + days * day for days in _SEARCHED_DAYS]
    ends = ends if until is None else [arguments.number(records.elapsed(until), "until")]
    if ends[0] <= first:
        raise PkpredError(f"until is {ends[0]:g}; it must be after the start, {first:g}")

    def chances(times: np.ndarray) -> tuple[Estimate, bool]:
        source = _modelled(future, times)
        before, after = source.latent().mean().value[-2:]
        return getattr(source, kind)().prob(below=level), bool(after > before * (1 + 1e-6))

    for last in ends:
        # Close together at first, where a dose may lift the level only briefly.
        times = first + (last - first) * np.union1d(np.geomspace(1e-5, 1, 96), np.linspace(0, 1, 193))
        found, rising = chances(times)
        if found.value[-1] >= probability and not rising:
            break
    time, mcse = _crossing(times, found, probability, lambda times: chances(times)[0])
    return TimeBelow(future, level, kind, probability, first, last, time, mcse)


def _crossing(
    times: np.ndarray, found: Estimate, probability: float, chances: Callable[[np.ndarray], Estimate]
) -> tuple[float | None, float | None]:
    """The last time at which the probability rises to the one wanted, and its Monte Carlo error."""
    short = np.flatnonzero(found.value < probability)
    if not len(short):
        return float(times[0]), 0.0
    i = short[-1]
    if i == len(times) - 1:
        return None, None
    # The slope is taken over 0.02 of probability on either side, or as much as there is, to smooth its steps.
    reach = min(0.02, probability / 2, (1 - probability) / 2)
    low = np.flatnonzero(found.value[: i + 1] <= probability - reach).max(initial=0)
    high = i + 1 + int(np.argmax(found.value[i + 1 :] >= probability + reach))
    slope = (found.value[high] - found.value[low]) / (times[high] - times[low])
    for _ in range(4):
        times = np.linspace(times[i], times[i + 1], 33)
        found = chances(times)
        i = np.flatnonzero(found.value[:-1] < probability).max(initial=0)
    return float(times[i + 1]), float(found.mcse[i + 1] / slope) if slope > 0 else np.inf


@dataclass(frozen=True, eq=False, repr=False)
class SamplingTimes(Displayed):
    """What a level at each of some times is expected to tell about a target. Made by `best_sampling_time`.

    Attributes
    ----------
    time, clock : the best time, and that on the clock if the records have dates.
    sd : the present SD of the target's measure.
    table : a row for each time: ``sd_after``, the root of the variance expected to remain; ``reduction``, the
        share of the variance expected to go; and its paired ``difference`` from the best time's.
    """

    future: Future
    target: Target
    times: np.ndarray
    sd: float
    reduction: np.ndarray
    deviations: np.ndarray

    @property
    def best(self) -> int:
        return int(self.reduction.argmax())

    @property
    def time(self) -> float:
        return float(self.times[self.best])

    @property
    def clock(self) -> pd.Timestamp | None:
        return _clock(self.future, self.time)

    @cached_property
    def table(self) -> pd.DataFrame:
        clock, best = (
            self.future.posterior.records.clock_times(self.times),
            np.arange(len(self.times)) == self.best,
        )
        difference = self.reduction - self.reduction[self.best]
        error = np.linalg.norm(self.deviations - self.deviations[self.best], axis=1)
        return pd.DataFrame(
            {
                "time": self.times,
                **({} if clock is None else {"clock": clock}),
                "sd_after": self.sd * np.sqrt(1 - self.reduction),
                "reduction": self.reduction,
                "reduction_mcse": np.linalg.norm(self.deviations, axis=1),
                "best": best,
                "difference": difference,
                "difference_mcse": error,
                "too_close": ~best & (-difference <= clear_margin(self.deviations.shape[1]) * error),
            }
        )

    @property
    def statement(self) -> str:
        after = self.sd * np.sqrt(1 - self.reduction[self.best])
        return (
            f"A level at {_when(self.future, self.time)} tells most about {self.target.event}: "
            f"it is expected to bring the SD from {self.sd:.3g} to {after:.3g}."
        )

    @property
    def conditions(self) -> Mapping[str, str]:
        return self.future.describe()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.future.posterior.findings

    def display(self) -> Display:
        return Display(self.statement, self.table, self.conditions, self.findings)


def best_sampling_time(
    posterior: AnyPosterior,
    times: Any,
    target: Any,
    doses: Any = None,
    *,
    window: Any = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: Any = None,
) -> SamplingTimes:
    """At which of ``times`` one more level would most reduce the variance of the aim under ``doses``.

    Every result that the level could have is weighed by its probability, and the draws are reweighted by it.
    ``output`` is the one to be sampled. The other arguments are those of `forecast` and `compare`.
    """
    aim = as_target(target, check_posterior(posterior).model, window, from_start)
    future = Future.of(
        posterior, doses, seed=seed, threads=threads, output=output or aim.output, adherence=adherence,
        covariates=covariates, random_times=aim.is_random,
    )  # fmt: skip
    records = posterior.records
    times = np.array(records.elapsed(times))
    if not times.size:
        raise PkpredError("times is empty; give at least one")
    limits.check(len(times), _MOST_TIMES, "sampling times")
    if aim.from_start and not future.regimens:
        raise PkpredError("a window from the start needs doses= to start from")
    begins = min((start_of(regimen, records) for regimen in future.regimens), default=0.0)
    criterion = place(aim, records, begins, output)[0]
    values = []
    for branch in future.branches:
        asked = dataclasses.replace(branch, output=branch.cohort.model.output_index(criterion.output))
        values.append(Run.of(future, asked, future.regimens, criterion.span).values(aim))
    if not all(np.isfinite(each).all() for each in values):
        raise SolverError("some draws have no steady state under these doses; give the target a window")
    return SamplingTimes(future, aim, times, *_expected_gain(_modelled(future, times), values))


def _classes(source: Modelled) -> Iterator[list[np.ndarray]]:
    """For each class of the future level, each model's chance of it (times, draws)."""
    edges = source.measured().quantile(_EDGES).value
    if source.limit is not None:  # all results below the limit read alike
        edges = np.maximum(edges, source.limit)
    lower: list[Any] = [0.0] * len(source.courses)
    for edge in (*edges, np.inf):
        upper = [part.chances(below=edge) for part in source.measured_parts]
        yield [np.maximum(high - low, 0) for high, low in zip(upper, lower, strict=True)]
        lower = upper


def _expected_gain(source: Modelled, values: list[np.ndarray]) -> tuple[float, np.ndarray, np.ndarray]:
    """The SD of each model's ``values`` together, and the share of their variance that a level at each time
    removes (times,), with its deviations (times, batches)."""
    branches = source.future.branches
    weights = [branch.weight * branch.sample.weighting.weights[0] for branch in branches]
    mean = sum(w @ x for w, x in zip(weights, values, strict=True))
    centred = [x - mean for x in values]
    variance = float(sum(w @ x**2 for w, x in zip(weights, centred, strict=True)))
    if variance <= 1e-24 * mean**2:
        raise PkpredError(
            "the target's measure is the same in every draw, so no level can tell more about it"
        )
    remaining: list[Any] = [0.0] * len(branches)
    for chances in _classes(source):
        share = sum(chance @ w for chance, w in zip(chances, weights, strict=True))
        moment = sum(chance @ (w * x) for chance, w, x in zip(chances, weights, centred, strict=True))
        updated = (moment / np.maximum(share, 1e-300))[:, None]
        remaining = [r + c * (x - updated) ** 2 for r, c, x in zip(remaining, chances, centred, strict=True)]
    left: Any = sum(r @ w for r, w in zip(remaining, weights, strict=True)) / variance
    batches = [Batches.of(branch.sample.weighting) for branch in branches]
    deviations = np.zeros((len(left), max(len(batch.weights) for batch in batches)))
    for branch, batch, r, x in zip(branches, batches, remaining, centred, strict=True):
        spread = batch.finish(batch.sums((left[:, None] * x**2 - r) / variance))[1]
        deviations[:, : spread.shape[1]] += branch.weight * spread
    return variance**0.5, (1 - left).clip(0, 1), deviations
