"""The translation to a model of an rxode2 or nlmixr2 model function, or of the plain code of an rxode2 model."""

import dataclasses
import re
from functools import partial
from pathlib import Path
from typing import Any

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.parts import DOSING, Structure
from pkpred.model.stated_units import with_units
from pkpred.translate.lowering import Draft, likely_outputs, lower, state_names
from pkpred.translate.residuals import Measured
from pkpred.translate.rxode2.carry import carry_of
from pkpred.translate.rxode2.code import ON_DOSE_ROW, Rxode2Code
from pkpred.translate.rxode2.endpoints import endpoint_of, is_endpoint, with_numbers
from pkpred.translate.rxode2.ini import Ini
from pkpred.translate.rxode2.script import Script
from pkpred.translate.source import about, model_text
from pkpred.translate.structures import equations_of
from pkpred.translate.syntax import Syntax
from pkpred.translate.terms import (
    DOSE,
    ONE,
    SINCE_DOSE,
    TIME,
    ZERO,
    Term,
    fixed_value,
    leaf,
    refusal,
    substitute,
)
from pkpred.translate.variables import LastDose
from pkpred.translate.writer import unused_name

_TRANSIT = leaf("special", "transit()")
_CONCENTRATION = re.compile(r"cc|cp|conc|lincmt", re.IGNORECASE)  # how a concentration's name begins


def read_rxode2(path: Path) -> Model:
    """Read the rxode2 or nlmixr2 model in an R script."""
    with about(path):
        return from_rxode2(model_text(path), path.stem)


def from_rxode2(text: str, name: str, combined: str = "combined2") -> Model:
    """Return the model that some R code for rxode2 or nlmixr2 describes.

    ``combined`` is how add() and prop() join where the model does not say, which a fit's control can choose.
    """
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
    script = Script.of(text)
    ini = Ini.of(script.ini) if script.ini else Ini()
    code = Rxode2Code(_without_errors(script), ini.values)
    draft = _draft(code, ini, _follow(script, code, combined))
    columns = [column.name for column in draft.reads("column")]
    reported = sorted({source.name for term in draft.variables.values() for source in term.reads("column")})
    carry = carry_of(columns, reported, code, script)
    covariates: dict[str, dict[str, Any]] = {}
    for column in (*columns, *reported):
        covariates[column] = {"unit": script.covariate_unit(column), "default": code.defaults.get(column)}
        if column in carry.must_be_constant:
            covariates[column] |= {"constant": True, "description": carry.must_be_constant[column]}
    unit = script.concentration_unit()
    # The other endpoints may be effects, in any unit.
    concentrations = list(filter(_CONCENTRATION.match, draft.outputs))
    is_for_all = len(draft.outputs) == 1 and (bool(concentrations) or "Cc" not in code.variables)
    tables = script.tables(unit if is_for_all else "") | {
        "name": name,
        "covariate_carry": carry.rule,
        "conventions": carry.conventions,
    }
    model = lower(dataclasses.replace(draft, covariates=covariates), tables, partial(_last_dose, draft, code))
    return with_units(model, dict.fromkeys(concentrations, unit)) if unit and not is_for_all else model


def _without_errors(script: Script) -> list[Syntax]:
    """Return the statements of the model block, with only the left side of each endpoint."""
    statements = script.model.parts
    return [
        node.parts[0] if is_endpoint(node, in_function=script.is_function) else node for node in statements
    ]


def _follow(script: Script, code: Rxode2Code, combined: str) -> dict[str, Measured]:
    """Follow the model block's statements, and return the endpoints in the order that DVID numbers them."""
    endpoints: dict[str, Measured] = {}
    for statement in script.model.parts:
        inner = [node for node in statement.walk() if is_endpoint(node, in_function=script.is_function)]
        if not inner:
            code.keep_dose_times(statement)
            code.run(statement)
        elif inner[0] is statement:
            name, output = endpoint_of(statement, code, combined)
            endpoints[unused_name(name, set(endpoints))] = output
        else:
            raise refusal(inner[0].line, "an error model within a branch is not supported")
    return endpoints


def _draft(code: Rxode2Code, ini: Ini, endpoints: dict[str, Measured]) -> Draft:
    """Return the model in terms, from code that has been followed."""
    structure, roles, changes = _kinetics(code)
    names = dict(zip(changes, structure.states if structure else state_names(list(changes)), strict=True))
    variables = code.variables
    for key, line in code.lines.items():
        kind, _, state = key.removesuffix(")").partition("(")
        if state and (state not in names or (state not in code.states and kind not in DOSING)):
            raise refusal(line, f"{key} is not supported with this linCmt()")
        if state and kind in DOSING:
            roles[f"{kind}_{names[state]}"] = _fraction(code, state) if kind == "F" else variables[key]
    equation_states = {} if structure else names
    levels = [level for level in ini.blocks if level]
    if len(levels) > 1:
        raise ModelError(f"random effects on several levels ({', '.join(levels)}) are not supported")
    outputs = with_numbers(endpoints, code) or {
        key: Measured(term) for key, term in likely_outputs(variables).items()
    }
    draft = Draft(
        {leaf("state", state): name for state, name in names.items()},
        structure,
        roles,
        {name: variables.get(f"0({state})", ZERO) for state, name in equation_states.items()},
        {name: changes[state] for state, name in equation_states.items()},
        outputs,
        ini.normal(""),
        ini.normal(levels[0] if levels else "no column"),
        finals=code.reassigned(variables),
        variables=variables,
    )
    for amount in draft.reads("state"):
        if amount not in draft.states:
            raise refusal(amount.line, f"linCmt() has no compartment {amount.name}")
    # A level has a row of its own, with no dose. While rxode2 solves, it keeps nothing from a dose's row.
    on_levels = draft.substitute({ON_DOSE_ROW: ZERO})
    draft = dataclasses.replace(draft, outputs=on_levels.outputs, variables=on_levels.variables)
    for amt in draft.reads("special"):
        if amt.name == "amt":
            cause = "amt is not supported, except to tell an output the time of the last dose; use tad() or podo()"
            raise refusal(amt.line, cause)
    return draft


def _fraction(code: Rxode2Code, state: str) -> Term:
    """Return the bioavailability of the doses into a state.

    rxode2 works out the F of a lagged bolus with the covariates of its row, but at the time that it enters.
    """
    fraction = code.variables[f"F({state})"]
    lag = code.variables.get(f"LAG({state})", ZERO)
    may_be_infused = code.variables.keys() & {f"DUR({state})", f"RATE({state})"}
    if fixed_value(lag) != 0 and TIME in fraction.leaves and may_be_infused:
        cause = f"f({state}) reads the time, which rxode2 takes after the lag for a bolus and before it for an infusion"
        raise refusal(code.lines[f"F({state})"], f"{cause}; that is not supported")
    return substitute(fraction, {TIME: TIME + lag})


def _kinetics(code: Rxode2Code) -> tuple[Structure | None, dict[str, Term], dict[str, Term]]:
    """Return the built-in structure, its parameters, and each state's rate of change in the order of their numbers.

    The structure is None unless linCmt() is all there is.
    """
    written = {state: _derivative(code, state) for state in code.states}
    if not code.solved:
        return None, {}, written
    structure, roles = code.solved
    if written.keys() & structure.states:
        raise ModelError("a compartment of linCmt() also has an equation")
    amounts = [leaf("state", state) for state in structure.states]
    solved = dict(zip(structure.states, equations_of(structure, roles, amounts), strict=True))
    if not written:
        return structure, dict(roles), solved
    # rxode2 numbers the written states before the peripheral ones.
    leading = {state: solved[state] for state in structure.states[: 1 + structure.absorption]}
    return None, {}, leading | written | solved


def _derivative(code: Rxode2Code, state: str) -> Term:
    """Return a state's rate of change. A use of transit() that pkpred would not treat as rxode2 does is refused."""
    change = code.variables.get(f"d/dt({state})", ZERO)
    if _TRANSIT in change.leaves and fixed_value(code.variables.get(f"F({state})", ONE)) != 0:
        cause = f"transit() needs f({state}) <- 0; otherwise rxode2 gives a dose with EVID 1 twice, once as a bolus"
        raise refusal(code.lines.get(f"F({state})", code.lines[f"d/dt({state})"]), cause)
    if _TRANSIT in change.leaves and code.in_transit != {state}:
        raise refusal(
            code.lines[f"d/dt({state})"], "transit() must stand within the equation of just one compartment"
        )
    return substitute(change, {_TRANSIT: ONE})


def _last_dose(draft: Draft, code: Rxode2Code) -> LastDose:
    """Return what makes pkpred's last dose the one that the code reads, or refuse if nothing can.

    pkpred knows the last dose into any compartment, so a compartment whose last dose is read must take all
    doses.
    """
    line = max(code.last_dose.values())
    if len(code.last_dose.keys() - {""}) > 1:
        raise refusal(line, "the last doses of several compartments are not supported")
    if any(role.startswith("LAG_") and fixed_value(lag) != 0 for role, lag in draft.roles.items()):
        raise refusal(line, "the last dose is not supported together with a lag")
    if code.solved and any({DOSE, SINCE_DOSE} & term.leaves for term in draft.roles.values()):
        raise refusal(line, "beside linCmt(), rxode2 does not give the last dose to f(), dur() or rate()")
    states = [leaf("state", code.state(name) or name) for name in code.last_dose if name]
    return LastDose(tuple(draft.states.get(state, state.name) for state in states))
