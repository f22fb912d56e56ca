"""Residuals that are correlated over time, given those of the levels already measured.

Correlated Student t residuals are jointly multivariate t: one scale is shared by all of a draw's times.
"""

from dataclasses import dataclass

import numpy as np

from pkpred._kernels import kernels
from pkpred.engine import random
from pkpred.model.effects import covariance_factor


@dataclass(frozen=True, eq=False)
class Past:
    """Residuals over their SDs (levels, draws) at ``times``; -inf stands for a time before a restart."""

    times: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True, eq=False)
class Conditional:
    """Given the past, a residual is ``mean + width * e``: each (times, draws), with e standard.

    ``squares`` (draws,) is the past's squared Mahalanobis distance, which widens a Student t.
    """

    mean: np.ndarray
    width: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True, eq=False)
class MatrixCorrelation:
    """``factor`` (times, rank) turns independent normals into the standard e of a `Conditional`."""

    factor: np.ndarray

    @classmethod
    def given(cls, matrix: np.ndarray, past: Past) -> tuple["MatrixCorrelation", Conditional]:
        """``matrix`` covers the past levels and then the forecast times."""
        seen, draws = past.residuals.shape
        inverse = np.linalg.pinv(matrix[:seen, :seen], hermitian=True) if seen else np.empty((0, 0))
        gain = matrix[seen:, :seen] @ inverse
        covariance = matrix[seen:, seen:] - gain @ matrix[:seen, seen:]
        width = np.sqrt(np.diag(covariance).clip(min=0))
        free = width > 1e-6
        scale = np.where(free, 1 / width.clip(min=1e-6), 0)
        factor = covariance_factor(
            (covariance + covariance.T) / 2 * np.outer(scale, scale), "[error] correlation"
        )
        squares = np.einsum("id,ij,jd->d", past.residuals, inverse, past.residuals)
        return cls(factor), Conditional(
            gain @ past.residuals, np.repeat((width * free)[:, None], draws, 1), squares
        )

    def normals(self, key: int, index: np.ndarray) -> np.ndarray:
        return self.factor @ random.normals(key, np.arange(self.factor.shape[1]), len(index))


@dataclass(frozen=True, eq=False)
class DecayCorrelation:
    """Correlation exp(-gap / decay time). It is Markov: only the levels on either side of a time matter.

    ``times`` has the past levels and then the forecast times. ``sides`` (2, times) index the level before
    and after each forecast time, and ``gains`` (2, times, draws) are their weights.
    """

    times: np.ndarray
    decay_time: np.ndarray
    sides: np.ndarray
    gains: np.ndarray
    width: np.ndarray

    @classmethod
    def given(
        cls, times: np.ndarray, decay_time: np.ndarray, past: Past
    ) -> tuple["DecayCorrelation", Conditional]:
        recent = np.isfinite(past.times)
        known = past.times[recent]
        padded = np.vstack([np.zeros_like(decay_time), past.residuals[recent], np.zeros_like(decay_time)])
        edges = np.concatenate([[-np.inf], known, [np.inf]])
        before = np.searchsorted(known, times, "right")
        sides = np.array([before, before + 1])
        gaps = np.abs(edges[sides] - times)[..., None] / decay_time
        lost, both = -np.expm1(-2 * gaps), -np.expm1(-2 * gaps.sum(axis=0))
        gains, width = np.exp(-gaps) * lost[::-1] / both, np.sqrt(lost[0] * lost[1] / both)
        steps = np.diff(edges[:-1])[:, None] / decay_time
        innovations = (padded[1:-1] - np.exp(-steps) * padded[:-2]) / np.sqrt(-np.expm1(-2 * steps))
        conditional = Conditional((gains * padded[sides]).sum(axis=0), width, (innovations**2).sum(axis=0))
        return cls(np.concatenate([known, times]), decay_time, sides, gains, width), conditional

    def normals(self, key: int, index: np.ndarray) -> np.ndarray:
        """A free path through all the times, less what its values at the levels predict (Matheron's rule)."""
        streams, repeats = random.time_streams(self.times)
        path, order = random.normals(key, streams, len(index), repeats), np.argsort(self.times, kind="stable")
        kernels.correlate(
            path, order.astype(np.int64), np.diff(self.times[order], prepend=0), self.decay_time[index]
        )
        seen = len(self.times) - self.sides.shape[1]
        padded = np.vstack([np.zeros(len(index)), path[:seen], np.zeros(len(index))])
        rest, width = (
            path[seen:] - (self.gains[..., index] * padded[self.sides]).sum(axis=0),
            self.width[:, index],
        )
        return np.divide(rest, width, out=np.zeros_like(rest), where=width > 0)


Correlation = MatrixCorrelation | DecayCorrelation
