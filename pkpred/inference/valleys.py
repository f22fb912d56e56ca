"""Whether draws fall into groups with a valley between them."""

import numpy as np

from pkpred.inference.draws import Draws
from pkpred.inference.weighting import Weighting

GRID = np.arange(1, 40) / 40
ENOUGH = 100  # effective draws, to judge a shape by


def effective_draws(weighting: Weighting) -> np.ndarray:
    """Return (subjects,) the effective number of draws to judge a shape by.

    Two modes listed one after the other look like one slow chain, so autocorrelation counts only in part.
    """
    return np.maximum(weighting.ess, 0.25 / np.vecdot(weighting.weights, weighting.weights))


def have_valleys(quantiles: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Say for each column of ``quantiles`` at the GRID whether it has a valley, given its effective ``draws``.

    The width that holds 5% of the weight is the reciprocal of the density. A valley is a width well above the
    narrowest on both of its sides, by more than the noise of that many draws.
    """
    widths = quantiles[2:] - quantiles[:-2]
    sides = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    noise = np.exp(4 * np.sqrt(2 / (0.05 * draws)))
    valley = (widths > 1.7 * noise * sides) & (widths > 0.05 * (quantiles[-1] - quantiles[0]))
    return valley.any(axis=0) & (draws >= ENOUGH)


def have_modes_apart(sample: Draws) -> np.ndarray:
    """Return (subjects,) whether the sampler found several modes, and they stand apart in some effect.

    A search often finds two summits on one broad ridge, which mislead nobody.
    """
    apart = np.array([(quality.modes or 1) > 1 for quality in sample.qualities])
    if apart.any():
        multimodal = np.flatnonzero(apart)
        values = sample.values[multimodal]
        weighting = sample.weighting.pick(multimodal)
        quantiles = weighting.summarise(values.reshape(-1, values.shape[2]), GRID.tolist())[1][..., 0]
        draws = effective_draws(weighting).repeat(values.shape[1])
        apart[multimodal] = have_valleys(quantiles.T, draws).reshape(len(multimodal), -1).any(axis=1)
    return apart
