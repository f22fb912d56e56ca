"""The measure of a target in each draw."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pkpred.dosing.criteria import Criterion
from pkpred.dosing.target import LEVELS, Target
from pkpred.dosing.windows import AUC, PEAK, TROUGH, Wanted, WindowedBranch
from pkpred.forecasting.distribution import chances
from pkpred.forecasting.predictions import measured_values
from pkpred.forecasting.scenario import Branch, Scenario

_EXPOSURES = {"auc": AUC, "average": AUC, "peak": PEAK, "trough": TROUGH}


def wanted_for(targets: Iterable[Target]) -> Wanted:
    """Return the exposures that some targets' measures need, beside any time above a level."""
    return frozenset(_EXPOSURES[target.measure] for target in targets if target.measure in _EXPOSURES)


def levels_for(targets: Iterable[Target]) -> tuple[float | None, ...]:
    """Return how long after a dose the levels among these measures are read."""
    return tuple(dict.fromkeys(target.after for target in targets if target.measure in LEVELS))


def measure(windowed: WindowedBranch, target: Target, scale: float = 1.0) -> np.ndarray:
    """Return the measure (subjects, draws) of the curve times a ``scale``; of a measured level, the latent one."""
    if target.is_share:
        share = windowed.share_above(target.level, target.free * scale)
        if target.upper is not None:
            return (share - windowed.share_above(target.upper, target.free * scale)).clip(min=0)
        return 1 - share if target.measure == "time_below" else share
    if target.measure in LEVELS:
        levels = windowed.at(windowed.level_times(target.after))
        raw = (levels.max if _judges_highest(target) else levels.min)(axis=1)
    else:
        raw = windowed.window()[:, _EXPOSURES[target.measure]]
    return raw * (scale * multiplier(windowed, target))


def measure_under(
    scenario: Scenario, branch: Branch, criterion: Criterion, waits: Sequence[float] | None = None
) -> np.ndarray:
    """Return a criterion's measure (subjects, draws) under the scenario's plans.

    A window from the start is put off by each subject's ``waits``.
    """
    spans = [criterion.after(wait).span for wait in waits or [0] * len(scenario.plans)]
    branch = dataclasses.replace(branch, output=branch.cohort.model.output_index(criterion.output))
    windowed = WindowedBranch.of(scenario, branch, scenario.plans, spans, wanted_for([criterion.target]))
    return measure(windowed, criterion.target)


def multiplier(windowed: WindowedBranch, target: Target) -> Any:
    """Return the factor that turns an area or a concentration into the measure. It broadcasts to (subjects, draws)."""
    per = 1.0 if target.measure == "average" else target.per
    scale = per / (windowed.last - windowed.first) if per else 1.0
    return scale * target.free / (1.0 if target.mic is None else windowed.thresholds(target.mic))


def limits_of(target: Target) -> tuple[float, float]:
    """Return the least and greatest values in a target's range, which includes its ends to within rounding."""
    low = -np.inf if target.above is None else target.above * (1 - 1e-12)
    high = np.inf if target.below is None else target.below * (1 + 1e-12)
    return low, high


def _judges_highest(target: Target) -> bool:
    """Say whether a target judges the highest of a cycle's levels, one to each interval, and not the lowest.

    With one limit it is the one that fares worst. With two, a level after a dose is a peak, and one before a trough.
    """
    if (target.above is None) == (target.below is None):
        return target.after is not None
    return (target.above is None) == (target.at_most is None)


def has_plain_error(branch: Branch) -> bool:
    """Return whether the residual SD of a branch's output follows from its latent value alone."""
    return branch.cohort.compiled.outputs[branch.output].scale is not None


def measured_chances(windowed: WindowedBranch, target: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the latent level, and the chances that a measured one is below and above the range.

    Each is (subjects, draws).
    """
    branch = windowed.branch
    times = windowed.level_times(target.after)
    if has_plain_error(branch):
        latent = windowed.at(times)
        sds = None
    else:
        measurable = branch.cohort.compiled.outputs[branch.output].measurable
        latent, sds = windowed.simulate(windowed.schedule(times), sds=measurable)
    judged = (latent.argmax if _judges_highest(target) else latent.argmin)(axis=1)[:, None]
    latent = np.take_along_axis(latent, judged, 1)
    sds = None if sds is None else np.take_along_axis(sds, judged, 1)
    unbounded = np.isinf(latent)
    finite = (None if part is None else np.where(unbounded, 1.0, part) for part in (latent, sds))
    measured = measured_values(windowed.scenario, branch, times[:, :1], *finite)  # type: ignore[arg-type]
    below, above = np.zeros((2, *latent[:, 0].shape))
    if target.above is not None:
        below = np.where(unbounded[:, 0], 0.0, chances(measured, below=target.above / target.free))
    if target.below is not None:
        above = np.where(unbounded[:, 0], 1.0, chances(measured, above=target.below / target.free))
    return latent[:, 0] * target.free, below, above
