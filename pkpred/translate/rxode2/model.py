"""A model function of rxode2 or nlmixr2, or the plain code of an rxode2 model, as a model."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.parts import DOSING, Structure
from pkpred.translate.lowering import UNSTATED_UNITS, Draft, likely_outputs, lower, state_names
from pkpred.translate.residuals import Measured
from pkpred.translate.rxode2.code import DERIVATIVE, Rxode2Code
from pkpred.translate.rxode2.ini import Ini, summands
from pkpred.translate.source import about, model_text
from pkpred.translate.structures import equations_of
from pkpred.translate.syntax import R, Syntax, parse
from pkpred.translate.terms import DOSE, ONE, SINCE_DOSE, TIME, ZERO, Term, leaf, refusal, substitute
from pkpred.translate.writer import identifier, unused_name
from pkpred.units import is_unit

# The terms of pkpred's error table that each part of an error model gives.
_ERROR_TERMS = {
    "add": ("additive",),
    **dict.fromkeys(("prop", "propT"), ("proportional",)),
    **dict.fromkeys(("pow", "powT"), ("proportional", "power")),
    **dict.fromkeys(("lnorm", "logn", "dlnorm"), ("log",)),
    **dict.fromkeys(("t", "dt"), ("df",)),
    **dict.fromkeys(("norm", "dnorm", "combined1", "combined2"), ()),
}
_TRANSIT = leaf("special", "transit()")


def read_rxode2(path: Path) -> Model:
    with about(path):
        return from_rxode2(model_text(path), path.stem)


def from_rxode2(text: str, name: str, combined: str = "combined2") -> Model:
    """``combined`` is how add() and prop() join where the model does not say, which a fit's control can choose."""
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
    tree = parse(re.sub(r"\bd */ *dt *\(", f"{DERIVATIVE}(", text), R)
    ini_block, block = _only(tree, "ini"), _only(tree, "model") or _only(tree, "rxode2", "RxODE") or tree
    ini = Ini.of(ini_block) if ini_block else Ini()
    code = Rxode2Code(block, ini.values)
    endpoints = _follow(block, code, combined)
    structure, roles, changes = _kinetics(code)
    names = dict(zip(changes, structure.states if structure else state_names(list(changes)), strict=True))
    variables = code.variables
    for key, line in code.lines.items():
        kind, _, state = key.removesuffix(")").partition("(")
        if state and (state not in names or (state not in code.states and kind not in DOSING)):
            raise refusal(line, f"{key} is not supported with this linCmt()")
        if state and kind in DOSING:
            roles[f"{kind}_{names[state]}"] = _fraction(code, state) if kind == "F" else variables[key]
    written = {} if structure else names
    levels = [level for level in ini.blocks if level]
    if len(levels) > 1:
        raise ModelError(f"random effects on several levels ({', '.join(levels)}) are not supported")
    facts = _facts(tree)
    draft = Draft(
        {leaf("state", state): own for state, own in names.items()},
        structure,
        roles,
        {own: variables.get(f"0({state})", ZERO) for state, own in written.items()},
        {own: changes[state] for state, own in written.items()},
        _with_numbers(endpoints, code)
        or {key: Measured(term) for key, term in likely_outputs(variables).items()},
        ini.normal(""),
        ini.normal(levels[0] if levels else "no column"),
        {key: {"unit": unit} for key, unit in _covariate_units(facts).items() if is_unit(unit)},
        code.reassigned(variables),
    )
    for read in draft.reads("state"):
        if read not in draft.states:
            raise refusal(read.line, f"linCmt() has no compartment {read.name}")
    dosed = [names.get(code.state(state) or "", state) for state in _only_dosed(draft, code)]
    tables = _tables(facts, name, len(draft.outputs))
    rules = {"covariate_carry": _carry(code), "conventions": "rxode2", "doses_into": dosed or None}
    return lower(draft, tables | rules)


def _fraction(code: Rxode2Code, state: str) -> Term:
    """rxode2 works out the F of a lagged bolus with the covariates of its row, but at the time that it enters."""
    fraction, lag = code.variables[f"F({state})"], code.variables.get(f"LAG({state})", ZERO)
    if (
        lag != ZERO
        and TIME in fraction.leaves
        and code.variables.keys() & {f"DUR({state})", f"RATE({state})"}
    ):
        cause = f"f({state}) reads the time, which rxode2 takes after the lag for a bolus and before it for an infusion"
        raise refusal(code.lines[f"F({state})"], f"{cause}; that is not supported")
    return substitute(fraction, {TIME: TIME + lag})


def _with_numbers(endpoints: dict[str, Measured], code: Rxode2Code) -> dict[str, Measured]:
    """With the CMT of each: that of the state which it is named after, or else the next that is free."""
    if len(endpoints) < 2 or (code.solved and code.states):  # where rxode2's own numbers are not consistent
        return endpoints
    states = code.solved[0].states[: 1 + code.solved[0].absorption] if code.solved else code.compartments
    names = list(dict.fromkeys([*map(identifier, states), *endpoints]))
    return {
        name: dataclasses.replace(x, when={"CMT": [names.index(name) + 1]}) for name, x in endpoints.items()
    }


def _carry(code: Rxode2Code) -> str:
    """rxode2 carries covariates forward, but linCmt() takes each step with those of the row that ends it."""
    if not code.solved or (code.states and not any(x.reads("column") for x in code.solved[1].values())):
        return "forward"
    for state in code.states:
        for column in _derivative(code, state).reads("column"):
            cause = (
                "linCmt() and the equations both read covariates, which rxode2 carries in opposite directions"
            )
            raise refusal(column.line, f"{cause}; write linCmt() as equations")
    return "backward"


def _kinetics(code: Rxode2Code) -> tuple[Structure | None, dict[str, Term], dict[str, Term]]:
    """The structure and its parameters, if linCmt() is all there is; and each state's rate of change, in order."""
    own = {state: _derivative(code, state) for state in code.states}
    if not code.solved:
        return None, {}, own
    structure, roles = code.solved
    if own.keys() & structure.states:
        raise ModelError("a compartment of linCmt() also has an equation")
    amounts = [leaf("state", state) for state in structure.states]
    solved = dict(zip(structure.states, equations_of(structure, roles, amounts), strict=True))
    if not own:
        return structure, dict(roles), solved
    # rxode2 numbers the written states before the peripheral ones.
    return None, {}, {x: solved[x] for x in structure.states[: 1 + structure.absorption]} | own | solved


def _only(tree: Syntax, *names: str) -> Syntax | None:
    """The block of the one call of this name."""
    calls = [node for node in tree.walk() if node.is_call(*names)]
    for call in calls:
        if call is not calls[0] or len(call.parts) != 1 or call.parts[0].kind not in ("block", "text"):
            raise refusal(
                call.line, f"there must be one {call.text}({{...}}); in R, pass the finished model itself"
            )
    if calls and calls[0].parts[0].kind == "text":
        return parse(calls[0].parts[0].text, R, calls[0].line)
    return calls[0].parts[0] if calls else None


def _is_endpoint(node: Syntax) -> bool:
    """A ~ also assigns a variable that is left out of the results."""
    if not node.is_sign("~"):
        return False
    left, right = node.parts
    if left.is_call("ll", "linCmt") or right.is_sign("|"):
        return True
    known = {*Rxode2Code.functions, "linCmt", "transit", "tad", "podo"}.difference(_ERROR_TERMS)
    return left.kind == "name" and any(x.kind == "call" and x.text not in known for x in summands(right))


def _follow(block: Syntax, code: Rxode2Code, combined: str) -> dict[str, Measured]:
    """Run the statements, and give the endpoints in the order that DVID numbers them."""
    endpoints = [node for node in block.parts if _is_endpoint(node)]
    for node in block.parts:
        if not _is_endpoint(node):
            for inner in filter(_is_endpoint, node.walk()):
                raise refusal(inner.line, "an error model within a branch is not supported")
            code.run(node)
    outputs: dict[str, Measured] = {}
    for node in endpoints:
        left, right = node.parts
        name = left.text
        if right.is_sign("|"):
            right, name = right.parts[0], right.parts[1].text
        if left.is_call("ll"):
            raise refusal(node.line, "a likelihood of your own is not supported")
        outputs[unused_name(name, set(outputs))] = Measured(code.value(left), _error(right, code, combined))
    return outputs


def _error(node: Syntax, code: Rxode2Code, combined: str) -> dict[str, Term | str]:
    table: dict[str, Term | str] = {}
    for part in summands(node):
        terms = _ERROR_TERMS.get(part.text) if part.kind == "call" else None
        if terms is None or len(terms) != len(part.parts) or table.keys() & terms:
            raise refusal(part.line, f"{part.text[:40]} is not supported in this error model")
        table |= dict(zip(terms, map(code.value, part.parts), strict=True))
        if part.text.startswith("combined"):
            combined = part.text
    if combined == "combined1" and table.keys() >= {"additive", "proportional"}:
        table["combine"] = "sd"
    if "log" in table and table.keys() - {"log", "df"}:
        raise refusal(node.line, "lnorm() together with other errors is not supported")
    return table


def _derivative(code: Rxode2Code, state: str) -> Term:
    change = code.variables.get(f"d/dt({state})", ZERO)
    if _TRANSIT in change.leaves and code.variables.get(f"F({state})") != ZERO:
        cause = f"transit() needs f({state}) <- 0; otherwise rxode2 gives a dose with EVID 1 twice, once as a bolus"
        raise refusal(code.lines.get(f"F({state})", code.lines[f"d/dt({state})"]), cause)
    if (
        _TRANSIT in change.leaves
        and sum(_TRANSIT in code.variables.get(f"d/dt({x})", ZERO).leaves for x in code.states) > 1
    ):
        raise refusal(code.lines[f"d/dt({state})"], "transit() in several equations is not supported")
    return substitute(change, {_TRANSIT: ONE})


def _only_dosed(draft: Draft, code: Rxode2Code) -> list[str]:
    """pkpred knows the last dose into any compartment, so one whose last dose is read must take them all."""
    if not {DOSE, SINCE_DOSE} & set(draft.reads("builtin")):
        return []
    line = max(code.last_dose.values())
    if len(code.last_dose.keys() - {""}) > 1:
        raise refusal(line, "the last doses of several compartments are not supported")
    if any(role.startswith("LAG_") and lag != ZERO for role, lag in draft.roles.items()):
        raise refusal(line, "the last dose is not supported together with a lag")
    return [state for state in code.last_dose if state]


def _facts(tree: Syntax) -> dict[str, Syntax]:
    """What is assigned at the head of the function, such as nlmixr2lib's description and units."""
    bodies = [node.parts[-1] for node in tree.walk() if node.kind == "function"]
    return {x.parts[0].text: x.parts[1] for body in bodies[:1] for x in body.parts if x.is_sign("<-", "=")}


def _entries(node: Syntax | None) -> dict[str, Syntax]:
    return {part.parts[0].text: part.parts[1] for part in node.parts if part.is_sign("=")} if node else {}


def _texts(nodes: Mapping[str, Syntax]) -> dict[str, str]:
    """Those that are a text, or texts that paste() joins."""
    texts = {}
    for key, node in nodes.items():
        parts = node.parts if node.is_call("paste", "paste0") else [node]
        if words := [part.text for part in parts if part.kind == "text"]:
            texts[key] = ("" if node.is_call("paste0") else " ").join(words)
    return texts


def _covariate_units(facts: Mapping[str, Syntax]) -> dict[str, str]:
    entries = _entries(facts.get("covariateData"))
    return {name: _texts(_entries(entry)).get("units", "") for name, entry in entries.items()}


def _tables(facts: Mapping[str, Syntax], name: str, outputs: int) -> dict[str, object]:
    texts, stated = _texts(facts), _texts(_entries(facts.get("units")))
    units = dict(UNSTATED_UNITS)
    if "time" in stated:
        units["time"] = stated["time"]
    if is_unit(stated.get("dosing", "")):
        units["amount"] = stated["dosing"]
    if outputs == 1 and is_unit(unit := stated.get("concentration", "")):
        units["concentration"] = unit
    description = texts.get("description", "From rxode2.")
    return {"name": name, "description": description, "citation": texts.get("reference"), "units": units}
