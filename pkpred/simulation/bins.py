"""How a predictive check divides levels into bins along its axis."""

import math
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.errors import PkpredError

_LEVELS_IN_A_BIN = 20  # so that one lies past each outer percentile
_USUAL_BINS = 10
_MOST_CLUSTERS = 40
_FEWEST_IN_A_CLUSTER = 3
_FEWEST_IN_A_ROUND = 6  # subjects, whose samples would keep in step by chance once in a thousand
_SCALES = ((3, 0), (5, 0), (10, 0), (10, 2), (20, 4))  # levels on each side of a gap, and strays within it
_FALSE_GAP = 0.005  # about the chance, at each scale, of a clear gap among times that are spread at random


def bin_numbers(times: np.ndarray, subjects: np.ndarray, bins: Any) -> np.ndarray:
    """Return the bin of each level. Equal times share one, and a time outside stated edges has -1."""
    if bins is None:
        return _usual_bins(times, subjects)
    if np.size(bins) <= 1:
        return _equal_counts(times, arguments.whole(bins, "bins"))
    edges = arguments.floats(bins, "bins", infinite=True).ravel()
    if not (edges[1:] > edges[:-1]).all():
        raise PkpredError("bins: the edges must rise")
    return np.where(times > edges[-1], -1, np.searchsorted(edges[:-1], times, "right") - 1)


def _equal_counts(times: np.ndarray, count: int) -> np.ndarray:
    """Return the bin of each time, for up to ``count`` bins of about equal counts. Equal times share a bin."""
    _, inverse, ties = np.unique(times, return_inverse=True, return_counts=True)
    if len(ties) <= count:
        return inverse
    return ((ties.cumsum() - ties / 2) * count / len(times)).astype(int)[inverse]


def _usual_bins(times: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """Give each nominal time a bin, and divide the levels that cluster around none into bins of equal counts."""
    distinct, inverse, ties = np.unique(times, return_inverse=True, return_counts=True)
    is_shared = np.median(ties) >= max(2, len(np.unique(subjects)) / 2)
    if len(distinct) == 1 or (is_shared and len(distinct) <= _MOST_CLUSTERS):
        return inverse
    order = np.argsort(times, kind="stable")
    ordered = times[order]
    cuts = _widest(ordered, _clear_gaps(ordered) | _between_rounds(subjects[order]))
    gaps = np.pad(ordered[cuts] - ordered[cuts - 1], 1)
    size = max(_LEVELS_IN_A_BIN, len(times) / _USUAL_BINS)
    numbers = np.zeros(len(times), int)
    for position, members in enumerate(np.split(order, cuts)):
        is_tight = np.ptp(times[members]) < gaps[position : position + 2].max()
        is_nominal = is_tight and len(members) < 1.5 * len(np.unique(subjects[members]))
        count = 1 if is_nominal else max(int(len(members) / size + 1e-9), 1)
        numbers[members] = numbers.max() + 1 + _equal_counts(times[members], count)
    return numbers


def _clear_gaps(times: np.ndarray) -> set[int]:
    """Return the positions, among rising times, that follow a gap too wide to be chance, given the times beside it."""
    steps = np.diff(times)
    rounding = steps[steps > 0].min()
    candidates = set()
    for side, strays in _SCALES:
        before = np.arange(side - 1, len(times) - side - strays)
        after = before + strays + 1
        beside = times[before] - times[before - side + 1] + times[after + side - 1] - times[after] + rounding
        # Of n + k + 1 exponential steps, k + 1 outdo c times the rest with a chance under comb(n + k, k) / (1 + c)^n.
        count = 2 * (side - 1)
        ratio = (math.comb(count + strays, strays) * len(times) / _FALSE_GAP) ** (1 / count) - 1
        for first in before[times[after] - times[before] > ratio * beside].tolist():
            candidates.add(first + 1 + int(steps[first : first + strays + 1].argmax()))
    return {cut for cut in candidates if steps[cut - 1] > 1.5 * rounding}


def _between_rounds(subjects: np.ndarray) -> set[int]:
    """Return the positions, among levels in order of time, where all subjects have had one sample and none the next."""
    rounds = pd.Series(subjects).groupby(subjects).cumcount().to_numpy()
    done = np.maximum.accumulate(rounds)[:-1]
    to_come = np.minimum.accumulate(rounds[::-1])[::-1][1:]
    is_between = (done < to_come) & (np.bincount(rounds)[to_come] >= _FEWEST_IN_A_ROUND)
    return set((1 + np.flatnonzero(is_between)).tolist())


def _widest(times: np.ndarray, candidates: set[int]) -> np.ndarray:
    """Return the ``candidates``, which are positions among rising times, that follow the widest gaps.

    A position that would leave a cluster too small is passed over.
    """
    steps = np.diff(times)
    cuts: list[int] = []
    for cut in sorted(candidates, key=lambda cut: (-steps[cut - 1], cut)):
        if len(cuts) == _MOST_CLUSTERS - 1:  # gaps as wide as this one are too many to stand out
            cuts = [chosen for chosen in cuts if steps[chosen - 1] > 1.5 * steps[cut - 1]]
            break
        if steps[cut - 1] and all(abs(cut - chosen) >= _FEWEST_IN_A_CLUSTER for chosen in cuts):
            cuts.append(cut)
    return np.array(sorted(cuts), int)
