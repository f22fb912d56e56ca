"""How draws are weighted, and how they are batched for Monte Carlo errors."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.errors import PkpredError
from pkpred.model.effects import normalised_weights

_NONE = np.empty(0, np.int64)
_POOLED_BATCHES = 8


@dataclass(frozen=True, eq=False)
class Weighting:
    """The weights of draws, and which draws are independent of which.

    Attributes
    ----------
    weights : (subjects, draws); each row sums to 1.
    ess : (subjects,) the effective sample size, after weights and autocorrelation.
    bounds, labels : draws ``bounds[r]:bounds[r + 1]`` belong to batch ``labels[r]``. Batches are
        independent of each other. Both are empty if all draws are.
    equal : whether the weights are all the same.
    exact : whether the draws are the whole distribution, so that there is no Monte Carlo error.
    chains : how many chains of equal length the draws are, one after another.
    """

    weights: np.ndarray
    ess: np.ndarray
    bounds: np.ndarray
    labels: np.ndarray
    equal: bool = False
    exact: bool = False
    chains: int = 1

    @classmethod
    def independent(cls, weights: np.ndarray, *, exact: bool = False) -> "Weighting":
        """Make the weighting of one subject's independent draws from ``weights`` (draws,), which sum to 1."""
        equal = bool(weights.min() == weights.max())
        ess = len(weights) if equal else 1 / (weights * weights).sum()
        return cls(weights[None], np.array([ess], float), _NONE, _NONE, equal, exact or len(weights) == 1)

    @classmethod
    def batched(cls, weights: np.ndarray, ess: Any, size: int) -> "Weighting":
        """Make the weighting of draws in independent batches of one size, from ``weights`` (subjects, draws)."""
        return cls(
            weights,
            np.array(ess, float, ndmin=1),
            *_even_batches(weights.shape[1], size),
            _are_equal(weights),
        )

    def pick(self, subjects: Any) -> "Weighting":
        weights = self.weights[subjects]
        return dataclasses.replace(self, weights=weights, ess=self.ess[subjects], equal=_are_equal(weights))

    @property
    def draws(self) -> int:
        return self.weights.shape[1]

    @property
    def resampled_draws(self) -> int:
        """How many equally weighted draws stand for these. A few support points need many more."""
        return max(self.draws, 4096) if self.exact and self.draws > 1 else self.draws

    @property
    def as_they_are(self) -> bool:
        """Whether the draws can be handed out without resampling."""
        return self.equal and self.resampled_draws == self.draws

    def ess_under(self, weights: np.ndarray) -> np.ndarray:
        """Return the ESS (1,) that a lone subject's draws would have under other weights, which sum to 1."""
        return self.ess * (self.weights**2).sum() / (weights**2).sum()

    def evidence_deviations(self) -> np.ndarray:
        """Return deviations (subjects, batches) whose norm is the Monte Carlo error of a fit's log evidence.

        Each batch's share of the weight is its own estimate of the evidence.
        """
        if self.exact or not len(self.labels):
            return np.zeros((len(self.weights), 1))
        pieces = np.add.reduceat(self.weights, self.bounds[:-1], axis=1)
        shares = np.array([np.bincount(self.labels, row) for row in pieces])
        count = shares.shape[1]
        return (shares - 1 / count) * (count / max(count - 3, 1)) ** 0.5

    def resample(self, count: int, key: int) -> np.ndarray:
        """Return ``count`` indices that carry equal weight, by systematic resampling, in random order."""
        uniforms = random.uniforms(key, 0, count + 1)
        cumulative = np.cumsum(self.weights[0])
        return np.searchsorted(
            cumulative, (np.argsort(uniforms[1:]) + uniforms[0]) * (cumulative[-1] / count)
        )

    def summarise(self, values: np.ndarray, levels: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernels' moments (rows, 6) and quantiles (rows, levels, 2) of plain values (rows, draws)."""
        moments = np.empty((len(values), 6))
        quantiles = np.empty((len(values), len(levels), 2))
        mixture = kernels.Mixture(np.ascontiguousarray(values), self.weights, None, None, None)
        kernels.moments(mixture, self.bounds, self.labels, moments, 0, len(values))
        kernels.quantiles(
            mixture, self.bounds, self.labels, np.array(levels, float), quantiles, 0, len(values)
        )
        if self.exact:
            moments[:, [1, 3]] = quantiles[..., 1] = 0
        return moments, quantiles


def _are_equal(weights: np.ndarray) -> bool:
    return bool(weights[0, 0] == weights[0, -1] and weights.min() == weights.max())


@lru_cache(maxsize=16)
def _even_batches(draws: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(0, draws + 1, size, dtype=np.int64), np.arange(draws // size, dtype=np.int64)


def chain_order(chains: Any, count: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """Return an index that puts each chain's draws together, keeping their order, and where each chain starts."""
    if chains is None:
        return slice(None), np.array([0, count])
    codes = pd.factorize(np.ravel(chains))[0]
    if len(codes) != count or codes.min() < 0:
        raise PkpredError(f"chains: each of the {count} draws needs the label of its chain")
    together = bool((np.diff(codes) >= 0).all())
    starts = np.append(0, np.bincount(codes).cumsum())
    return slice(None) if together else np.argsort(codes, kind="stable"), starts


def weigh(values: np.ndarray, weights: Any, starts: np.ndarray) -> Weighting:
    """Return the weighting of imported draws (columns, draws), in chains that begin at ``starts``.

    Draws count as independent unless their order shows otherwise, whether or not chains were named.
    """
    count = values.shape[1]
    weights = np.full(count, 1 / count) if weights is None else normalised_weights(weights, count, "weights")
    chains = len(starts) - 1 if len({b - a for a, b in pairwise(starts.tolist())}) == 1 else 1
    plain = dataclasses.replace(Weighting.independent(weights), chains=chains)
    columns = values[:: max(1, len(values) // 16)]
    correlated = [column for column in columns if _looks_correlated(column)] if count >= 50 else []
    if not correlated:
        return plain
    time = max(_autocorrelation_time(column, starts) for column in correlated)
    # Batches of ten autocorrelation times lose about 5% of the variance; fewer than 12 make it too noisy.
    batches = np.clip(count / (10 * time), 12, 48)
    pieces = [
        np.linspace(a, b, int(np.ceil(batches * (b - a) / count)) + 1)[:-1] for a, b in pairwise(starts)
    ]
    bounds = np.unique(np.append(np.concatenate(pieces), count).astype(np.int64))
    labels = np.arange(len(bounds) - 1, dtype=np.int64)
    return dataclasses.replace(plain, ess=plain.ess / time, bounds=bounds, labels=labels)


def _looks_correlated(column: np.ndarray) -> bool:
    """Say whether successive draws are correlated, by the lag-1 correlation or the spread of 20 block means.

    Each test errs once in about 5,000.
    """
    squares, lagged, between = kernels.serial_sums(column, 20)
    if not (lagged > 3.5 * squares / len(column) ** 0.5 or between > 2.5 * squares):
        return False
    steps = np.diff(column)
    return bool(steps.min() < 0 < steps.max())  # a sorted column is a grid, not a chain


def _autocorrelation_time(column: np.ndarray, starts: np.ndarray) -> float:
    """Return the autocorrelation time of a column, by Geyer's initial positive sequence.

    It is taken about the mean of all chains, so that their disagreement counts.
    """
    centred = column - column.mean()
    longest = int(np.diff(starts).max())
    chains = np.split(centred / np.abs(centred).max(), starts[1:-1])
    power = sum(np.abs(np.fft.rfft(chain, 2 * longest)) ** 2 for chain in chains)
    covariance = np.fft.irfft(power)[: longest + longest % 2]
    pairs = covariance.reshape(-1, 2).sum(axis=1)
    positive = np.minimum.accumulate(pairs).clip(min=0)
    return max(1.0, float(2 * positive.sum() / covariance[0] - 1))


def pool(parts: Sequence[Weighting], shares: Any) -> tuple[Weighting, list[np.ndarray]]:
    """Return the weighting of several samples side by side, and the draws of each that it takes, in order.

    ``shares`` is (samples, subjects). Every batch holds a like share of every sample, so that their
    differences do not count as noise.
    """
    taken = []
    weights = []
    bounds = [np.zeros(1, np.int64)]
    labels = []
    for part, share in zip(parts, shares, strict=True):
        copies = _POOLED_BATCHES if part.exact else 1
        taken.append(np.tile(np.arange(part.draws), copies))
        weights.append(share[:, None] / copies * part.weights.take(taken[-1], axis=1))
        even = len(part.labels) % _POOLED_BATCHES == 0 and len(part.labels) > 0
        ends = (
            part.bounds if even else np.linspace(0, copies * part.draws, _POOLED_BATCHES + 1).astype(np.int64)
        )
        bounds.append(bounds[-1][-1] + ends[1:])
        labels.append((part.labels if even else np.arange(_POOLED_BATCHES)) % _POOLED_BATCHES)
    ess = 1 / sum(share**2 / part.ess for part, share in zip(parts, shares, strict=True))
    exact = all(part.exact for part in parts)
    pooled = Weighting(
        np.hstack(weights),
        np.array(ess),
        np.concatenate(bounds),
        np.concatenate(labels),
        False,
        exact,
    )
    return pooled, taken
