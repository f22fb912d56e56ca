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
    """The residuals of the levels already measured, over their SDs (levels, draws), at ``times``.

    A time of -inf stands for one before a restart.
    """

    times: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True, eq=False)
class Conditional:
    """The distribution of future residuals given the past: ``mean + width * e``, each (times, draws), with e
    standard.

    ``squares`` (draws,) is the past's squared Mahalanobis distance, which widens a Student t.
    """

    mean: np.ndarray
    width: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True, eq=False)
class MatrixCorrelation:
    """Residuals that are correlated by a stated matrix.

    ``factor`` (times, rank) turns independent normals into the standard e of a `Conditional`.
    """

    factor: np.ndarray

    @classmethod
    def after(cls, matrix: np.ndarray, past: Past) -> tuple["MatrixCorrelation", Conditional]:
        """Return the correlation and the distribution of the residuals that follow a past.

        ``matrix`` covers the past levels and then the forecast times.
        """
        levels, draws = past.residuals.shape
        inverse = np.linalg.pinv(matrix[:levels, :levels], hermitian=True) if levels else np.empty((0, 0))
        gain = matrix[levels:, :levels] @ inverse
        covariance = matrix[levels:, levels:] - gain @ matrix[:levels, levels:]
        width = np.sqrt(np.diag(covariance).clip(min=0))
        free = width > 1e-6
        scale = np.where(free, 1 / width.clip(min=1e-6), 0)
        factor = covariance_factor(
            (covariance + covariance.T) / 2 * np.outer(scale, scale), "[error] correlation"
        )
        squares = np.einsum("id,ij,jd->d", past.residuals, inverse, past.residuals)
        widths = np.repeat((width * free)[:, None], draws, 1)
        return cls(factor), Conditional(gain @ past.residuals, widths, squares)

    def normals(self, key: int, index: np.ndarray) -> np.ndarray:
        """Draw correlated standard normals (times, draws), one column for each draw in ``index``."""
        return self.factor @ random.normals(key, np.arange(self.factor.shape[1]), len(index))


@dataclass(frozen=True, eq=False)
class DecayCorrelation:
    """Residuals whose correlation is exp(-gap / decay time), so that only the levels on either side of a time
    matter.

    ``times`` has the past levels and then the forecast times. ``sides`` (2, times) index the level before
    and after each forecast time, and ``gains`` (2, times, draws) are their weights.
    """

    times: np.ndarray
    decay_time: np.ndarray
    sides: np.ndarray
    gains: np.ndarray
    width: np.ndarray

    @classmethod
    def after(
        cls, times: np.ndarray, decay_time: np.ndarray, past: Past
    ) -> tuple["DecayCorrelation", Conditional]:
        """Return the correlation and the distribution of the residuals at ``times``, given a past."""
        recent = np.isfinite(past.times)
        level_times = past.times[recent]
        padded = np.vstack([np.zeros_like(decay_time), past.residuals[recent], np.zeros_like(decay_time)])
        edges = np.concatenate([[-np.inf], level_times, [np.inf]])
        before = np.searchsorted(level_times, times, "right")
        sides = np.array([before, before + 1])
        gaps = np.abs(edges[sides] - times)[..., None] / decay_time
        lost = -np.expm1(-2 * gaps)
        both = -np.expm1(-2 * gaps.sum(axis=0))
        gains = np.exp(-gaps) * lost[::-1] / both
        width = np.sqrt(lost[0] * lost[1] / both)
        steps = np.diff(edges[:-1])[:, None] / decay_time
        innovations = (padded[1:-1] - np.exp(-steps) * padded[:-2]) / np.sqrt(-np.expm1(-2 * steps))
        conditional = Conditional((gains * padded[sides]).sum(axis=0), width, (innovations**2).sum(axis=0))
        return cls(np.concatenate([level_times, times]), decay_time, sides, gains, width), conditional

    def normals(self, key: int, index: np.ndarray) -> np.ndarray:
        """Draw correlated standard normals (times, draws), one column for each draw in ``index``.

        Each is a free path through all the times, less what its values at the levels predict (Matheron's rule).
        """
        streams, repeats = random.time_streams(self.times)
        path = random.normals(key, streams, len(index), repeats)
        order = np.argsort(self.times, kind="stable")
        kernels.correlate(
            path, order.astype(np.int64), np.diff(self.times[order], prepend=0), self.decay_time[index]
        )
        levels = len(self.times) - self.sides.shape[1]
        padded = np.vstack([np.zeros(len(index)), path[:levels], np.zeros(len(index))])
        rest = path[levels:] - (self.gains[..., index] * padded[self.sides]).sum(axis=0)
        width = self.width[:, index]
        return np.divide(rest, width, out=np.zeros_like(rest), where=width > 0)


Correlation = MatrixCorrelation | DecayCorrelation
