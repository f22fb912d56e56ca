"""One subject's exposure over a window."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import TableLike, Time
from pkpred.display import Display
from pkpred.dosing.criteria import place_window, span_text
from pkpred.dosing.scenario_result import ScenarioResult
from pkpred.dosing.thresholds import ThresholdLike, read_threshold
from pkpred.dosing.windows import AUC, PEAK, TROUGH, WindowedBranch
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.event_tables import Doses
from pkpred.forecasting.scenario import Branch, Scenario
from pkpred.forecasting.summary import in_brief, summary_columns
from pkpred.inference.averaging import AnyPosterior
from pkpred.inference.posterior import QUANTILES


def _with_many_draws(branch: Branch) -> Branch:
    """Return a branch with its draws repeated if its posterior is exact, so that each can take its own threshold."""
    if not branch.draws.weighting.exact:
        return branch
    return dataclasses.replace(branch, draws=branch.draws.repeated(4096))


@dataclass(frozen=True, eq=False, repr=False)
class Exposure(ScenarioResult):
    """Latent exposure from ``start`` to ``end``. Made by `exposure`.

    Attributes
    ----------
    auc, average : the area under the curve, and that over the window's length.
    peak, trough : the highest and lowest values anywhere in the window. A bolus at ``start`` is inside
        the window, and one at ``end`` is not.
    time_to_peak, time_to_trough : how long after ``start`` those are first reached.
    """

    scenario: Scenario
    start: float
    end: float
    _values: list[np.ndarray]  # of each branch, as `WindowedBranch.window` gives them

    def _measure(self, kind: str, unit: str, rows: list[np.ndarray]) -> Distribution:
        return self.scenario.pooled(
            self.scenario.distributions(kind, unit, [row[None, None] for row in rows])
        )

    @cached_property
    def auc(self) -> Distribution:
        unit = self.scenario.batch.model.units.area(self.scenario.unit)
        return self._measure("auc", unit, [values[AUC] for values in self._values])

    @cached_property
    def average(self) -> Distribution:
        return self._measure(
            "average", self.scenario.unit, [values[AUC] / (self.end - self.start) for values in self._values]
        )

    @cached_property
    def peak(self) -> Distribution:
        return self._measure("peak", self.scenario.unit, [values[PEAK] for values in self._values])

    @cached_property
    def trough(self) -> Distribution:
        return self._measure("trough", self.scenario.unit, [values[TROUGH] for values in self._values])

    @cached_property
    def _times_to_extremes(self) -> list[np.ndarray]:
        windows = _windowed_branches(self.scenario, self.start, self.end)
        return [windowed.times_to_extremes()[0] for windowed in windows]

    @cached_property
    def time_to_peak(self) -> Distribution:
        unit = self.scenario.batch.model.units.time
        return self._measure("time_to_peak", unit, [peak for peak, _ in self._times_to_extremes])

    @cached_property
    def time_to_trough(self) -> Distribution:
        unit = self.scenario.batch.model.units.time
        return self._measure("time_to_trough", unit, [trough for _, trough in self._times_to_extremes])

    def time_above(self, level: ThresholdLike, *, free: float = 1.0, fraction: bool = False) -> Distribution:
        """Return how long the free concentration is above a level, such as an MIC.

        Parameters
        ----------
        level
            A number; or its distribution, as ``{value: weight}`` or as a list of equally likely values.
        free
            The share of the concentration that is unbound.
        fraction
            Give a share of the window, from 0 to 1, in place of a time.
        """
        return self._time_beyond("time_above", level, free, fraction)

    def time_below(self, level: ThresholdLike, *, free: float = 1.0, fraction: bool = False) -> Distribution:
        """Return how long the free concentration is at or below a level. The arguments are those of `time_above`."""
        return self._time_beyond("time_below", level, free, fraction)

    def _time_beyond(self, kind: str, level: ThresholdLike, free: float, fraction: bool) -> Distribution:
        scenario = self.scenario
        length = self.end - self.start
        rows = []
        free = arguments.between(free, "free", 1e-9, 1)
        fraction = arguments.flag(fraction, "fraction")
        level = scenario.batch.model.units.levels(level, "level", scenario.unit)
        level = read_threshold(level, "level", positive=False)
        if isinstance(level, tuple):
            scenario = dataclasses.replace(scenario, branches=tuple(map(_with_many_draws, scenario.branches)))
        for windowed in _windowed_branches(scenario, self.start, self.end):
            above = windowed.share_above(level, free)[:, None]
            rows.append((above if kind == "time_above" else 1 - above) * (1 if fraction else length))
        unit = "" if fraction else scenario.posterior.model.units.time
        return scenario.pooled(scenario.distributions(kind, unit, rows))

    @property
    def conditions(self) -> Mapping[str, str]:
        posterior = self.scenario.posterior
        window = span_text(posterior.records, self.start, self.end, posterior.model.units.time)
        return {"window": window, **self.scenario.describe()}

    def summary(self, quantiles: Sequence[float] = QUANTILES) -> pd.DataFrame:
        """Return a row each for the AUC, average, peak and trough, with a Monte Carlo error for every figure."""
        return pd.DataFrame(
            summary_columns([self.auc, self.average, self.peak, self.trough], quantiles, None, None)
        )

    def display(self) -> Display:
        title = f"Latent exposure for subject {self.scenario.posterior.records.ids[0]}"
        return Display(title, in_brief(self.summary()), self.conditions, self.findings)


def exposure(
    posterior: AnyPosterior,
    start: Time,
    end: Time,
    doses: Doses | None = None,
    seed: int | None = None,
    threads: int | None = None,
    *,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
) -> Exposure:
    """Forecast the AUC, average, peak, trough, their times and the time above or below a level, between two times.

    The other arguments are those of `forecast`. For exposure at steady state, give a regimen with
    ``steady_state=True`` and a window of whole intervals from its start.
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
    first, last = place_window(posterior.records, start, end, scenario.starts)[0].tolist()
    return Exposure(
        scenario,
        first,
        last,
        [windowed.window()[0] for windowed in _windowed_branches(scenario, first, last)],
    )


def _windowed_branches(scenario: Scenario, first: float, last: float) -> list[WindowedBranch]:
    return [
        WindowedBranch(scenario, branch, np.array([[first]]), np.array([[last]]))
        for branch in scenario.branches
    ]
