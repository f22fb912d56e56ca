"""What may move when a model is adapted, and the model that some moves make of it.

Moves are one vector, which is 0 at the source model. It holds the shift of each random effect in units of its SD, and
then the logs of the factors on the SDs of the random effects, of the effects of occasions, and of each residual.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.effects import UNCERTAINTY
from pkpred.model.equations import possible_roles

# The keys of [error] that a residual's SD is proportional to.
_SIZE_KEYS = ("additive", "proportional", "log", "polynomial")
_LEAST_FREEDOM = 1e-3  # the share of its variance that an effect must have apart from the earlier ones


@dataclass(frozen=True, eq=False)
class FreeEffects:
    """Normal effects, of which those at the positions ``free`` can move. Any other follows them, or has no variance.

    Attributes
    ----------
    sds : (free,) the SDs of the free effects in the source model.
    precision : (free, free) the inverse of their correlations.
    follows : (names, free) the regression of every effect on the free ones, in units of their SDs.
    """

    names: tuple[str, ...]
    omega: np.ndarray
    free: list[int]
    sds: np.ndarray
    correlation: np.ndarray
    precision: np.ndarray
    follows: np.ndarray

    @classmethod
    def of(cls, names: Sequence[str], omega: np.ndarray) -> "FreeEffects":
        """Find which of the named effects, whose covariance is ``omega``, are free."""
        free: list[int] = []
        for effect, variance in enumerate(np.diag(omega)):
            shared = omega[free, effect]
            explained = shared @ np.linalg.solve(omega[np.ix_(free, free)], shared)
            if variance - explained > _LEAST_FREEDOM * variance:
                free.append(effect)
        sds = np.sqrt(np.diag(omega)[free])
        correlation = omega[np.ix_(free, free)] / np.outer(sds, sds)
        precision = np.linalg.inv(correlation)
        return cls(tuple(names), omega, free, sds, correlation, precision, omega[:, free] / sds @ precision)

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the pairs of free effects whose product enters their density."""
        rows, columns = np.nonzero(np.triu(self.precision))
        return rows, columns

    def covariance(self, log_factors: np.ndarray) -> np.ndarray:
        """Return omega (..., names, names) after the free SDs have grown by factors with these logs (..., free)."""
        growth = np.expm1(log_factors[..., :, None] + log_factors[..., None, :])
        return self.omega + self.follows @ (growth * self.correlation) @ self.follows.T


@dataclass(frozen=True, eq=False)
class Movable:
    """The parts of a model that can move. ``outputs`` has the positions of the outputs with a residual error."""

    source: Model
    random: FreeEffects
    occasion: FreeEffects
    outputs: list[int]

    @classmethod
    def of(cls, model: Model) -> "Movable":
        """Find what can move in a model, or refuse one whose prior cannot be learnt."""
        _check_prior(model)
        kinds = len(model.occasion.names) - len(model.drift.names)
        error_by_output = _error_table(model.to_dict())
        errors = [error_by_output.get(output.name) for output in model.outputs]
        outputs = [position for position, error in enumerate(errors) if error and error.keys() & _SIZE_KEYS]
        if not outputs:
            raise ModelError(f"model {model.name} has no error model to weigh levels by; add [error]")
        return cls(
            model,
            FreeEffects.of(model.random.names, model.random.omega),
            FreeEffects.of(model.occasion.names[:kinds], model.occasion.omega[:kinds, :kinds]),
            outputs,
        )

    @property
    def counts(self) -> list[int]:
        """The numbers of moves in the four parts: shifts, SDs, SDs between occasions and residuals."""
        return [len(self.random.free), len(self.random.free), len(self.occasion.free), len(self.outputs)]

    def split(self, moves: np.ndarray) -> list[np.ndarray]:
        """Return the four parts of some moves (..., moves)."""
        return np.split(moves, np.cumsum(self.counts[:-1]), axis=-1)

    def by_part(self, values: Sequence[Any]) -> np.ndarray:
        """Return (moves,) a value for each move, from one for each of the four parts."""
        return np.repeat(values, self.counts)

    def spec(self, moves: np.ndarray) -> dict[str, Any]:
        """Return the source model after these moves, as the tables that `Model.from_dict` takes."""
        shifts, of_random, of_occasions, of_residuals = self.split(moves)
        spec = self.source.to_dict()
        for table, effects, log_factors in (
            ("random", self.random, of_random),
            ("occasion", self.occasion, of_occasions),
        ):
            if log_factors.any():
                spec[table]["omega"] = _written_omega(effects.covariance(log_factors))
        errors = _error_table(spec)
        for position, log_factor in zip(self.outputs, of_residuals, strict=True):
            if not log_factor:
                continue
            error = errors[self.source.outputs[position].name]
            for key in error.keys() & _SIZE_KEYS:
                error[key] = _scaled(error[key], float(np.exp(log_factor)))
        means = dict(zip(self.random.names, map(_rounded, self.random.follows @ shifts), strict=True))
        _shift_effects(spec, {name: mean for name, mean in means.items() if mean})
        return spec

    def model(self, moves: np.ndarray) -> Model:
        """Return the source after these moves, under its own name."""
        return Model.from_dict(self.spec(moves))


def _check_prior(model: Model) -> None:
    """Refuse a model whose prior is not made of normal effects of each patient, with means that can move."""
    if model.support.names:
        raise ModelError(
            f"model {model.name} is a mixture or has support points ([support]), and adapt learns only normal effects"
        )
    for name in model.random.names:
        if name.endswith(UNCERTAINTY):
            raise ModelError(
                f"model {model.name} has the uncertainty of its estimates as effects, such as {name}, which all "
                "patients share; adapt the model at its final estimates"
            )
        if name in possible_roles(model):
            raise ModelError(
                f"model {model.name}: the random effect {name} is itself a parameter, so its mean cannot move; "
                f"give the effect another name, and define {name} from it in [parameters]"
            )


def _error_table(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each output's error, as the table within ``spec``."""
    outputs = spec.get("outputs") or {"concentration": spec}
    return {name: output.get("error", {}) for name, output in outputs.items()}


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def _written_omega(omega: np.ndarray) -> list[Any]:
    """Return omega as a model file has it: the variances alone if it is diagonal, and else the matrix.

    A matrix keeps every digit, since it may be singular.
    """
    variances = np.diag(omega)
    return omega.tolist() if (omega != np.diag(variances)).any() else list(map(_rounded, variances))


def _scaled(term: Any, factor: float) -> Any:
    """Return a term of [error] times a factor. The term is a number, an expression, or a list of those."""
    if isinstance(term, list):
        return [_scaled(coefficient, factor) for coefficient in term]
    if isinstance(term, str):
        return ast.unparse(ast.BinOp(ast.Constant(_rounded(factor)), ast.Mult(), _parsed(term)))
    return _rounded(factor * term)


def _parsed(expression: str) -> ast.expr:
    return ast.parse(" ".join(expression.split()), mode="eval").body


class _Shifter(ast.NodeTransformer):
    """A rewriter of expressions that adds its mean to each effect that they read."""

    def __init__(self, means: Mapping[str, float]) -> None:
        self._means = means

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if (mean := self._means.get(node.id)) is None:
            return node
        return ast.BinOp(node, ast.Add() if mean > 0 else ast.Sub(), ast.Constant(abs(mean)))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return ast.Call(node.func, list(map(self.visit, node.args)), list(map(self.visit, node.keywords)))


def _shift_effects(spec: dict[str, Any], means: Mapping[str, float]) -> None:
    """Write ``eta + mean`` wherever an expression of ``spec`` reads an effect, since effects have mean zero."""

    def shifted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(shifted, value))
        if isinstance(value, str) and means.keys() & re.findall(r"\w+", value):
            return ast.unparse(_Shifter(means).visit(_parsed(value)))
        return value

    tables = [spec.get(name, {}) for name in ("parameters", "states", "equations", "variables")]
    places = [(table, key) for table in tables for key in table]
    for variable in spec.get("variables", {}).values():
        if isinstance(variable, dict) and "value" in variable:
            places.append((variable, "value"))
    for error in _error_table(spec).values():
        places += [(error, key) for key in error if key != "combine"]
    places += [(output, "value") for output in spec.get("outputs", {}).values()]
    if "concentration" in spec:
        places.append((spec, "concentration"))
    for table, key in places:
        table[key] = shifted(table[key])
