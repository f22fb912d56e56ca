"""Code that depends on the rows of the data: values kept from earlier rows, the row's time, the dose's row."""

import re
from collections.abc import Collection, Mapping

from pkpred.translate.lowering import Draft
from pkpred.translate.terms import (
    DOSE,
    ONE,
    SINCE_DOSE,
    TIME,
    ZERO,
    Term,
    apply,
    compared_with,
    leaf,
    number,
    ordered,
    reached,
    refusal,
    refused,
    substitute,
)

NEWIND = leaf("special", "NEWIND")
ROW_TIME = leaf("column", "ROW_TIME")
DOSE_TIME = leaf("special", "the time of the last dose")
_TIME, _AMT, _EVID, _CMT = (leaf("column", name) for name in ("TIME", "AMT", "EVID", "CMT"))
_OF_BOLUS = {"DUR": ZERO, "RATE": number(1e100)}


def carried(first: Mapping[str, Term], last: Mapping[str, Term]) -> dict[Term, Term]:
    """Return the replacements for variables that only some rows assign, where it is known what those keep.

    ``first`` and ``last`` have the variables after the first block of code, and after the last.
    """
    replacements: dict[Term, Term] = {}
    for name, term in last.items():
        unset = leaf("unset", name)
        if unset not in term.leaves:
            continue
        earlier = first.get(name, term)
        for rule in (_kept_from_dose, _kept_from_start):
            kept_value = rule(earlier, unset)
            if kept_value and rule(term, unset) == kept_value:
                replacements |= {earlier: kept_value, term: kept_value}
    return replacements


def kept_compartment(carried_values: Mapping[Term, Term], draft: Draft) -> int | None:
    """Return the compartment whose doses alone the code keeps as the last dose, or None if it keeps any dose.

    ``carried_values`` is the result of `carried`. Such a compartment must take all the doses.
    """
    terms = [term for term, value in carried_values.items() if {DOSE, DOSE_TIME} & value.leaves]
    compartments = compared_with(terms, _CMT)
    if len(compartments) > 1 or not set(compartments) <= set(range(1, len(draft.states) + 1)):
        raise refusal(terms[0].line, "the last dose can be kept for just one of the model's compartments")
    return int(compartments[0]) if compartments else None


def _kept_from_start(term: Term, unset: Term) -> Term | None:
    """Return the value of a variable that a subject's first row sets from nothing that changes; or else None."""
    first, other, later = (substitute(term, {NEWIND: number(code)}) for code in range(3))
    is_fixed = first.reads_only("constant", "effect")
    return first if is_fixed and first == other and later == unset else None


def _kept_from_dose(term: Term, unset: Term) -> Term | None:
    """Return the value of a variable that only doses' rows set, from their time or amount; or else None."""
    tests = [
        part
        for part in ordered([term])
        if part.kind in ("<", "==") and _AMT in part.operands and ZERO in part.operands
    ]
    on_later_row = {NEWIND: number(2)}
    on_dose = {test: number(test == apply(">", _AMT, 0)) for test in tests} | {_EVID: ONE}
    compartments = compared_with([term], _CMT)
    if len(compartments) == 1:  # see `kept_compartment`
        on_dose[_CMT] = number(compartments[0])
    value = substitute(term, on_dose)
    on_other_rows = {substitute(term, on_later_row | {_AMT: ZERO, _EVID: number(evid)}) for evid in (0, 2)}
    if on_other_rows != {unset} or any(
        part.kind != "constant" and part not in (_TIME, _AMT) for part in value.leaves
    ):
        return None
    if not value.reads("column"):
        return None
    return substitute(value, {_TIME: DOSE_TIME, _AMT: DOSE})


def provided_codes(y: Term, column: Term) -> list[float]:
    """Return the codes that ``y`` tests a column for, and two that stand for what no test chooses.

    Those two are the first other code from 1, and 0.
    """
    codes = compared_with([y], column)
    other = float(min(set(range(1, len(codes) + 2)).difference(codes)))
    return list(dict.fromkeys([*sorted([*codes, other]), 0.0]))


def between_rows(term: Term) -> Term:
    """Return a rate as it is between the rows of the data.

    Up to each row NONMEM holds TIME at that row's. After the last row, time runs on.
    """
    if _TIME not in term.leaves:
        return term
    if DOSE_TIME in term.leaves:
        line = next(source.line for source in term.leaves if source == _TIME)
        return refused(line, "a rate that depends on a row's TIME since the last dose is not supported")
    return substitute(term, {_TIME: apply("max", TIME, ROW_TIME)})


def of_dose(term: Term, role: str, compartment: int) -> tuple[Term, Term]:
    """Return F, a lag, a duration or a rate on the row of a dose, and the condition under which it has no value.

    Only the doses that ask for a duration or a rate need one, so where there is none it is that of a bolus.
    """
    term = substitute(term, {_CMT: number(compartment), _EVID: ONE, apply(">", _AMT, 0): ONE, _AMT: DOSE})
    if role in _OF_BOLUS:
        for unset in term.reads("unset"):
            if re.match(
                rf"{role[0]}\d|{role}\(", unset.name
            ):  # the role's own variable, such as D1 or DUR(1)
                return substitute(term, {unset: _OF_BOLUS[role]}), reached([term], unset)
    return term, ZERO


def without_rows(draft: Draft, items: Collection[str]) -> Draft:
    """Return the draft with pkpred's time for the row's, and with any use of a row's other ``items`` refused.

    A model sees the time and the covariates, but not the rows of the data.
    """
    draft = draft.substitute({_TIME: TIME, DOSE_TIME: TIME - SINCE_DOSE})
    stray = []
    for term in reversed([*draft.roots, *draft.variables.values()]):  # so that a message has a root's line
        stray += [item for item in term.reads("column", "special") if item == NEWIND or item.name in items]
    cause = "depends on the rows of the data, and is not supported"
    return draft.substitute({item: refused(item.line, f"this use of {item.name} {cause}") for item in stray})
