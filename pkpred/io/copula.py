"""Draws of some values as rising functions of correlated standard normal effects: a normal copula.

Each function follows the quantiles of a value's draws, so it keeps their range, their skew and any gap among them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_GRID = np.linspace(-8, 8, 16_001)  # of an effect, for expectations
_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_MOST_KNOTS = 32
_ALL_KNOTS = 2_000  # of all the values together, which keeps a model within its limit of operations
_CLOSE = 0.015  # of the draws' spread: how near a curve comes to those in the middle, if it has knots enough
_HERMITE_TERMS = 100


@dataclass(frozen=True, eq=False)
class MarginCurve:
    """A value as a function of its effect: straight between ``values`` at the ``knots``, and level beyond them.

    Attributes
    ----------
    is_stepped : whether it jumps instead from each value to the next, at knots that are then one fewer.
    is_whole : whether it is rounded to a whole number.
    """

    knots: np.ndarray
    values: np.ndarray
    is_stepped: bool = False
    is_whole: bool = False

    @classmethod
    def of(cls, draws: np.ndarray, most_knots: int) -> "MarginCurve":
        """Return the curve with the range, mean and SD of some draws, which are not all equal."""
        from scipy.special import ndtri

        distinct, counts = np.unique(draws, return_counts=True)
        is_discrete = len(distinct) <= max(2, len(draws) / 2)
        if is_discrete and len(distinct) <= most_knots:
            return cls(ndtri(counts.cumsum()[:-1] / len(draws)), distinct, is_stepped=True)
        scores = ndtri((np.arange(len(draws)) + 0.5) / len(draws))
        ordered = np.sort(draws)
        corners = _corners(scores, ordered, most_knots)
        knots = _with_moments(scores[corners], ordered[corners], draws)
        return cls(knots, ordered[corners], is_whole=is_discrete and not (distinct % 1).any())

    def on_grid(self) -> np.ndarray:
        """Return the curve's value at each point of the grid of a standard normal effect."""
        if self.is_stepped:
            return self.values[np.searchsorted(self.knots, _GRID)]
        return np.interp(_GRID, self.knots, self.values)

    def expression(self, effect: str, sd: float) -> str:
        """Return the curve as a model writes it, for an effect with this SD."""
        knots = (sd * self.knots).tolist()
        values = self.values.tolist()
        if self.is_stepped:
            steps = (
                f"{value!r} if {effect} < {knot!r} else " for value, knot in zip(values, knots, strict=False)
            )
            return "".join(steps) + repr(values[-1])
        bends = np.diff(np.diff(self.values) / np.diff(knots), prepend=0, append=0).tolist()
        ramps = (
            f" + {bend!r} * max({effect} - {knot!r}, 0)" for bend, knot in zip(bends, knots, strict=True)
        )
        line = repr(values[0]) + "".join(ramps).replace("- -", "+ ").replace("+ -", "- ")
        line = f"floor({line} + 0.5)" if self.is_whole else line
        return f"min(max({line}, {values[0]!r}), {values[-1]!r})"  # rounding could pass the ends by a hair


def normal_copula(draws: pd.DataFrame) -> tuple[list[MarginCurve], np.ndarray]:
    """Return a curve for each column, and the correlations of effects that give the values those of the draws."""
    most_knots = min(_MOST_KNOTS, max(_ALL_KNOTS // draws.shape[1], 3))
    curves = [MarginCurve.of(column, most_knots) for column in draws.to_numpy().T]
    # By Mehler's formula, the correlation of two values is a power series in that of their effects.
    coefficients = _hermite_coefficients(curves)
    series = coefficients[:, :, None] * coefficients[:, None, :]
    target_correlation = draws.corr().to_numpy()
    low = np.full(target_correlation.shape, -1.0)
    high = np.full(target_correlation.shape, 1.0)
    for _ in range(50):  # bisection, for every pair at once
        middle = (low + high) / 2
        is_short = (
            middle * np.polynomial.polynomial.polyval(middle, series, tensor=False) < target_correlation
        )
        low = np.where(is_short, middle, low)
        high = np.where(is_short, high, middle)
    by_rank = draws.rank().corr().to_numpy()
    is_function_of_other = np.abs(by_rank) > 1 - 1e-12
    correlation = np.where(is_function_of_other, np.sign(by_rank), low)
    # Correlations that were found in pairs may be a little impossible together.
    eigenvalues, vectors = np.linalg.eigh(correlation)
    factor = vectors * np.sqrt(eigenvalues.clip(min=0))
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    return curves, factor @ factor.T


def _corners(scores: np.ndarray, values: np.ndarray, most: int) -> list[int]:
    """Return the positions of at most ``most`` points whose broken line passes near all the points.

    The point that is farthest from the line is added first.
    """
    corners = [0, len(values) - 1]
    spread = np.abs(values - np.median(values)).mean()
    weights = np.exp(-(scores**2) / 8)  # the few draws of a tail are mostly noise
    while len(corners) < most:
        misses = weights * np.abs(values - np.interp(scores, scores[corners], values[corners]))
        if misses.max() <= _CLOSE * spread:
            break
        corners = sorted([*corners, int(misses.argmax())])
    return corners


def _with_moments(knots: np.ndarray, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Return the knots, shifted and scaled so that the curve has the draws' mean and SD. Its range stays."""
    from scipy.optimize import least_squares

    standard = (values - draws.mean()) / draws.std()

    def moved(change: np.ndarray) -> np.ndarray:
        return change[0] + knots * np.exp(change[1])

    def misses(change: np.ndarray) -> list[float]:
        curve = np.interp(_GRID, moved(change), standard)
        return [_WEIGHTS @ curve, _WEIGHTS @ curve**2 - 1]

    return moved(least_squares(misses, [0.0, 0.0], bounds=(-3, 3)).x)


def _hermite_coefficients(curves: list[MarginCurve]) -> np.ndarray:
    """Return the (terms, curves) coefficients of each standardised curve in orthonormal Hermite polynomials.

    The terms begin at the first degree.
    """
    values = np.array([curve.on_grid() for curve in curves])
    values -= (values @ _WEIGHTS)[:, None]
    values /= np.sqrt(values**2 @ _WEIGHTS)[:, None]
    polynomials = [np.ones(len(_GRID)), _GRID]
    for degree in range(1, _HERMITE_TERMS):
        following = _GRID * polynomials[-1] - np.sqrt(degree) * polynomials[-2]
        polynomials.append(following / np.sqrt(degree + 1))
    return np.array(polynomials[1:]) @ (values * _WEIGHTS).T
