"""What the code of an mrgsolve model keeps from earlier rows, and what its rates hold between rows.

mrgsolve runs $MAIN for each row, advances to that row, and then runs $TABLE. Shared variables outlive all of that.
"""

import dataclasses
from collections.abc import Mapping

from pkpred.model.parts import DOSING
from pkpred.translate.lowering import Draft
from pkpred.translate.mrgsolve.code import ROW_ITEMS, SEES_DOSES, TAD, MrgsolveCode
from pkpred.translate.rows import DOSE_TIME, NEWIND, carried, of_dose
from pkpred.translate.terms import (
    DOSE,
    ONE,
    TIME,
    ZERO,
    Term,
    apply,
    fixed_value,
    leaf,
    number,
    ordered,
    refused,
    substitute,
)
from pkpred.translate.variables import Requirement, kept_covariate

_TIME, _AMT, _EVID = (leaf("column", name) for name in ("TIME", "AMT", "EVID"))
_MAIN_TIME = leaf("column", "MAIN_TIME")
_ROW_AMT = leaf("column", "ROW_AMT")
_ROW_EVID = leaf("column", "ROW_EVID")
_HAS_DOSE = apply(">", DOSE, 0)
_TAD_VALUE = apply("if", apply("and", _HAS_DOSE, apply(">=", DOSE_TIME, 0)), _TIME - DOSE_TIME, -1)
# By a value of ROW_EVID, why the source would miss that row's dose. 5 marks a repeated infusion with EVID 4.
_PASSED_OVER = {
    3: "the source keeps its last dose past a reset with EVID 3; reset on the next dose's row, by EVID 4",
    4: "the source tests for EVID 1, and so passes over a dose with EVID 4; test for both",
    5: "mrgsolve gives that to the repeats of an infusion with EVID 4, and so passes over them; give each a row",
}
_END_OF_INFUSION = 9  # the EVID of the row that mrgsolve adds there, which has the dose's AMT


class History:
    """A model's code, followed through its blocks, with what stands for the values that earlier rows left.

    Attributes
    ----------
    main, ode, table : the variables at the end of each block.
    captured : what the model reports.
    carried_values : what stands for each variable that only some rows assign, as far as that is known.
    """

    def __init__(self, code: MrgsolveCode) -> None:
        self._code = code
        code.follow("GLOBAL")
        code.follow("PREAMBLE")
        code.forget_what_is_assigned_in("MAIN", "ODE", "TABLE")
        main = code.follow("MAIN")
        self._has_lag = any(key.startswith("LAG(") for key in code.lines)
        after_main = dict(code.variables)
        code.forget_what_is_assigned_in("ODE")
        if self._has_lag:  # $MAIN does not run as such a dose enters
            code.forget_what_is_assigned_in("TABLE")
        ode = code.follow("ODE")
        code.variables = after_main | code.variables
        table = code.follow("TABLE")

        self.carried_values = _kept_values(code.defaults, main, table)
        initial = {
            key: substitute(main.get(key, term), self.carried_values)
            for key, term in code.defaults.items()
            if key[0] == "0"
        }
        self._specials = {leaf("special", key): at_first_row(term) for key, term in initial.items()}
        cause = "self.tad() misses the doses on whose rows it is not called; call it outside any condition"
        is_sure = table.get(SEES_DOSES) == ONE
        self._specials[TAD] = _TAD_VALUE if is_sure else refused(code.lines.get(SEES_DOSES, 0), cause)
        self.main = initial | self._resolved(main)
        self.ode = self._resolved(ode)
        self.table = self._resolved(table)
        self.captured = self._resolved(code.captured)
        settled = {name: term for name, term in self.main.items() if term == self.table.get(name)}
        constants = {name: term for name, term in settled.items() if fixed_value(term) is not None}
        self._early_constants = {
            term: constants[name] for term, name in code.early.items() if name in constants
        }
        self._read_early: list[Term] = []

    def _resolved(self, variables: Mapping[str, Term]) -> dict[str, Term]:
        """Return the variables with what is known of earlier rows put in."""
        resolved = dict(variables)
        for name, term in variables.items():
            if term.reads("unset", "special"):
                resolved[name] = substitute(substitute(term, self.carried_values), self._specials)
        return resolved

    def rate(self, term: Term) -> Term:
        """Return a rate as mrgsolve has it while it advances, when $MAIN has already run for the next row.

        By then a constant has its value even above its assignment. After the last row, time runs on.
        """
        self._read_early += [part for part in term.reads("refused") if part in self._early_constants]
        term = substitute(term, self._early_constants)
        of_rows = {_TIME, DOSE, DOSE_TIME}
        if not of_rows & term.leaves:
            return term
        if self._has_lag:
            line = min(
                (part.line for part in ordered([term]) if of_rows & part.leaves and part.line), default=0
            )
            cause = "mrgsolve does not run $MAIN as a lagged dose enters, so a rate cannot follow a row's time or dose"
            return refused(line, f"{cause}; use SOLVERTIME in $ODE")
        stop = apply("max", TIME, _MAIN_TIME)
        changes = {}
        for time in (part for key, part in self.table.items() if key.startswith("mtime(")):
            fixed = at_first_row(time)
            stop = apply("if", apply("<", TIME, fixed), apply("min", stop, fixed), stop)
            changes[apply("<", time, _TIME)] = apply("<", fixed, TIME)  # whatever other rows there are
        is_dose = apply("or", apply("==", _ROW_EVID, 1), apply("==", _ROW_EVID, 4))
        stops_at_dose = apply("and", apply("==", stop, _MAIN_TIME), is_dose)
        changes[_TIME] = stop
        changes[DOSE_TIME] = apply("if", stops_at_dose, _MAIN_TIME, DOSE_TIME)
        changes[DOSE] = apply("if", stops_at_dose, _ROW_AMT, DOSE)
        changes[_HAS_DOSE] = apply("or", stops_at_dose, _HAS_DOSE)
        return substitute(term, changes)

    def with_doses(self, draft: Draft) -> Draft:
        """Return the draft with the F, lag, duration and rate of its doses, and what it requires of their rows."""
        roles = dict(draft.roles)
        tested = []
        for index, (state, name) in enumerate(draft.states.items(), 1):
            for role in DOSING:
                key = f"{role}({state.name})"
                if key in self._code.lines:
                    term = substitute(self.main[key], {DOSE_TIME: _TIME, _HAS_DOSE: ONE})
                    roles[f"{role}_{name}"] = of_dose(term, role, index)[0]
                    tested.append(term)
                    if {DOSE, DOSE_TIME} & self.main[key].leaves:
                        tested.extend(self.carried_values)
        requirements = {}
        for reading in self._read_early[:1]:
            cause = f"line {reading.line} of the source reads a constant before it is set; assign that above the line"
            requirements["SS_is_0"] = Requirement(apply("==", leaf("column", "ROW_SS"), 0), cause)
        reads_last_dose = any({DOSE, DOSE_TIME} & root.leaves for root in draft.roots)
        requirements |= _passed_over(tested, ()) | (self.of_last_dose() if reads_last_dose else {})
        return dataclasses.replace(draft, roles=roles, requirements=requirements)

    def of_last_dose(self) -> dict[str, Requirement]:
        """Return what the rows must meet for the last dose that the source keeps to be pkpred's."""
        return _passed_over(list(self.carried_values), (3, 5))


def _passed_over(tested: list[Term], always: tuple[int, ...]) -> dict[str, Requirement]:
    """Return requirements that refuse the rows whose doses the source would miss.

    Those have an EVID in ``always``, or a dose's EVID that one of the ``tested`` terms tells from EVID 1.
    """
    return {
        f"EVID_is_not_{code}": Requirement(apply("!=", _ROW_EVID, code), cause)
        for code, cause in _PASSED_OVER.items()
        if code in always or (code != 3 and any(_tells_from_dose(term, code) for term in tested))
    }


def _tells_from_dose(term: Term, evid: int) -> bool:
    """Return whether a term differs between a row with this EVID and one with EVID 1."""
    return substitute(term, {_EVID: ONE}) != substitute(term, {_EVID: number(evid)})


def at_first_row(term: Term, line: int = 0) -> Term:
    """Return the value that a term had on the subject's first row. Its covariates become leaves of the kind "kept"."""
    cause = "as it was on a subject's first row is not supported"
    changes = {}
    for source in term.reads("column", "state", "error", "special", "builtin"):
        if source.kind == "column" and source.name not in ROW_ITEMS:
            changes[source] = leaf("kept", source.name, line=line or term.line)
        else:
            changes[source] = refused(source.line or line, f"{source.name} {cause}")
    return substitute(term, changes)


def with_constant_covariates(draft: Draft) -> Draft:
    """Return the draft with each covariate that it keeps from the first row as one that must not change."""
    covariates = {first_value.name: kept_covariate(first_value) for first_value in draft.reads("kept")}
    draft = draft.substitute(
        {source: leaf("column", source.name, line=source.line) for source in draft.reads("kept")}
    )
    return dataclasses.replace(draft, covariates=covariates)


def _kept_values(
    defaults: Mapping[str, Term], main: Mapping[str, Term], last: Mapping[str, Term]
) -> dict[Term, Term]:
    """Return what stands for each variable that only some rows assign, given the variables after $MAIN and $TABLE."""
    values: dict[Term, Term] = {}
    of_doses = carried(main, last)
    for name, term in last.items():
        unset = leaf("unset", name)
        if unset not in term.leaves:
            continue
        # Only the doses that ask for a duration or a rate need one, so those need not hold on any other row.
        default = unset if name.startswith(("DUR(", "RATE(")) else defaults.get(name, unset)
        if value := _of_subject(substitute(term, values), unset, default):
            values[term] = value
        elif term in of_doses:
            values |= dict.fromkeys((term, main.get(name, term)), _of_last_dose(term, unset, of_doses[term]))
    return values


def _of_subject(term: Term, unset: Term, default: Term) -> Term | None:
    """Return the value of a variable that later rows leave as the first row set it, while the covariates stay."""
    if not _is_only_kept(term, unset):
        return None
    first, other, later = (substitute(term, {NEWIND: number(code)}) for code in range(3))
    if NEWIND in term.leaves:
        is_set_once = first == other and later == unset
        return at_first_row(substitute(first, {unset: default}), term.line) if is_set_once else None
    tests = [part.operands[0] for part in ordered([term]) if part.kind == "if" and unset in part.leaves]
    if default == unset or any(part.name in ROW_ITEMS for test in tests for part in test.reads("column")):
        return None
    return substitute(term, {test: at_first_row(test, term.line) for test in tests} | {unset: default})


def _is_only_kept(term: Term, unset: Term) -> bool:
    """Return whether a variable's earlier value is at most handed on, and never worked with."""
    holders = [part for part in ordered([term]) if part.operands and unset in part.leaves]
    return all(part.kind == "if" and unset not in part.operands[0].leaves for part in holders)


def _of_last_dose(term: Term, unset: Term, value: Term) -> Term:
    """Return a variable that each dose's row sets to ``value``, with what it holds before the first dose."""
    later = {NEWIND: number(2)}
    at_end = {_EVID: number(_END_OF_INFUSION), _AMT: ONE}
    if substitute(term, later | at_end) != unset:
        cause = "AMT is also positive where an infusion ends; test EVID to find a dose"
        is_dose = apply(">", dataclasses.replace(_AMT, line=term.line), 0)
        return apply("if", is_dose, value, refused(term.line, cause))
    start = substitute(term, {NEWIND: ONE, _EVID: ZERO, _AMT: ZERO})
    return value if start == unset else apply("if", _HAS_DOSE, value, at_first_row(start))
