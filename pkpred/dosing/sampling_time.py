"""When the next level would tell most about a target."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from pkpred import limits
from pkpred.arguments import TableLike, Times, Window
from pkpred.display import Display
from pkpred.dosing.criteria import place
from pkpred.dosing.measures import measure_under
from pkpred.dosing.scenario_result import ScenarioResult
from pkpred.dosing.scoring import (
    NEGLIGIBLE,
    VALUE,
    WITHIN,
    batch_count,
    clear_margin,
    deviations_of,
    tally_values,
)
from pkpred.dosing.target import Target, TargetLike, as_target
from pkpred.dosing.timing import clock_time
from pkpred.errors import PkpredError, SolverError, hint
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.distribution import chances_below
from pkpred.forecasting.event_tables import Doses
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.averaging import AnyPosterior, check_posterior

_MOST_TIMES = 2_000
# A future level falls in one of 80 classes, whose edges are about evenly spaced in normal scores.
_SCORES = np.linspace(-3.3, 3.3, 79)
_KNOTS = _SCORES[::13]  # where the edges are exact quantiles


@dataclass(frozen=True, eq=False, repr=False)
class SamplingTimes(ScenarioResult):
    """What a level at each of some times is expected to tell about a target. Made by `best_sampling_time`.

    Attributes
    ----------
    time, clock : the best time, and that on the clock if the records have dates.
    sd : the present SD of the target's measure.
    table : a row for each time: ``sd_after``, the root of the variance expected to remain; ``reduction``, the
        share of the variance expected to go; and its paired ``difference`` from the best time's.
    """

    scenario: Scenario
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
        return clock_time(self.scenario, self.time)

    @cached_property
    def table(self) -> pd.DataFrame:
        clock, best = (
            self.scenario.posterior.records.clock_times(self.times),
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
        posterior = self.scenario.posterior
        when = posterior.records.time_text(self.time, posterior.model.units.time)
        after = self.sd * np.sqrt(1 - self.reduction[self.best])
        return self._after_doubts(
            f"A level at {when} tells most about {self.target.event}: "
            f"it is expected to bring the SD from {self.sd:.3g} to {after:.3g}."
        )

    def display(self) -> Display:
        return Display(self.statement, self.table, self.conditions, self.findings)


def best_sampling_time(
    posterior: AnyPosterior,
    times: Times,
    target: TargetLike,
    doses: Doses | None = None,
    *,
    window: Window | None = None,
    from_start: bool = False,
    seed: int | None = None,
    threads: int | None = None,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> SamplingTimes:
    """At which of ``times`` one more level would most reduce the variance of the aim under ``doses``.

    Every result that the level could have is weighed by its probability, and the draws are reweighted by it.
    ``output`` is the one to be sampled. The other arguments are those of `forecast` and `compare`.
    """
    aim = as_target(target, check_posterior(posterior).model, window, from_start)
    scenario = Scenario.of_one(
        posterior, doses, seed=seed, threads=threads, output=output or aim.output, adherence=adherence,
        covariates=covariates, random_draws=aim.is_random,
    )  # fmt: skip
    scenario.check_advice()
    records = posterior.records
    times = records.elapsed(times)
    if not times.size:
        raise PkpredError("times is empty; give at least one")
    limits.check(len(times), _MOST_TIMES, "sampling times")
    if aim.from_start and not scenario.regimens:
        raise PkpredError("a window from the start needs " + hint("doses") + " to start from")
    begins = float(scenario.starts[0]) if scenario.regimens else 0.0
    criterion = place(aim, records, begins, output)[0]
    values = []
    for branch in scenario.branches:
        found, weights = measure_under(scenario, branch, criterion)[0], branch.draws.weighting.weights[0]
        if branch.shares[0] * weights[np.isinf(found)].sum() > NEGLIGIBLE:
            raise SolverError("some draws have no steady state under these doses; give the target a window")
        values.append(np.minimum(found, found[np.isfinite(found)].max(initial=0)))
    return SamplingTimes(scenario, aim, times, *_expected_gain(Predictions.of(scenario, times[None]), values))


def _remaining(source: Predictions, weights: list[np.ndarray], centred: list[np.ndarray]) -> list[np.ndarray]:
    """For each model, (times, draws): the expected square of the draw's distance from the updated mean."""
    knots = source.measured.quantile([NormalDist().cdf(z) for z in _KNOTS]).value.T
    remaining = [np.empty((len(knots), len(x))) for x in centred]
    below = [np.empty((len(_SCORES), len(x))) for x in centred]
    terms = [np.array([w, w * x]) for w, x in zip(weights, centred, strict=True)]
    for time, limit in enumerate(source.limits):
        edges = np.fmax(np.interp(_SCORES, _KNOTS, knots[time]), limit)  # all results below it read alike
        for part, chance in zip(source.measured_parts, below, strict=True):
            chances_below(part, time, edges, chance)
        sums = sum(np.vecdot(chance[:, None], own) for chance, own in zip(below, terms, strict=True))
        share, moment = np.diff(sums, axis=0, prepend=[[0, 0]], append=[[1, 0]]).T
        updated = np.where(share > 1e-12, moment, 0) / share.clip(min=1e-12)
        powers = np.array([updated, updated**2])
        for own, chance, x in zip(remaining, below, centred, strict=True):
            mean, square = powers[:, -1:] - np.einsum("pc,cd->pd", np.diff(powers), chance)  # summed by parts
            own[time] = x * x - 2 * x * mean + square
    return remaining


def _expected_gain(source: Predictions, values: list[np.ndarray]) -> tuple[float, np.ndarray, np.ndarray]:
    """The SD of each model's ``values`` together, and the share of their variance that a level at each time
    removes (times,), with its deviations (times, batches)."""
    branches = source.scenario.branches
    weights = [branch.shares[0] * branch.draws.weighting.weights[0] for branch in branches]
    mean = sum(w @ x for w, x in zip(weights, values, strict=True))
    centred = [x - mean for x in values]
    variance = float(sum(w @ x**2 for w, x in zip(weights, centred, strict=True)))
    if variance <= 1e-24 * mean**2:
        raise PkpredError(
            "the target's measure is the same in every draw, so no level can tell more about it"
        )
    remaining = _remaining(source, weights, centred)
    left: Any = sum(r @ w for r, w in zip(remaining, weights, strict=True)) / variance
    deviations = np.zeros((len(left), max(batch_count(branch.draws.weighting) for branch in branches)))
    for branch, r, x in zip(branches, remaining, centred, strict=True):
        weighting = branch.draws.weighting
        sums = np.vstack(
            [tally_values(weighting, terms[None]) for terms in (left[:, None] * x**2 - r) / variance]
        )
        spread = deviations_of(sums[:, VALUE], sums[:, WITHIN], weighting.exact)
        deviations[:, : spread.shape[1]] += branch.shares[0] * spread
    return variance**0.5, (1 - left).clip(0, 1), deviations
