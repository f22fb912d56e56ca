"""Shapes that make a summary mislead: several modes, an extreme tail, a jump that nothing explains."""

import numpy as np

from pkpred.engine.schedule import Kind, dose_lengths
from pkpred.forecasting.distribution import Distribution, rough_quantiles
from pkpred.inference.valleys import ENOUGH, GRID, effective_draws, have_valleys

_GRID = np.append(GRID, 0.99)
_EXTREME_TAIL = 12  # that of a log-normal with a log SD near 1.5


def measure_shape(latent: Distribution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each row the median, whether there are several modes, and whether the upper tail is extreme."""
    on_grid = rough_quantiles(latent, _GRID)
    quantiles = on_grid[:-1]
    top = on_grid[-1]
    median = quantiles[19]
    spread = quantiles[29] - quantiles[9]  # between the quartiles
    draws = effective_draws(latent.weighting)
    draws = draws.repeat(len(latent) // len(draws))
    multimodal = have_valleys(quantiles, draws) & (not latent.weighting.exact)
    tail = (top - median > _EXTREME_TAIL * spread) & (spread > 0) & (draws >= ENOUGH) & ~multimodal
    # A few wild draws, beyond the last quantile, show in the SD alone.
    wild = (latent.sd().value > _EXTREME_TAIL * (quantiles[-1] - quantiles[0]) / 4) & (spread > 0)
    return median, multimodal, tail | wild


def unexplained_jumps(
    times: np.ndarray, median: np.ndarray, schedules: list[np.ndarray], may_rise: bool
) -> np.ndarray:
    """Return which of a subject's times end a jump in the median.

    A jump is a change by half or more, eight times steeper than on either side, in a gap with no event of any
    model's schedule. A rise is no jump if a dose ``may_rise`` at any time.
    """
    unique, first = np.unique(times, return_index=True)
    jumps = np.zeros(len(times), bool)
    if len(unique) < 4:
        return jumps
    values = median[first]
    with np.errstate(divide="ignore", invalid="ignore"):
        changes = np.diff(np.log(np.where(values > 0, values, np.nan)))
    slopes = np.abs(changes) / np.diff(unique)
    beside = np.maximum(np.append(np.nan, slopes[:-1]), np.append(slopes[1:], np.nan))
    is_jump = (np.abs(changes) > np.log(1.5)) & (slopes > 8 * beside)
    for events in schedules:
        events = events[events["kind"] != Kind.OUTPUT]
        ends = events["time"] + dose_lengths(events)
        moments = np.sort(np.concatenate([events["time"], ends]))
        is_jump &= np.searchsorted(moments, unique[:-1]) == np.searchsorted(moments, unique[1:], "right")
    if may_rise:
        is_jump &= changes < 0
    jumps[first[1:][is_jump]] = True
    return jumps
