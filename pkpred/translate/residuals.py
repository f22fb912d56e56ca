"""The latent value and the error model, as derived from the source's expression for a measured value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from pkpred.translate.logs import log_base, natural
from pkpred.translate.terms import (
    ONE,
    ZERO,
    Term,
    apply,
    check_expressible,
    fixed_value,
    leaf,
    number,
    ordered,
    refusal,
    substitute,
)

Covariance = Callable[[Term, Term], Term]
_Powers = dict[Term, Term]  # the coefficient of each power of the latent value
_LATENT = leaf("special", "latent")


@dataclass(frozen=True)
class Measured:
    """An output, with its ``error`` table. If the source's levels are logs, ``log_base`` is the log of the base.

    ``when`` has the codes, by column, that select it in the source's data.
    """

    value: Term
    error: Mapping[str, Term | str | float] = field(default_factory=dict)
    log_base: float | None = None
    when: Mapping[str, Sequence[float]] = field(default_factory=dict)


def mean_and_variance(y: Term, covariance: Covariance, line: int) -> tuple[Term, Term]:
    """Return the mean and the variance of ``y``, to first order in its residuals."""
    slopes = _slopes(y, line)
    zeros = dict.fromkeys(slopes, ZERO)
    slopes = {error: substitute(slope, zeros) for error, slope in slopes.items()}
    mean = substitute(y, zeros)
    variance = ZERO
    for one, other in product(slopes, repeat=2):
        if (shared := covariance(one, other)) != ZERO:
            variance += (_square(slopes[one], mean) if one == other else slopes[one] * slopes[other]) * shared
    return mean, variance


def measured(y: Term, covariance: Covariance, line: int, *, linearised: bool = False) -> Measured:
    """Return the output whose measured value is ``y``: its latent value and its error model.

    With ``linearised``, a ``y`` that is not linear in its residuals is taken to first order, as in NONMEM's
    likelihood.
    """
    y = substitute(y, {error: ZERO for error in y.reads("error") if covariance(error, error) == ZERO})
    check_expressible(y)
    mean, variance = mean_and_variance(y, covariance, line)
    slopes = _slopes(y, line)
    if not linearised and any(slope.reads("error") for slope in slopes.values()):
        exponent = _exponent(y)
        if exponent is None or any(slope.reads("error") for slope in _slopes(exponent, line).values()):
            raise refusal(line, "the residual error is neither normal nor log-normal")
        return Measured(_exp_of_logs(mean), {"log": _root(mean_and_variance(exponent, covariance, line)[1])})
    if base := log_base(mean, line):
        error = {"log": _root(variance) * base} if slopes else {}
        return Measured(natural(mean, base), error, base)
    if not slopes:
        return Measured(mean)
    sd = None
    if len(slopes) == 1:
        ((error_term, slope),) = slopes.items()
        sd = substitute(slope, {error_term: ZERO}) * _root(covariance(error_term, error_term))
    return Measured(mean, _error_table(mean, variance, sd))


def _slopes(y: Term, line: int) -> dict[Term, Term]:
    """Return the derivative of ``y`` by each of its residuals."""
    return {error: _derivative(y, error, line) for error in y.reads("error")}


def _derivative(root: Term, error: Term, line: int) -> Term:
    """Return the derivative of a term by the residual ``error``."""
    derivatives: dict[Term, Term] = {}
    for term in ordered([root]):
        operands = term.operands
        slopes = [derivatives[operand] for operand in term.operands]
        if not operands or error not in term.leaves:
            derivatives[term] = ONE if term == error else ZERO
        elif term.kind in ("+", "-", "negative"):
            derivatives[term] = apply(term.kind, *slopes)
        elif term.kind == "*":
            derivatives[term] = slopes[0] * operands[1] + operands[0] * slopes[1]
        elif term.kind == "/":
            derivatives[term] = (slopes[0] - term * slopes[1]) / operands[1]
        elif term.kind in ("exp", "log"):
            derivatives[term] = term * slopes[0] if term.kind == "exp" else slopes[0] / operands[0]
        elif term.kind == "if" and error not in operands[0].leaves:
            derivatives[term] = apply("if", operands[0], slopes[1], slopes[2])
        else:
            cause = f"the residual {error.name} cannot pass through {term.kind!r}"
            if term.kind in ("<", "min", "max", "if"):
                cause += "; if this only puts a floor under simulated values, remove the line"
            raise refusal(term.line or line, cause)
    return derivatives[root]


def _exponent(y: Term) -> Term | None:
    """Return x if ``y`` is exp(x) times a factor with no residual, and otherwise None."""
    exponents: dict[Term, Term | None] = {}
    for term in ordered([y]):
        parts = [part for operand in term.operands if (part := exponents[operand])]
        if not term.reads("error"):
            exponents[term] = ZERO
        elif term.kind == "exp":
            exponents[term] = term.operands[0]
        elif term.kind in ("*", "/") and len(parts) == 2:
            exponents[term] = apply("+" if term.kind == "*" else "-", *parts)
        elif term.kind == "if" and len(parts) == 3:
            exponents[term] = apply("if", term.operands[0], *parts[1:])
        else:
            exponents[term] = None
    return exponents[y]


def _exp_of_logs(term: Term) -> Term:
    """Return x for a term that is exp(log(x)), and any other term as it is."""
    if term.kind == "exp" and term.operands[0].kind == "log":
        return term.operands[0].operands[0]
    return term


def _square(term: Term, mean: Term, depth: int = 0) -> Term:
    """Return a term's square, with roots undone and the ``mean`` left whole so that it can be found again."""
    if term != mean and depth < 5:
        if term.kind == "sqrt":
            return term.operands[0]
        if term.kind in ("*", "/", "if"):
            tests = term.operands[:1] if term.kind == "if" else ()
            squares = [_square(operand, mean, depth + 1) for operand in term.operands[len(tests) :]]
            return apply(term.kind, *tests, *squares)
        if term.kind in ("abs", "negative"):
            return _square(term.operands[0], mean, depth + 1)
    return apply("**", term, 2)


def _root(term: Term) -> Term:
    """Return a term's square root, which for a square is an absolute value."""
    if term.kind == "**" and term.operands[1] == number(2):
        return apply("abs", term.operands[0])
    if term.kind == "*" and term.operands[0] == term.operands[1]:
        return apply("abs", term.operands[0])
    return apply("sqrt", term)


def _powers(root: Term) -> _Powers | None:
    """Return a term as a sum of a few powers of the latent value, or None if it is not one."""
    sums: dict[Term, _Powers | None] = {}
    for term in ordered([root]):
        parts = [part for operand in term.operands if (part := sums[operand]) is not None and len(part) < 4]
        if _LATENT not in term.leaves:
            sums[term] = {ZERO: term}
        elif term == _LATENT:
            sums[term] = {ONE: ONE}
        else:
            sums[term] = _combined(term, parts) if len(parts) == len(term.operands) else None
    powers = sums[root]
    return powers and {power: size for power, size in powers.items() if fixed_value(size) != 0}


def _combined(term: Term, parts: list[_Powers]) -> _Powers | None:
    """Return the powers of the latent value in an operation, given the ``parts`` for its operands; or None."""
    kind = term.kind
    last = term.operands[-1]
    if kind in ("+", "-") or (kind == "if" and _LATENT not in term.operands[0].leaves):
        a, b = parts[-2:]
        return {p: apply(kind, *term.operands[:-2], a.get(p, ZERO), b.get(p, ZERO)) for p in a | b}
    if kind == "negative":
        return {power: ZERO - size for power, size in parts[0].items()}
    if kind == "/" and _LATENT not in last.leaves:
        return {power: size / last for power, size in parts[0].items()}
    if kind == "**" and _LATENT not in last.leaves and len(parts[0]) == 1:
        return {p * last: size if size == ONE else apply("**", size, last) for p, size in parts[0].items()}
    if kind == "*":
        total: _Powers = {}
        for (p, one), (q, other) in product(parts[0].items(), parts[1].items()):
            total[p + q] = total.get(p + q, ZERO) + one * other
        return total
    return None


def _error_table(mean: Term, variance: Term, sd: Term | None) -> dict[str, Term | str]:
    """Return an output's table of error terms.

    It has the usual terms where those are exact, and otherwise the whole SD as an additive term that varies.
    """
    general = substitute(variance, {mean: _LATENT})
    # Code such as IF (W == 0) W = 1 acts only where nothing is predicted.
    guards = [
        part
        for part in ordered([general])
        if part.kind == "==" and ZERO in part.operands and _LATENT in part.leaves
    ]

    def unguarded(term: Term) -> Term:
        return substitute(substitute(term, {mean: _LATENT}), dict.fromkeys(guards, ZERO))

    table = _usual_terms(unguarded(variance), sd and unguarded(sd))
    if table and guards:
        at_zero = [substitute(part, {_LATENT: ZERO}) for part in (general, unguarded(variance))]
        if "additive" not in table:
            table["additive"] = apply("if", apply("==", mean, 0), _root(at_zero[0]), 0)
        elif fixed_value(at_zero[0] - at_zero[1]) != 0:
            table = None
    if not table:
        return {"additive": _root(variance)}
    return table


def _is_usual_variance(powers: _Powers) -> bool:
    """Return whether a variance is a constant and at most one power, with no coefficient known to be negative."""
    return len(powers.keys() - {ZERO}) < 2 and all((fixed_value(size) or 0) >= 0 for size in powers.values())


def _usual_terms(variance: Term, sd: Term | None) -> dict[str, Term | str] | None:
    """Return the additive and proportional terms that make up the variance, or else the SD; or None."""
    powers = _powers(variance)
    table: dict[str, Term | str] = {}
    if powers and _is_usual_variance(powers):
        powers = {power / 2: _root(size) for power, size in powers.items()}
    else:
        powers = _powers(sd) if sd else None
        if not powers or len(powers.keys() - {ZERO}) > 1:
            return None
        table["combine"] = "sd"
        if any((fixed_value(size) or -1) < 0 for size in powers.values()):
            return None
    for power, size in powers.items():
        table["additive" if power == ZERO else "proportional"] = size
        if power not in (ZERO, ONE):
            if (fixed_value(power) or -1) < 0:
                return None
            table["power"] = power
    return table
