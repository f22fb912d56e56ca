"""What varies between subjects and occasions: normal random effects, or weighted support points."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.errors import ModelError, PkpredError

UNCERTAINTY = "_uncertainty"  # ends the name of an effect that is the error of a population estimate


def covariance_factor(matrix: np.ndarray, name: str, *, error: type[PkpredError] = ModelError) -> np.ndarray:
    """Return F, shaped (size, rank), with F F' = ``matrix``, which must be symmetric and positive semi-definite."""
    variances = np.diag(matrix)
    if (variances < 0).any():
        raise error(
            f"{name}: variance {np.argmin(variances) + 1} is {variances.min():g}; it cannot be negative"
        )
    sds = np.sqrt(variances)
    scale = np.where(sds > 0, sds, 1.0)
    correlation = matrix / np.outer(scale, scale)
    lopsided = np.abs(correlation - correlation.T)
    if lopsided.max(initial=0) > 1e-6:
        i, j = np.unravel_index(lopsided.argmax(), matrix.shape)
        raise error(
            f"{name} is not symmetric: entry ({i + 1}, {j + 1}) is {matrix[i, j]:g} "
            f"but ({j + 1}, {i + 1}) is {matrix[j, i]:g}"
        )
    eigenvalues, vectors = np.linalg.eigh(correlation)
    if eigenvalues.min(initial=0) < -1e-6:  # a singular matrix typed to six digits still passes
        raise error(
            f"{name} is not positive semi-definite: its correlations are impossible together "
            f"(eigenvalue {eigenvalues.min():.3g})"
        )
    is_positive = eigenvalues > 1e-10
    factor = (
        np.linalg.cholesky(correlation)
        if is_positive.all()
        else vectors[:, is_positive] * np.sqrt(eigenvalues[is_positive])
    )
    return np.ascontiguousarray(sds[:, None] * factor)


def covariance_matrix(
    stated: Any, size: int, name: str, *, error: type[PkpredError] = ModelError
) -> np.ndarray:
    """Return a (size, size) matrix that is stated in full or as its diagonal."""
    matrix = arguments.floats(stated, name, error=error)
    if matrix.shape not in ((size,), (size, size)):
        shape = " by ".join(map(str, matrix.shape))
        raise error(f"{name} has {shape} values; it needs {size} variances or a {size} by {size} matrix")
    return np.diag(matrix) if matrix.ndim == 1 else matrix


def normalised_weights(
    stated: Any, size: int, name: str, *, error: type[PkpredError] = PkpredError
) -> np.ndarray:
    """Check that there are ``size`` weights, and return them scaled to sum to 1."""
    weights = arguments.floats(stated, name, error=error)
    if weights.shape != (size,):
        raise error(f"{name}: there are {weights.size}, but {size} are needed, in one column")
    if weights.min() < 0:
        raise error(
            f"{name}: number {weights.argmin() + 1} is {weights.min():g}; "
            "a weight cannot be negative (exponentiate log weights first)"
        )
    if weights.max() == 0:
        raise error(f"{name}: all are zero")
    weights = weights / weights.max()
    return weights / weights.sum()


def _names(spec: Mapping[str, Any], place: str, other: str) -> tuple[str, ...]:
    """Return a table's names, after checking that it has them and the key ``other``."""
    for key in ("names", other):
        if key not in spec:
            raise ModelError(f"{place} needs {key}")
    names = tuple(arguments.listed(spec["names"]))
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"a name in {place} is {name!r}; it must be text")
    return names


@dataclass(frozen=True, eq=False)
class Effects:
    """Normal effects with mean zero: ``omega`` (names, names) is ``factor`` (names, rank) times its transpose."""

    names: tuple[str, ...]
    omega: np.ndarray
    factor: np.ndarray

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any], place: str) -> "Effects":
        """Check a table with names and omega, and return its effects. An empty table has none."""
        if not spec:
            return cls((), np.empty((0, 0)), np.empty((0, 0)))
        names = _names(spec, place, "omega")
        omega = covariance_matrix(spec["omega"], len(names), f"{place} omega")
        return cls(names, omega, covariance_factor(omega, f"{place} omega"))

    @property
    def rank(self) -> int:
        return self.factor.shape[1]


@dataclass(frozen=True, eq=False)
class Support:
    """A nonparametric prior: ``points`` is (names, points), and ``weights`` sum to 1."""

    names: tuple[str, ...]
    points: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> "Support":
        """Check a model's [support] table, and return its points. An empty table has one point with no values."""
        if not spec:
            return cls((), np.empty((0, 1)), np.ones(1))
        names = _names(spec, "[support]", "points")
        points = arguments.floats(spec["points"], "[support] points", error=ModelError)
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2 or points.shape[1] != len(names) or not points.size:
            raise ModelError(f"[support] points needs a row for each point, with {len(names)} values in each")
        weights = spec.get("weights", np.ones(len(points)))
        return cls(
            names,
            np.ascontiguousarray(points.T),
            normalised_weights(weights, len(points), "[support] weights", error=ModelError),
        )
