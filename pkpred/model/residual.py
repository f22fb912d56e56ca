"""Residual error: how a measured level scatters around the latent value.

A measured value is C + sd * e, or C * exp(sd * e) on the log scale, with e standard normal or Student t.
To add an error model, add its terms to TERMS and its formula to ``ErrorModel.sd``.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred._kernels import kernels
from pkpred.errors import ModelError
from pkpred.model.effects import covariance_factor, covariance_matrix
from pkpred.model.expressions import Expression
from pkpred.model.graph import Graph, Node

Bound = kernels.Bound

# Each term may be a number or an expression, or be bound to draws, and has this bound.
TERMS = {
    "additive": Bound.NOT_NEGATIVE,
    "proportional": Bound.NOT_NEGATIVE,
    "power": Bound.NOT_NEGATIVE,
    "log": Bound.NOT_NEGATIVE,
    **{f"polynomial{power}": Bound.FINITE for power in range(6)},
    "df": Bound.ABOVE_ONE,
    "correlation_time": Bound.POSITIVE,
}
_RULES = {
    Bound.FINITE: "it must be a finite number",
    Bound.NOT_NEGATIVE: "it must be finite and not negative",
    Bound.POSITIVE: "it must be finite and positive",
    Bound.ABOVE_ONE: "it must be finite and above 1",
}
# What a value must exceed, and that rule in words.
BOUNDS = {bound: (kernels.LOWER_LIMITS[bound], _RULES[bound]) for bound in Bound}
_KEYS = (
    *(term for term in TERMS if not term.startswith("polynomial")),
    *("polynomial", "combine", "correlation", "limit"),
)


def expression(value: Any, place: str) -> Expression:
    """Return the text of an expression as it is, or else check that the value is a number."""
    return value if isinstance(value, str) else arguments.number(value, place, error=ModelError)


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The ``[error]`` table of one output.

    Attributes
    ----------
    terms : those of TERMS that are given.
    combine : whether the additive and proportional parts add as "variance" or as "sd".
    correlation : of residuals: one number for every pair, or a matrix; or None.
    limit : the assay's lower limit of quantification, or None.
    """

    terms: Mapping[str, Expression]
    combine: str = "variance"
    correlation: np.ndarray | None = None
    limit: float | None = None

    @classmethod
    def from_dict(cls, table: Any, place: str) -> "ErrorModel":
        """Check an [error] table, and return the error model that it describes."""
        spec = dict(arguments.table(table, place, _KEYS, error=ModelError))
        coefficients = arguments.listed(spec.pop("polynomial", []))
        if len(coefficients) > 6:
            raise ModelError(f"{place}: polynomial has {len(coefficients)} coefficients; the most is 6")
        spec.update({f"polynomial{power}": value for power, value in enumerate(coefficients)})
        terms = {term: expression(spec[term], f"{place} {term}") for term in TERMS if term in spec}
        for term, value in terms.items():
            least, rule = BOUNDS[TERMS[term]]
            if isinstance(value, float) and value <= least:
                raise ModelError(f"{place} {term} is {value:g}; {rule}")
        combine = arguments.choice(
            spec.get("combine", "variance"), f"{place} combine", ("variance", "sd"), error=ModelError
        )
        limit = None
        if "limit" in spec:
            limit = arguments.between(spec["limit"], f"{place} limit", 0, error=ModelError)
        correlation = None
        if "correlation" in spec:
            correlation = _correlation(spec["correlation"], f"{place} correlation")
        return cls(terms, combine, correlation, limit)

    def sd(self, graph: Graph, latent: Node, terms: Mapping[str, Node], place: str) -> Node | None:
        """Return the node of the residual SD from those of its given or bound ``terms``; None if there are none."""
        apply = graph.apply
        polynomial = [term for term in TERMS if term.startswith("polynomial") and term in terms]
        forms = [bool(polynomial), "log" in terms, "additive" in terms or "proportional" in terms]
        if sum(forms) > 1:
            raise ModelError(
                f"{place}: give additive and proportional, or log, or polynomial; they do not mix"
            )
        if "power" in terms and "proportional" not in terms:
            raise ModelError(f"{place}: power needs proportional; the SD is proportional * C**power")
        if "correlation_time" in terms and self.correlation is not None:
            raise ModelError(f"{place}: give correlation or correlation_time, not both")
        if not any(forms):
            return None
        if "log" in terms:
            return terms["log"]
        if polynomial:
            sd = graph.constant(0)
            for term in polynomial:
                sd = apply("add", sd, apply("multiply", terms[term], apply("power", latent, int(term[-1]))))
            return sd
        if "proportional" not in terms:
            return terms["additive"]
        variances_add = "additive" in terms and self.combine == "variance"
        size = latent if variances_add and "power" not in terms else apply("abs", latent)
        part = apply("multiply", terms["proportional"], apply("power", size, terms.get("power", 1)))
        if variances_add:
            return apply("sqrt", apply("add", apply("power", terms["additive"], 2), apply("power", part, 2)))
        return apply("add", terms["additive"], part) if "additive" in terms else part

    def correlation_matrix(self, size: int) -> np.ndarray | None:
        """Return the stated correlation among the first ``size`` samples, or None if none is stated."""
        if self.correlation is None:
            return None
        if self.correlation.ndim == 0:
            if self.correlation * (size - 1) < -1:
                raise ModelError(
                    f"[error] correlation: {size} samples cannot all correlate at {self.correlation}"
                )
            return np.where(np.eye(size), 1.0, self.correlation)
        if size > len(self.correlation):
            raise ModelError(
                f"[error] correlation covers {len(self.correlation)} samples, but there are {size}"
            )
        return self.correlation[:size, :size]

    def describe(self) -> str:
        """Return the error model in words."""
        parts = [
            f"{term} {value:g}" if isinstance(value, float) else f"{term} {value}"
            for term, value in self.terms.items()
        ]
        if "additive" in self.terms and "proportional" in self.terms:
            parts.append("variances add" if self.combine == "variance" else "SDs add")
        if self.correlation is not None:
            parts.append(
                "correlation matrix" if self.correlation.ndim else f"correlation {self.correlation:g}"
            )
        return ", ".join(parts) or "none"


def _correlation(stated: Any, place: str) -> np.ndarray:
    """Check a stated correlation, and return it as one number for every pair or as a matrix."""
    values = arguments.floats(stated, place, error=ModelError)
    if values.shape == (1,):
        return np.array(arguments.between(values, place, -1, 1, error=ModelError))
    matrix = covariance_matrix(values, len(values), place)
    if values.ndim != 2 or not np.allclose(np.diag(matrix), 1):
        raise ModelError(f"{place} must be one number, or a matrix with 1 on its diagonal")
    covariance_factor(matrix, place)
    return matrix
