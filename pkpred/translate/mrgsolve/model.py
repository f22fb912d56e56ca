"""An mrgsolve model as a model."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.parts import DOSING, Structure
from pkpred.translate.lowering import Draft, Normal, is_usual_covariate, likely_outputs, lower, state_names
from pkpred.translate.mrgsolve.blocks import Block, CovarianceBlocks, Declared, read_blocks
from pkpred.translate.mrgsolve.code import ROW_ITEMS, MrgsolveCode
from pkpred.translate.mrgsolve.results import add_results
from pkpred.translate.r_code import RScope
from pkpred.translate.residuals import Measured, measured
from pkpred.translate.rows import (
    between_rows,
    carried,
    kept_compartment,
    of_dose,
    provided_codes,
    without_rows,
)
from pkpred.translate.source import about, model_text
from pkpred.translate.structures import ADVANS, CLEARANCES, equations_of
from pkpred.translate.syntax import C, parse
from pkpred.translate.terms import ZERO, Term, compared_with, leaf, number, refusal, substitute
from pkpred.translate.writer import unused_name

_CMT, _DVID = leaf("column", "CMT"), leaf("column", "DVID")
_FROM_NONMEM = ("NMXML", "NMEXT")


def read_mrgsolve(path: Path) -> Model:
    with about(path):
        return from_mrgsolve(model_text(path), path.stem, path=path)


def from_mrgsolve(
    text: str, name: str, current: Mapping[str, Any] | None = None, *, path: Path = Path()
) -> Model:
    """``current`` has the values of a compiled model: parameters, initial, omega, sigma and the labels of both.

    Otherwise the results of NONMEM that the text names are looked for from its ``path``.
    """
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
    blocks = read_blocks(text)
    declared = _declared(blocks, current, path)
    structure = _structure(blocks, declared)
    states = list(declared.initial)
    given, random, sigma = _given(declared)
    code = MrgsolveCode(blocks, states, given)
    code.follow("GLOBAL", "PREAMBLE")
    code.forget_what_is_assigned_in("MAIN", "ODE", "TABLE")
    main = code.follow_main()
    code.forget_what_is_assigned_in("ODE")
    ode, table = code.follow("ODE"), code.follow("TABLE")
    earlier = carried(main, table)
    main, ode, table = (
        {key: substitute(x, earlier) for key, x in block.items()} for block in (main, ode, table)
    )
    for key, line in code.lines.items():
        if "(" in key and table.get(key) != (ode if key.startswith("d/dt") else main).get(key):
            raise refusal(line, f"{key} is set in a block where that is not supported")

    initial = [main.get(f"0({state})", number(value)) for state, value in declared.initial.items()]
    changes, roles = [ode.get(f"d/dt({state})", ZERO) for state in states], {}
    if structure:
        roles = _roles(structure, next(x for x in blocks if x.name == "PKMODEL"), {**given, **main})
        if set(initial) != {ZERO}:
            changes = equations_of(structure, roles, [leaf("state", state) for state in states])
            structure, roles = None, {}
    names = list(structure.states) if structure else state_names(states)
    roles = {role: between_rows(term, once=False) for role, term in roles.items()}
    for index, (state, own) in enumerate(zip(states, names, strict=True), 1):
        for role in DOSING:
            if f"{role}({state})" in main:
                roles[f"{role}_{own}"] = of_dose(main[f"{role}({state})"], role, index)[0]
    written = [] if structure else names
    draft = Draft(
        {leaf("state", state): own for state, own in zip(states, names, strict=True)},
        structure,
        roles,
        dict(zip(written, initial, strict=False)),
        {own: between_rows(change, once=False) for own, change in zip(written, changes, strict=False)},
        _outputs(_measurable(blocks, code, table), declared, names, sigma, code),
        random,
        finals=code.reassigned(table),
    )
    draft = without_rows(draft, (*ROW_ITEMS, "DVID"))
    dosed = kept_compartment(earlier, draft)
    is_forward = any(re.search(r"\bnocb\s*=\s*F", block.text) for block in blocks if block.name == "SET")
    tables = {
        "name": name,
        "description": "From mrgsolve.",
        "covariate_carry": "forward" if is_forward else "backward",
        "conventions": "mrgsolve",
        "doses_into": [names[dosed - 1]] if dosed else None,
    }
    return lower(draft, tables)


def _declared(blocks: Sequence[Block], current: Mapping[str, Any] | None, path: Path) -> Declared:
    declared = Declared()
    for block in blocks:
        if block.name in _FROM_NONMEM and current is None:
            add_results(declared, block, path)
        if current is None or block.name not in ("OMEGA", "SIGMA", "THETA"):
            declared.add(block)
    if current is not None:
        declared.parameters |= {key: float(x) for key, x in (current.get("parameters") or {}).items()}
        declared.initial = {key: float(x) for key, x in (current.get("initial") or {}).items()}
        declared.omega, declared.sigma = (_current_matrix(current, key) for key in ("eta", "eps"))
    return declared


def _current_matrix(current: Mapping[str, Any], key: str) -> CovarianceBlocks:
    if current.get(key) is None:
        return CovarianceBlocks()
    labels = [label.strip(".") for label in arguments.listed(current[f"{key}_labels"])]
    return CovarianceBlocks(labels, [np.reshape(current[key], (len(labels), len(labels)))])


def _given(declared: Declared) -> tuple[dict[str, Term], Normal, np.ndarray]:
    """What the code can read, the random effects, and the covariance of the residuals."""
    given = {}
    for name, value in declared.parameters.items():
        if name in declared.covariates or is_usual_covariate(name):
            given[name] = leaf("column", name)
        else:  # mapbayr adds ETA1 to ETA(1), in order to set it
            given[name] = (
                ZERO if re.fullmatch(r"ETA\d+", name) and not value else leaf("constant", name, value)
            )
    effects = []
    for index, label in enumerate(declared.omega.labels, 1):
        effects.append(leaf("effect", label or f"ETA{index}"))
        given |= dict.fromkeys(filter(None, (f"ETA({index})", label)), effects[-1])
    if len(set(effects)) < len(effects):
        raise ModelError("two random effects have one label")
    for index, label in enumerate(declared.sigma.labels, 1):
        given |= dict.fromkeys(
            filter(None, (f"EPS({index})", label)), leaf("error", label or f"EPS{index}", index)
        )
    sigma = Normal.of_blocks([ZERO] * len(declared.sigma.labels), declared.sigma.blocks).omega
    if (np.diag(sigma) < 0).any():
        raise ModelError("$SIGMA has a negative variance")
    return given, Normal.of_blocks(effects, declared.omega.blocks), sigma


def _structure(blocks: Sequence[Block], declared: Declared) -> Structure | None:
    """That of $PKMODEL. If no block names its compartments, they are added to ``declared``."""
    for block in (x for x in blocks if x.name == "PKMODEL"):
        settings = {key: RScope().fixed(node) for key, node in block.settings().items() if key != "cmt"}
        depot = bool(settings.get("depot"))
        size = len(declared.initial) - depot if "cmt" in block.settings() else settings.get("ncmt", 1)
        shape = ADVANS.get(int(settings["advan"])) if "advan" in settings else (size, depot)
        if (
            shape is None
            or shape not in ADVANS.values()
            or settings.keys() - {"depot", "ncmt", "advan", "trans"}
        ):
            raise refusal(block.line, "these options of $PKMODEL are not supported")
        structure = Structure(int(shape[0]), shape[1])
        declared.initial = declared.initial or {f"A{i + 1}": 0.0 for i in range(len(structure.states))}
        if len(declared.initial) != len(structure.states) or any(x.name == "ODE" for x in blocks):
            raise refusal(block.line, f"$PKMODEL needs {len(structure.states)} compartments, and no $ODE")
        return structure
    return None


def _roles(structure: Structure, block: Block, main: Mapping[str, Term]) -> dict[str, Term]:
    advan = next(
        key for key, shape in ADVANS.items() if shape == (structure.compartments, structure.absorption)
    )
    trans = block.settings().get("trans")
    suffix = "i" if trans and RScope().fixed(trans) == 11 else ""
    names = [name + suffix for name in (*CLEARANCES[advan].split(), "KA")][: len(structure.parameters)]
    for name in names:
        if name not in main:
            raise refusal(block.line, f"$PKMODEL needs {name}")
    return {role: main[name] for role, name in zip(structure.parameters, names, strict=True)}


def _measurable(blocks: Sequence[Block], code: MrgsolveCode, table: Mapping[str, Term]) -> dict[str, Term]:
    """DV or Y; or what has a residual; or else the likeliest of what is captured, or of the compartments."""
    captured: dict[str, Term] = {}
    for block in (x for x in blocks if x.name == "CAPTURE"):
        for line, text in enumerate(block.text.split("\n"), block.line):
            for name in re.findall(r"(?<![@\w])[A-Za-z_]\w*(?![\w(])(?!\s*=)", re.split(r":|//|@", text)[0]):
                captured[name] = code.value(parse(code.expanded(name, line), C, line).parts[0])
    found = captured | {name: x for name, x in table.items() if name in code.captured or name in captured}
    noisy = {
        name: x
        for name, x in (found | dict(table)).items()
        if x.reads("error") and x.reads("state", "refused")
    }
    states = {state: leaf("state", state) for state in code.states}
    levels = {name: x for name, x in (found | dict(table)).items() if name in ("DV", "Y")}
    return levels or noisy or likely_outputs(found) or likely_outputs(table) or states


def _outputs(
    values: Mapping[str, Term],
    declared: Declared,
    names: Sequence[str],
    sigma: np.ndarray,
    code: MrgsolveCode,
) -> dict[str, Measured]:
    def covariance(one: Term, other: Term) -> Term:
        i, j = sorted((int(one.number), int(other.number)), reverse=True)
        value = sigma[i - 1, j - 1]
        return leaf("constant", f"SIGMA{i}_{j}", value) if value else ZERO

    states = list(declared.initial)
    observed = [states.index(name) + 1.0 for name in declared.observed if name in states]
    outputs: dict[str, Measured] = {}
    for name, value in values.items():
        value = substitute(value, {leaf("column", "EVID"): ZERO, leaf("column", "AMT"): ZERO})
        column = _DVID if _DVID in value.leaves else _CMT
        codes = compared_with([value], column)
        if column == _CMT and observed:
            codes = observed
        elif codes:
            codes = provided_codes(value, column)
        ys = {x: substitute(value, {column: number(x)}) for x in codes} or {0.0: value}
        ys = {x: y for x, y in ys.items() if y.reads("state", "refused")} or ys
        selecting = {x: [x] for x in ys}
        if same := [x for x in ys if x and ys[x] == ys.get(0.0)]:  # 0 is one more code for that output
            selecting[same[0]].append(0.0)
            del ys[0.0]
        for pair, (x, y) in enumerate(ys.items()):
            label = name
            if observed and not y.reads("error") and len(sigma) == 2 * len(ys):  # as mapbayr takes $SIGMA
                proportional, additive = (leaf("error", "EPS", 2 * pair + i) for i in (1, 2))
                y = y + y * proportional + additive
            if len(ys) > 1:
                own = (
                    column == _CMT
                    and x in range(1, len(names) + 1)
                    and leaf("state", states[int(x) - 1]) in y.leaves
                )
                label = names[int(x) - 1] if own else f"{name}_{x:g}"
            found = measured(y, covariance, code.lines.get(name, 0)) if y.reads("error") else Measured(y)
            if codes and (len(ys) > 1 or column == _DVID):
                found = dataclasses.replace(found, when={column.name: sorted(selecting[x])})
            outputs[unused_name(label, set(outputs))] = found
    return outputs
