"""What an mrgsolve model measures, which its file does not state."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pkpred.translate.lowering import likely_outputs
from pkpred.translate.mrgsolve.declared import Declared
from pkpred.translate.residuals import Covariance, Measured, measured
from pkpred.translate.rows import provided_codes
from pkpred.translate.terms import ZERO, Term, compared_with, leaf, number, refusal, substitute
from pkpred.translate.writer import unused_name

_CMT = leaf("column", "CMT")
_DVID = leaf("column", "DVID")
ON_LEVELS = {leaf("column", "EVID"): ZERO, leaf("column", "AMT"): ZERO}


def measurable(
    captured: Mapping[str, Term], variables: Mapping[str, Term], states: Sequence[str], sigma: np.ndarray
) -> dict[str, Term]:
    """Return by name the terms that the model may be taken to measure.

    Those are the ones with a residual; or else the likeliest of what is captured, of the variables, or of the
    states.
    """
    reported = likely_outputs(captured)
    hidden = _with_residuals({name: term for name, term in variables.items() if name not in captured})
    if noisy := _with_residuals(captured):
        means = {name: substitute(y, dict.fromkeys(y.reads("error"), ZERO)) for name, y in hidden.items()}
        beside = {name: y for name, y in hidden.items() if means[name] in captured.values()}
        named = {name: term for name, term in reported.items() if name == "DV"}
        return named | (_levels(noisy) or noisy | beside)
    hidden = _levels(hidden) or hidden
    for name, y in hidden.items():
        if reported and measured(y, _covariance(sigma), y.line).value not in captured.values():
            cause = f"cannot tell whether {name}, which has a residual, or {', '.join(reported)} is measured"
            raise refusal(y.line, f"{cause}; capture the one that is, with its residual")
    return hidden or reported or likely_outputs(variables) or {name: leaf("state", name) for name in states}


def _with_residuals(variables: Mapping[str, Term]) -> dict[str, Term]:
    """Return the variables that depend on an amount and have a residual."""
    return {
        name: term
        for name, term in variables.items()
        if term.reads("error") and term.reads("state", "refused")
    }


def _levels(noisy: Mapping[str, Term]) -> dict[str, Term]:
    """Return those of the variables with a residual whose names say that they are the levels."""
    return {name: y for name, y in noisy.items() if name in ("DV", "Y")}


def _covariance(sigma: np.ndarray) -> Covariance:
    """Return the function that gives the covariance of two residuals, as a named constant unless it is 0."""

    def covariance(one: Term, other: Term) -> Term:
        i, j = sorted((int(one.number), int(other.number)), reverse=True)
        value = sigma[i - 1, j - 1]
        return leaf("constant", f"SIGMA{i}_{j}", value) if value else ZERO

    return covariance


def _by_code(
    value: Term, column: Term, codes: Sequence[float]
) -> tuple[dict[float, Term], dict[float, list[float]]]:
    """Return what a variable measures under each code of a column, and all the codes that select each of those."""
    ys = {code: substitute(value, {column: number(code)}) for code in codes} or {0.0: value}
    ys = {code: y for code, y in ys.items() if y.reads("state", "refused")} or ys
    selecting = {code: [code] for code in ys}
    if same_as_zero := [code for code in ys if code and ys[code] == ys.get(0.0)]:
        selecting[same_as_zero[0]].append(0.0)  # 0 is one more code for that output
        del ys[0.0]
    return ys, selecting


def outputs_of(
    values: Mapping[str, Term],
    declared: Declared,
    names: Sequence[str],
    sigma: np.ndarray,
    lines: Mapping[str, int],
) -> dict[str, Measured]:
    """Return an output for each of the ``values``, or for each code of CMT or DVID that it tells apart."""
    states = list(declared.initial)
    observed = [states.index(name) + 1.0 for name in declared.observed if name in states]
    outputs: dict[str, Measured] = {}
    for name, value in values.items():
        value = substitute(value, ON_LEVELS)
        column = _DVID if _DVID in value.leaves else _CMT
        codes = compared_with([value], column)
        if column == _CMT and observed:
            codes = observed
        elif codes:
            codes = provided_codes(value, column)
        ys, selecting = _by_code(value, column, codes)
        for pair, (code, y) in enumerate(ys.items()):
            label = name
            if observed and not y.reads("error") and len(sigma) == 2 * len(ys):  # as mapbayr takes $SIGMA
                proportional, additive = (leaf("error", "EPS", 2 * pair + i) for i in (1, 2))
                y = y + y * proportional + additive
            if len(ys) > 1:
                is_state = column == _CMT and code in range(1, len(names) + 1)
                reads_state = is_state and leaf("state", states[int(code) - 1]) in y.leaves
                label = names[int(code) - 1] if reads_state else f"{name}_{code:g}"
            output = measured(y, _covariance(sigma), lines.get(name, 0)) if y.reads("error") else Measured(y)
            if codes and (len(ys) > 1 or column == _DVID):
                output = dataclasses.replace(output, when={column.name: sorted(selecting[code])})
            outputs[unused_name(label, set(outputs))] = output
    return outputs
