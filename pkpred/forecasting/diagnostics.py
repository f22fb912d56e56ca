"""Checks of a forecast: a table of figures for each time, and findings where one calls for attention."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpred.arguments import Arrays
from pkpred.display import Display, Displayed
from pkpred.errors import Finding
from pkpred.forecasting.distribution import Distribution, conditional_means, normal_scores
from pkpred.forecasting.findings import LatentSource, at_times, draws_needed, forecast_findings
from pkpred.forecasting.plug_in import plug_in
from pkpred.forecasting.predictions import Predictions, measured_values
from pkpred.forecasting.scenario import Replicate

_RESIDUAL_ALARM = 5.5  # standard errors: under 1 in 10,000 over a thousand times


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Displayed):
    """The checks of a forecast: a ``table`` with a row for each time, and ``findings``.

    docs/reference/diagnostics.md explains both.
    """

    table: pd.DataFrame
    findings: tuple[Finding, ...]
    conditions: Mapping[str, str]

    def display(self) -> Display:
        return Display(
            "Diagnostics" if self.findings else "Diagnostics: no findings", self.table, {}, self.findings
        )


def diagnose(source: LatentSource, precision: float | None) -> tuple[Arrays, tuple[Finding, ...]]:
    """Return the columns and the findings of the diagnostics of a lone subject's forecast.

    Beside the findings of any forecast, there are those about the columns themselves.
    """
    mean = source.latent.mean()
    findings = forecast_findings(source, precision)[0]
    # Given latent values have no parameters behind them: the mean is their only point estimate.
    point = plug_in(source) if isinstance(source, Predictions) else mean.value
    columns = {"plug_in": point, "latent_mean": mean.value, "gap": mean.value - point, "mcse": mean.mcse}
    if np.isnan(point).any():
        message = "the model cannot be run at its mean parameters, so plug_in and gap are NaN"
        findings.append(at_times(source, 0, "plug_in", np.isnan(point), message))
    if source.measurable:
        columns["measured_mean"] = source.measured.mean().value
    columns |= _variances(source) | {"draws_needed": draws_needed(source.latent, precision)}
    if source.measurable:
        residual, disagrees = _residuals(source.measured)
        columns |= {"p_negative": source.measured.prob(below=0).value, **residual}
        if disagrees.any():
            message = "the simulated residuals do not follow the stated error model"
            findings.append(at_times(source, 0, "residuals", disagrees, message))
    return columns, tuple(findings)


def _variances(source: LatentSource) -> Arrays:
    """Return the columns that split the variance by its sources."""
    whole = source.measured if source.measurable else source.latent
    between, within = whole.variance_split()
    columns = _by_conditions(source, whole) if isinstance(source, Predictions) else {}
    others = sum(columns.values(), np.zeros(len(whole)))
    # Replicates are noisy, and must not claim more than there is.
    share = np.minimum(1, np.divide(between, others, out=np.ones(len(whole)), where=others > 0))
    columns = {name: part * share for name, part in columns.items()}
    return {"var_parameter": (between - others).clip(min=0), **columns, "var_residual": within}


def _by_conditions(source: Predictions, whole: Distribution) -> Arrays:
    """Return the variances due to the choice of model, the sampling time, adherence and future drift."""
    scenario = source.scenario
    parts = source.measured_parts if source.measurable else source.latent_parts
    shares = scenario.batch.shares[:, 0]
    columns = {}
    if len(parts) > 1:
        with np.errstate(invalid="ignore"):
            spread = shares @ (np.array([part.mean().value for part in parts]) - whole.mean().value) ** 2
        columns["var_model"] = np.where(np.isfinite(spread), spread, 0)

    def redrawn(replicate: Replicate) -> np.ndarray:
        """Return the variance of what a replicate draws again: half its mean squared difference from the first."""
        total = np.zeros(len(whole))
        for number, (branch, part) in enumerate(zip(scenario.branches, parts, strict=True)):
            latent, sds = source.simulate(number, replicate)
            again = latent[0]
            if source.measurable:
                again = conditional_means(measured_values(scenario, branch, source.times, latent, sds))
            total += shares[number] * (again - conditional_means(part)) ** 2 @ part.weighting.weights[0] / 2
        return total

    so_far = np.zeros(len(whole))
    for name, applies, replicate in (
        ("var_timing", source.time_sd, Replicate(1)),
        ("var_dosing", scenario.adherence, Replicate(1, 1)),
        ("var_drift", any(model.drift.names for model in scenario.batch.models), Replicate(1, 1, 1)),
    ):
        if applies:
            columns[name] = (redrawn(replicate) - so_far).clip(min=0)
            so_far += columns[name]
    return columns


def _residuals(measured: Distribution) -> tuple[Arrays, np.ndarray]:
    """Return the mean and SD of the simulated residuals as normal scores, and where either is too far from 0 and 1."""
    scores = normal_scores(measured)
    count = (~np.isnan(scores)).sum(axis=1)
    mean = np.nansum(scores, axis=1) / count.clip(min=1)
    square = np.nansum(scores * scores, axis=1) / count.clip(min=1)
    # The cube root of a chi-square over its degrees of freedom is nearly normal (Wilson and Hilferty).
    variance = 2 / (9 * count.clip(min=1))
    errors_of_mean = np.abs(mean) * np.sqrt(count)
    errors_of_sd = np.abs(np.cbrt(square) - 1 + variance) / np.sqrt(variance)
    errors = np.maximum(errors_of_mean, errors_of_sd)
    return {"residual_mean": mean, "residual_sd": np.sqrt(square)}, (count > 0) & (errors > _RESIDUAL_ALARM)
