"""What is doubtful about the forecast of each subject."""

from collections.abc import Callable

import numpy as np

from pkpred.engine.schedule import Kind
from pkpred.errors import Finding, worst_first
from pkpred.forecasting.distribution import Distribution
from pkpred.forecasting.from_latent import GivenLatent
from pkpred.forecasting.predictions import Predictions
from pkpred.forecasting.shape import measure_shape, unexplained_jumps

_NEGATIVE = 0.025  # with a higher probability of a negative value, the 95% interval holds some
LatentSource = Predictions | GivenLatent


def draws_needed(latent: Distribution, precision: float | None) -> np.ndarray:
    """Return how many draws would bring the Monte Carlo error of each mean within ``precision``.

    That is a share of the mean. With None, the error must be within 5% of the SD.
    """
    mean = latent.mean()
    wanted = 0.05 * latent.sd().value if precision is None else precision * np.abs(mean.value)
    shortfall = np.divide(mean.mcse, wanted, out=np.zeros(len(latent)), where=wanted > 0)
    return np.ceil(latent.weighting.draws * shortfall**2).clip(1, 1e18).astype(np.int64)


def at_times(source: LatentSource, subject: int, code: str, where: np.ndarray, message: str) -> Finding:
    """Return a finding that names those of a subject's times that ``where`` marks."""
    times = list(dict.fromkeys(np.atleast_2d(source.times)[subject][where].tolist()))
    records = source.scenario.batch.records if isinstance(source, Predictions) else None
    listed = ", ".join(
        records.time_text(time, subject=subject) if records else f"{time:g}" for time in times[:3]
    )
    if len(times) > 3:
        listed += f" and {len(times) - 3} more"
    return Finding(code, f"at time {listed}, {message}")


def forecast_findings(
    source: LatentSource, precision: float | None = None, *, screen: bool = False
) -> list[list[Finding]]:
    """Return each subject's findings about the forecast itself and about its scenario, the worst first."""
    latent = source.latent
    shape = np.atleast_2d(source.times).shape
    by_subject: list[list[Finding]] = [[] for _ in range(shape[0])]

    def note(code: str, where: np.ndarray, message: str | Callable[[int], str]) -> None:
        where = where.reshape(shape)
        for subject in np.flatnonzero(where.any(axis=1)).tolist():
            text = message if isinstance(message, str) else message(subject)
            by_subject[subject].append(at_times(source, subject, code, where[subject], text))

    median, multimodal, tail = measure_shape(latent)
    empty = ((latent.mean().value == 0) & (latent.sd().value == 0)).reshape(shape)
    needed = draws_needed(latent, precision).reshape(shape)
    tolerance = "5% of the latent SD" if precision is None else f"{100 * precision:g}% of it"
    note(
        "multimodal",
        multimodal,
        "the latent value has more than one mode, so its mean misleads; look at the distribution",
    )
    note("tail", tail, "the latent value has an extreme tail that rules its mean and SD; use quantiles")
    note(
        "jump",
        _jumps(source, median.reshape(shape)),
        "the latent value jumps, and no dose, reset or covariate change explains it",
    )
    note(
        "precision",
        needed > latent.weighting.draws,
        lambda subject: (
            f"the Monte Carlo error of the latent mean is above {tolerance}; "
            f"about {needed[subject].max():,} draws would reach it"
        ),
    )
    note(
        "no_dose",
        _undosed(source, empty),
        "no dose comes earlier, so the latent value is zero; are the times on the records' clock?",
    )
    if source.measurable:
        negative = np.where(empty, 0, source.measured.prob(below=0).value.reshape(shape))
        note(
            "negative",
            negative > _NEGATIVE,
            lambda subject: (
                f"a measured value is negative with probability up to {negative[subject].max():.3g}; "
                "none is clipped"
            ),
        )
        note(
            "tail",
            ~np.isfinite(source.measured.sd().value),
            "the error model's tails make the measured SD infinite; use quantiles",
        )
    if isinstance(source, Predictions):
        for findings, of_scenario in zip(by_subject, source.scenario.findings(screen=screen), strict=True):
            findings += of_scenario
    return [list(worst_first(findings)) for findings in by_subject]


def _jumps(source: LatentSource, median: np.ndarray) -> np.ndarray:
    """Return (subjects, times) where the median jumps with no event to explain it."""
    if not isinstance(source, Predictions):
        return unexplained_jumps(source.times, median[0], [], True)
    scenario = source.scenario
    jumps = np.zeros(median.shape, bool)
    may_rise = scenario.adherence is not None or any(
        branch.cohort.compiled.dosing for branch in scenario.branches
    )
    if median.shape[1] >= 4:
        for subject, times in enumerate(source.times):
            schedules = [schedule.of_subject(subject) for schedule in source.schedules]
            jumps[subject] = unexplained_jumps(times, median[subject], schedules, may_rise)
    return jumps


def _undosed(source: LatentSource, empty: np.ndarray) -> np.ndarray:
    """Return (subjects, times) where the latent value is ``empty`` because no dose comes earlier.

    Zero is no surprise at the very time of the first dose, or inside a lag after it.
    """
    undosed = np.zeros(empty.shape, bool)
    if not isinstance(source, Predictions):
        return undosed
    for subject in np.flatnonzero(empty.any(axis=1)).tolist():
        events = source.schedules[0].of_subject(subject)
        doses = events["time"][(events["kind"] == Kind.DOSE) | (events["kind"] == Kind.STEADY)]
        resets = events["time"][events["kind"] == Kind.RESET]
        last_dose = _latest(doses, source.times[subject])
        last_reset = _latest(resets, source.times[subject])
        undosed[subject] = empty[subject] & ((last_dose == -np.inf) | (last_reset > last_dose))
    return undosed


def _latest(moments: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the latest of some moments at or before each time, or -inf where there is none."""
    moments = np.sort(moments)
    return np.append(-np.inf, moments)[np.searchsorted(moments, times, "right")]
