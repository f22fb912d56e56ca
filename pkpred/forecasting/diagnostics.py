"""Checks of a forecast: a table of figures for each time, and findings where one calls for attention."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pkpred.display import Display, Displayed
from pkpred.engine.schedule import Kind
from pkpred.errors import Finding
from pkpred.forecasting.course import Course
from pkpred.forecasting.distribution import Distribution, conditional_means, normal_scores
from pkpred.forecasting.plug_in import plug_in
from pkpred.forecasting.shape import measure_shape, unexplained_jumps

_NEGATIVE = 0.025  # then the 95% interval holds negative values
_RESIDUAL_ALARM = 5.5  # standard errors: under 1 in 10,000 over a thousand times
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Displayed):
    """``table`` has a row for each time; docs/diagnostics.md explains its columns and the ``findings``."""

    table: pd.DataFrame
    findings: tuple[Finding, ...]

    def display(self) -> Display:
        return Display("Diagnostics" + ": no findings" * (not self.findings), self.table, {}, self.findings)


def diagnose(
    times: np.ndarray,
    latent: Distribution,
    measured: Distribution | None,
    courses: list[Course],
    parts: list[Distribution],
    precision: float | None,
) -> tuple[Columns, tuple[Finding, ...]]:
    """``parts`` has each course's measured distribution, or latent if none; given latent values have neither."""
    mean, sd = latent.mean(), latent.sd().value
    # Given latent values have no parameters behind them: the mean is their only point estimate.
    point = sum(course.branch.weight * plug_in(course) for course in courses) if courses else mean.value
    columns = {
        "plug_in": np.asarray(point),
        "latent_mean": mean.value,
        "gap": mean.value - point,
        "mcse": mean.mcse,
    }
    columns |= _variances(measured or latent, courses, parts)
    wanted = 0.05 * sd if precision is None else precision * np.abs(mean.value)
    shortfall = np.divide(mean.mcse, wanted, out=np.zeros(len(times)), where=wanted > 0)
    columns["draws_needed"] = np.ceil(latent.weighting.draws * shortfall**2).clip(1, 1e18).astype(np.int64)
    median, multimodal, tail = measure_shape(latent)
    empty = (mean.value == 0) & (sd == 0)

    def at(code: str, where: np.ndarray, message: str) -> Iterator[Finding]:
        if where.any():
            listed = ", ".join(f"{time:g}" for time in times[where][:3])
            more = f" and {where.sum() - 3} more" * int(where.sum() > 3)
            yield Finding(code, f"at time {listed}{more}, {message}")

    needed = f"about {columns['draws_needed'].max():,} draws would reach it"
    asked = "5% of the latent SD" if precision is None else f"{100 * precision:g}% of it"
    findings = [
        *at(
            "multimodal",
            multimodal,
            "the latent value has more than one mode, so its mean misleads; look at the distribution",
        ),
        *at("tail", tail, "the latent value has an extreme tail that rules its mean and SD; use quantiles"),
        *at(
            "jump",
            unexplained_jumps(times, median, courses),
            "the latent value jumps, and no dose, reset or covariate change explains it",
        ),
        *at(
            "precision", shortfall > 1, f"the Monte Carlo error of the latent mean is above {asked}; {needed}"
        ),
        *at(
            "no_dose",
            empty & _undosed(times, courses),
            "no dose comes earlier, so the latent value is zero; are the times on the records' clock?",
        ),
        *at(
            "plug_in",
            np.isnan(point),
            "the model cannot be run at its mean parameters, so plug_in and gap are NaN",
        ),
    ]
    if measured is not None:
        columns["measured_mean"], negative = measured.mean().value, measured.prob(below=0).value
        residual, disagrees = _residuals(measured)
        columns |= {"p_negative": negative, **residual}
        worst = negative[~empty].max(initial=0)
        findings += [
            *at(
                "negative",
                (negative > _NEGATIVE) & ~empty,
                f"a measured value is negative with probability up to {worst:.3g}; none is clipped",
            ),
            *at(
                "tail",
                ~np.isfinite(measured.sd().value),
                "the error model's tails make the measured SD infinite; use quantiles",
            ),
            *at("residuals", disagrees, "the simulated residuals do not follow the stated error model"),
        ]
    if courses:
        findings += courses[0].future.findings()
    first = ["plug_in", "latent_mean", "gap", "mcse", *["measured_mean"] * (measured is not None)]
    return {**{name: columns[name] for name in first}, **columns}, tuple(dict.fromkeys(findings))


def _variances(whole: Distribution, courses: list[Course], parts: list[Distribution]) -> Columns:
    """The variance, split by its sources."""
    between, within = whole.variance_split()
    columns = {}
    if len(courses) > 1:
        means = np.array([part.mean().value for part in parts])
        with np.errstate(invalid="ignore"):
            spread = (
                np.array([course.branch.weight for course in courses]) @ (means - whole.mean().value) ** 2
            )
        columns["var_model"] = np.where(np.isfinite(between), spread, 0)

    def redrawn(dosing: int, timing: int) -> np.ndarray:
        """Half the mean squared difference between replicates is the variance of what was drawn again."""
        total = np.zeros(len(whole))
        for course, part in zip(courses, parts, strict=True):
            latent, sds = course.simulate(dosing, timing)
            again = conditional_means(course.measured(latent, sds)) if part.kind == "measured" else latent
            total += (
                course.branch.weight
                * ((again - conditional_means(part)) ** 2 * part.weighting.weights).sum(axis=1)
                / 2
            )
        return total

    if courses and courses[0].time_sd:
        columns["var_timing"] = redrawn(0, 1)
    if courses and courses[0].future.adherence:
        columns["var_dosing"] = (redrawn(1, 1) - columns.get("var_timing", 0)).clip(min=0)
    others = sum(columns.values(), np.zeros(len(whole)))
    # Replicates are noisy, and must not claim more than there is.
    share = np.minimum(1, np.divide(between, others, out=np.ones(len(whole)), where=others > 0))
    columns = {name: part * share for name, part in columns.items()}
    return {"var_parameter": (between - others).clip(min=0), **columns, "var_residual": within}


def _residuals(measured: Distribution) -> tuple[Columns, np.ndarray]:
    """The mean and SD of the simulated residuals as normal scores, and where either is too far from 0 and 1."""
    scores = normal_scores(measured)
    count = (~np.isnan(scores)).sum(axis=1)
    mean = np.nansum(scores, axis=1) / count.clip(min=1)
    square = np.nansum(scores * scores, axis=1) / count.clip(min=1)
    # The cube root of a chi-square over its degrees of freedom is nearly normal (Wilson and Hilferty).
    variance = 2 / (9 * count.clip(min=1))
    errors = np.maximum(
        np.abs(mean) * np.sqrt(count), np.abs(np.cbrt(square) - 1 + variance) / np.sqrt(variance)
    )
    return {"residual_mean": mean, "residual_sd": np.sqrt(square)}, (count > 0) & (errors > _RESIDUAL_ALARM)


def _undosed(times: np.ndarray, courses: list[Course]) -> np.ndarray:
    """Where zero is no surprise: at the very time of the first dose, or inside a lag after it."""
    if not courses:
        return np.zeros(len(times), bool)
    events = courses[0].schedule.events
    doses = events["time"][(events["kind"] == Kind.DOSE) | (events["kind"] == Kind.STEADY)]
    resets = events["time"][events["kind"] == Kind.RESET]
    last_dose, last_reset = (
        np.append(-np.inf, np.sort(x))[np.searchsorted(np.sort(x), times, "right")] for x in (doses, resets)
    )
    return (last_dose == -np.inf) | (last_reset > last_dose)
