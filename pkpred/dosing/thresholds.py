"""A threshold such as an MIC: one number, or a distribution that the draws share out."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.engine import random
from pkpred.errors import PkpredError
from pkpred.model.effects import normalised_weights

Threshold = float | tuple[tuple[float, float], ...]  # one number, or pairs of a value and its weight


def read_threshold(given: Any, name: str, *, positive: bool = True) -> Threshold:
    """From a number, equally likely values, ``{value: weight}`` or ``{"values": ..., "weights": ...}``."""
    weights = None
    if isinstance(given, Mapping) and "values" in given:
        weights, given = arguments.table(given, name, ("values", "weights")).get("weights"), given["values"]
    elif isinstance(given, Mapping):
        weights, given = list(given.values()), list(given)
    elif isinstance(given, tuple) and given and all(isinstance(x, tuple) and len(x) == 2 for x in given):
        given, weights = zip(*given, strict=True)
    values = arguments.floats(given, name).ravel()
    if not values.size:
        raise PkpredError(f"{name} is empty; give a positive number, or a distribution")
    if positive and values.min() <= 0:
        raise PkpredError(f"{name} is {given}; it must be positive")
    weights = [1.0] * len(values) if weights is None else weights
    normalised_weights(weights, len(values), f"{name}: weights")
    pairs = tuple(zip(values.tolist(), arguments.floats(weights, name).tolist(), strict=True))
    return pairs if len(pairs) > 1 else pairs[0][0]


def threshold_quantiles(threshold: Threshold, shares: np.ndarray) -> np.ndarray:
    """Its values at cumulative probabilities, in their shape."""
    if isinstance(threshold, float):
        return np.full(shares.shape, threshold)
    values, weights = np.array(sorted(threshold)).T
    return values[np.searchsorted(weights.cumsum() / weights.sum(), shares).clip(max=len(values) - 1)]


def threshold_draws(threshold: Threshold, key: int, draws: int) -> np.ndarray:
    """(draws,) with one stratum for each, in random order, so that the weights are met to within one draw."""
    if isinstance(threshold, float):
        return np.full(draws, threshold)
    return threshold_quantiles(threshold, (np.argsort(random.uniforms(key, 0, draws)) + 0.5) / draws)
