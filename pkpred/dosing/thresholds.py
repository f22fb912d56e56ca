"""A threshold such as an MIC: one number, or a distribution that the draws share out."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import Numbers
from pkpred.engine import random
from pkpred.errors import PkpredError
from pkpred.forecasting.scenario import Scenario
from pkpred.inference.draws import Draws
from pkpred.model.effects import normalised_weights

Threshold = float | tuple[tuple[float, float], ...]  # one number, or pairs of a value and its weight
ThresholdLike: TypeAlias = Numbers | Mapping[Any, Any]
"""A number; equally likely values; or ``{value: weight}``."""


def read_threshold(stated: Any, name: str, *, positive: bool = True) -> Threshold:
    """Read a threshold as a user states it.

    That is a number, equally likely values, ``{value: weight}`` or ``{"values": ..., "weights": ...}``.
    """
    weights = None
    if isinstance(stated, pd.Series) and (
        stated.name in ("count", "proportion") or stated.index.dtype.kind == "f"
    ):
        stated = stated.to_dict()  # as value_counts gives them
    elif isinstance(stated, pd.DataFrame) or (isinstance(stated, np.ndarray) and stated.squeeze().ndim > 1):
        raise PkpredError(f"{name} is a table; give its values alone, or their weights by value")
    if isinstance(stated, Mapping) and "values" in stated:
        weights = arguments.table(stated, name, ("values", "weights")).get("weights")
        stated = stated["values"]
    elif isinstance(stated, Mapping):
        weights = list(stated.values())
        stated = list(stated)
    elif (
        isinstance(stated, tuple)
        and stated
        and all(isinstance(pair, tuple) and len(pair) == 2 for pair in stated)
    ):
        stated, weights = zip(*stated, strict=True)
    values = arguments.floats(stated, name).ravel()
    if not values.size:
        raise PkpredError(f"{name} is empty; give a positive number, or a distribution")
    if positive and values.min() <= 0:
        raise PkpredError(f"{name} is {stated}; it must be positive")
    weights = [1.0] * len(values) if weights is None else weights
    normalised_weights(weights, len(values), f"{name}: weights")
    pairs = tuple(zip(values.tolist(), arguments.floats(weights, name).tolist(), strict=True))
    return pairs if len(pairs) > 1 else pairs[0][0]


@lru_cache(maxsize=2)
def _strata(keys: tuple[int, ...], draws: int) -> np.ndarray:
    """Return cumulative probabilities (subjects, draws), one from each of equal strata, in random order.

    A distribution's weights are then met to within one draw. A lone draw, such as a virtual patient, is left to
    chance.
    """
    shares = random.uniforms(np.array(keys, np.uint64), 0, draws)
    return shares if draws == 1 else (np.argsort(shares) + 0.5) / draws


def threshold_draws(threshold: Threshold, scenario: Scenario, draws: Draws) -> np.ndarray:
    """Return a threshold's value in each draw (subjects, draws), which is the same under every plan.

    At a mode it is the median.
    """
    shape = draws.weighting.weights.shape
    if isinstance(threshold, float):
        return np.full(shape, threshold)
    shares = (
        np.full(shape, 0.5) if draws.typical else _strata(tuple(scenario.keys("level").tolist()), shape[1])
    )
    values, weights = np.array(sorted(threshold)).T
    return values[np.searchsorted(weights.cumsum() / weights.sum(), shares).clip(max=len(values) - 1)]
