"""Predictions that are logs, which are recognised by their response to the amounts and then unlogged."""

import math
from collections.abc import Mapping

import numpy as np

from pkpred.translate.probes import probes, settled
from pkpred.translate.terms import ZERO, Term, apply, evaluate, leaf, number, ordered, refusal, substitute

_LOGS = {"log": 1.0, "log10": math.log(10)}  # the natural log of each one's base
_BASES = (1.0, math.log(10), math.log(2))
_ROUNDED = 2e-3  # how far 2.303 or 0.434 may be from the number that it stands for
_GUARD = 0.011  # a number up to this is added to keep a log finite, and a larger one to shift the scale
_STEP = 1e-6
_EXACT = 1e9  # a prediction below this keeps the digits of a number added to it
_FAR = 1024  # a log beyond any floor or ceiling
_SHIFT = leaf("special", "the change in a log")


def log_base(mean: Term, line: int) -> float | None:
    """Return the natural log of the base if the mean is the log of a prediction, and otherwise None.

    It is one if multiplying the amounts, or what the logs are taken of, by a factor adds the log of that factor.
    """
    mean = settled(mean)
    logs = _logs_of_amounts(mean)
    if not logs:
        return None
    values = probes([mean])
    states = mean.reads("state")
    unchanged = evaluate(mean, values)
    changes = [{state: state * apply("exp", _SHIFT) for state in states}, _shifted(logs), _shifted(logs[:1])]
    with np.errstate(invalid="ignore"):
        responses = [
            (evaluate(substitute(mean, change), values | {_SHIFT: _STEP}) - unchanged) / _STEP
            for change in changes
        ]
    moves = np.isfinite(unchanged) & np.any(
        responses, axis=0
    )  # under a floor or a guard, the mean does not move
    is_mixed = False
    for slopes in (response[moves] for response in responses):
        for base in _BASES:
            near = slopes[abs(slopes * base - 1) < _ROUNDED]
            if len(near) > 1 and np.ptp(near) < _STEP:
                if len(near) == len(slopes):
                    base = base if abs(near[0] * base - 1) < _STEP else round(1 / near[0], 6)
                    _check_unshifted(mean, base, values, line)
                    return base
                is_mixed = True
    if is_mixed:
        raise refusal(
            mean.line or line, "levels that are logs on some rows and not on others are not supported"
        )
    return None


def natural(mean: Term, base: float) -> Term:
    """Return what the mean is the log of. A log of 0 that only stands in for the log of nothing predicts nothing."""
    terms = ordered([mean])
    branches = {mean: mean}
    for term in reversed(terms):
        if term.kind == "if" and term in branches:
            branches |= {side: side for side in term.operands[1:]}
    for term in filter(branches.__contains__, terms):
        if term.kind == "if":
            unlogged = (ZERO, *(side.operands[0] for side in term.operands[1:] if side.kind in _LOGS))
            yes, no = (side if side in unlogged else branches[side] for side in term.operands[1:])
            branches[term] = apply("if", term.operands[0], yes, no)
        else:
            branches[term] = _unlogged(term, base)
    return branches[mean]


def _unlogged(term: Term, base: float) -> Term:
    """Return exp(term * base), without the round trip where the term is a multiple of one log."""
    logs = _logs_of_amounts(term)
    value = apply("exp", term * base)
    if len(logs) != 1:
        return value
    low, at_zero, high = (substitute(term, {logs[0]: number(log_value)}) for log_value in (-_FAR, 0, _FAR))
    if at_zero != ZERO:
        return value
    if high.kind != "number":  # as in (1 - FLAG) * LOG(F + FLAG)
        return apply("if", apply("==", high, 0), 0, value)
    undoes = math.isclose(high.number / _FAR * base, _LOGS[logs[0].kind], rel_tol=2 * _STEP)
    return logs[0].operands[0] if undoes and low == ZERO - high else value


def _logs_of_amounts(term: Term) -> list[Term]:
    """Return the logs that depend on an amount and lie within no other, in the order of the source."""
    logs = [part for part in ordered([term]) if part.kind in _LOGS and part.reads("state")]
    inner = set(ordered(log.operands[0] for log in logs))
    return [log for log in logs if log not in inner]


def _shifted(logs: list[Term]) -> dict[Term, Term]:
    """Return the replacements that add a small change, on the scale of natural logs, to each of some logs."""
    return {log: log + _SHIFT / _LOGS[log.kind] for log in logs}


def _check_unshifted(mean: Term, base: float, values: Mapping[Term, np.ndarray], line: int) -> None:
    """Refuse the log of a level plus a number, since an error about that is neither normal nor log-normal."""
    doubled = {state: 2 * values[state] for state in mean.reads("state")}
    with np.errstate(all="ignore"):
        once, twice = (np.exp(base * evaluate(mean, trial)) for trial in (values, {**values, **doubled}))
        added = (2 * once - twice)[(once < twice) & (twice < _EXACT)]
    if added.size and abs(added[0]) > _GUARD and np.allclose(added, added[0], rtol=1e-2, atol=0):
        cause = f"the levels are logs of the prediction plus {added[0]:.3g}, and an error about that is not supported"
        raise refusal(
            line, cause + "; to approximate it, give the prediction an additive and a proportional error"
        )
