"""Forecasts: what the concentration could be at stated times, under stated doses."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Matrix, Numbers, TableLike, Times
from pkpred.display import Display, Displayed
from pkpred.engine import random
from pkpred.engine.threads import resolve_threads
from pkpred.errors import Finding, PkpredError
from pkpred.forecasting.adherence import Adherence
from pkpred.forecasting.diagnostics import Diagnostics, diagnose
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.event_tables import Doses
from pkpred.forecasting.from_latent import GivenLatent
from pkpred.forecasting.predictions import Predictions, read_time_sd
from pkpred.forecasting.scenario import Scenario
from pkpred.forecasting.summary import in_brief, summary_columns
from pkpred.inference.averaging import AnyPosterior, batch_of
from pkpred.inference.posterior import QUANTILES


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Displayed):
    """Latent and measured distributions at some times. Made by `forecast` or `Forecast.from_latent`.

    Attributes
    ----------
    times : (times,) in the model's unit, in the order asked.
    latent : the model's concentration; its spread comes from the parameters alone.
    measured : what a laboratory would report: the latent value with residual error.
    conditions : what the forecast holds under, in words.
    """

    times: np.ndarray
    source: Predictions | GivenLatent

    @classmethod
    def from_latent(
        cls,
        values: Numbers | Matrix,
        error: Mapping[str, Any],
        weights: Numbers | None = None,
        seed: int | None = None,
        *,
        times: Numbers | None = None,
        chains: Numbers | None = None,
        unit: str = "mg/L",
        threads: int | None = None,
    ) -> "Forecast":
        """Return a forecast from latent draws made anywhere, shaped (draws,) or (draws, times).

        ``error`` is a dict like a model's [error] table; a term may be one number or one for each draw.
        ``times`` default to 1, 2, ..., but correlation_time needs the real ones.
        """
        seed = random.resolve_seed(seed)
        threads = resolve_threads(threads)
        source = GivenLatent.read(values, error, weights, chains, times, str(unit), seed, threads)
        return cls(source.times, source)

    @property
    def latent(self) -> Distribution:
        return self.source.latent

    @property
    def measured(self) -> Distribution:
        return self.source.measured

    @property
    def scenario(self) -> Scenario | None:
        """The posterior, regimens and other arguments behind the forecast; None for given latent values."""
        return self.source.scenario if isinstance(self.source, Predictions) else None

    @property
    def clock_times(self) -> pd.DatetimeIndex | None:
        """The times on the clock, if the records have dates."""
        return self.scenario.posterior.records.clock_times(self.times) if self.scenario else None

    @property
    def conditions(self) -> Mapping[str, str]:
        return self.source.describe()

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of `diagnostics`, at its default precision."""
        return self.diagnostics().findings

    def summary(
        self,
        quantiles: Sequence[float] = QUANTILES,
        *,
        above: Numbers | None = None,
        below: Numbers | None = None,
    ) -> pd.DataFrame:
        """Return a row for each time and kind (latent, then measured), with a Monte Carlo error for every figure.

        ``above`` and ``below`` add ``p_above`` and ``p_below``, and together ``p_within`` for the range from
        one to the other. ``p_below_limit`` appears when a limit of quantification is known.
        """
        parts = [self.latent, self.measured] if self.source.measurable else [self.latent]
        columns = summary_columns(parts, quantiles, above, below, self.source.limits)
        return pd.DataFrame({**self._time_columns(len(parts)), **columns})

    def _time_columns(self, repeats: int) -> dict[str, Any]:
        """Return the column of times, and that of clock times if there are dates, with each time repeated."""
        clock = self.clock_times
        columns = {"time": self.times.repeat(repeats)}
        return columns if clock is None else {**columns, "clock": clock.repeat(repeats)}

    def diagnostics(self, *, precision: float | None = None) -> Diagnostics:
        """Check the forecast and its inputs, and return a table with a row for each time, and findings.

        ``precision`` is the Monte Carlo error wanted of the latent mean, as a share of that mean. By default
        it must be within 5% of the latent SD, which 400 effective draws reach.
        """
        wanted = None if precision is None else arguments.between(precision, "precision", 1e-9, 1)
        columns, findings = diagnose(self.source, wanted)
        return Diagnostics(pd.DataFrame({**self._time_columns(1), **columns}), findings, self.conditions)

    def plot(self, **options: Any) -> Any:
        """Draw the forecast with matplotlib; see `pkpred.plot_forecast`."""
        # The report is built on this module, so it is reached as a user would reach it.
        return importlib.import_module("pkpred").plot_forecast(self, **options)

    def display(self) -> Display:
        title = "Forecast"
        if self.scenario:
            posterior = self.scenario.posterior
            if all(member.quality.method == "prior" for _, member in posterior.members):
                title = "Prior forecast"
            title += f" for subject {posterior.records.ids[0]}"
        return Display(title, in_brief(self.summary()), self.conditions, self.findings)


def forecast(
    posterior: AnyPosterior,
    times: Times,
    doses: Doses | None = None,
    seed: int | None = None,
    threads: int | None = None,
    *,
    output: str | None = None,
    adherence: Adherence | None = None,
    covariates: TableLike | None = None,
    time_sd: float = 0.0,
) -> Forecast:
    """Return the posterior predictive distribution of the concentration at some times.

    Parameters
    ----------
    times
        Numbers in the model's unit, or clock times if the records have dates. A time equal to that of an
        unlagged dose is before the dose.
    doses
        A `Regimen` or a list of them. They replace every recorded dose from their first start on, and may
        not start before the last level.
    seed
        The same seed gives the same draws on any number of threads. None draws one, and records it.
    threads
        By default as many as there are processors, when the job is large enough to gain.
    output
        Which output, for a model that has several.
    adherence
        How the doses of ``doses``, or without them the recorded doses after the last level, may go wrong.
    covariates
        Supposed future values, such as ``{"SCR": 2.0}``, in the model's units. They hold from the first
        future dose (without ``doses``, from the last row), or from the times in a TIME column. A value may
        be an expression, as in ``{"X": "daily_dose / WT"}``; or sessions, during which it is 1 and between which it
        is 0, as in ``{"HD": {"start": 49, "every": 48, "duration": 4}}``.
    time_sd
        The SD of a normal error in each sampling time.
    """
    time_sd = read_time_sd(time_sd, batch_of(posterior).model.units) if time_sd else 0.0
    scenario = Scenario.of_one(
        posterior, doses, seed=seed, threads=threads, output=output, adherence=adherence,
        covariates=covariates, random_draws=time_sd > 0,
    )  # fmt: skip
    times = posterior.records.elapsed(times)
    if not times.size:
        raise PkpredError("times is empty; give at least one")
    return Forecast(times, Predictions.of(scenario, times[None], time_sd))
