"""The translation of an mrgsolve model's text to a model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.parts import Structure
from pkpred.translate.lowering import Draft, Normal, is_usual_covariate, lower, state_names
from pkpred.translate.mrgsolve.blocks import Block, read_blocks
from pkpred.translate.mrgsolve.code import ROW_ITEMS, MrgsolveCode
from pkpred.translate.mrgsolve.cpp import Program
from pkpred.translate.mrgsolve.declared import CovarianceBlocks, Declared
from pkpred.translate.mrgsolve.history import History, with_constant_covariates
from pkpred.translate.mrgsolve.outputs import ON_LEVELS, measurable, outputs_of
from pkpred.translate.mrgsolve.results import add_results
from pkpred.translate.mrgsolve.settings import check_settings, read_plugins
from pkpred.translate.rows import kept_compartment, without_rows
from pkpred.translate.source import about, model_text
from pkpred.translate.structures import ADVANS, CLEARANCES, equations_of
from pkpred.translate.terms import ZERO, Term, leaf, number, refusal, substitute_in
from pkpred.translate.variables import LastDose

_FROM_NONMEM = ("NMXML", "NMEXT")


def read_mrgsolve(path: Path) -> Model:
    """Read the model in an mrgsolve file."""
    with about(path):
        return from_mrgsolve(model_text(path), path.stem, path=path)


def from_mrgsolve(
    text: str, name: str, current: Mapping[str, Any] | None = None, *, path: Path = Path()
) -> Model:
    """Return the model that the text of an mrgsolve file describes.

    ``current`` has the values of a compiled model: parameters, initial, omega, sigma and the labels of both.
    Without it, any results of NONMEM that the text names are looked for from its ``path``.
    """
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
    blocks = read_blocks(
        text, ("PROB",) if current is None else ("PROB", "OMEGA", "SIGMA", "THETA", *_FROM_NONMEM)
    )
    check_settings(blocks, is_compiled=current is not None)
    declared = _declared(blocks, current, path)
    pkmodel = next((block for block in blocks if block.name == "PKMODEL"), None)
    structure = _structure(pkmodel, blocks, declared) if pkmodel else None
    states = list(declared.initial)
    limits.check(len(states), limits.STATES, "states")
    readable, random, sigma = _readable(declared)
    code = MrgsolveCode(Program(blocks, read_plugins(blocks)), declared, readable)
    history = History(code)

    initial = [history.main[f"0({state})"] for state in states]
    roles = {}
    if pkmodel and structure:
        fixed = {name: number(value) for name, value in declared.fixed.items()}
        roles = _roles(structure, pkmodel, fixed | readable | history.main)
        changes = equations_of(structure, roles, [leaf("state", state) for state in states])
        if set(initial) != {ZERO}:
            structure = None
            roles = {}
    else:
        equations = history.ode | {f"d/dt({state})": ZERO for state in declared.virtual}
        changes = [equations.get(f"d/dt({state})", ZERO) for state in states]
    names = list(structure.states) if structure else state_names(states)
    equation_states = [] if structure else names
    values = measurable(history.captured, history.table, states, sigma)
    numbered = {f"ETA{i}": effect for i, effect in enumerate(random.effects, 1)}  # as @etas captures them
    declared_values = numbered | {key: term for key, term in readable.items() if term.kind == "constant"}
    draft = Draft(
        {leaf("state", state): name for state, name in zip(states, names, strict=True)},
        structure,
        {role: history.rate(term) for role, term in roles.items()},
        dict(zip(equation_states, initial, strict=False)),
        {name: history.rate(change) for name, change in zip(equation_states, changes, strict=False)},
        outputs_of(values, declared, names, sigma, code.lines),
        random,
        finals=code.reassigned(history.table),
        variables=substitute_in(
            declared_values | history.main | history.ode | history.table | history.captured, ON_LEVELS
        ),
    )
    draft = without_rows(with_constant_covariates(history.with_doses(draft)), (*ROW_ITEMS, "DVID"))
    dosed = [names[states.index(state)] for state in declared.dosed[:1] if state in states[1:]]
    tables = {
        "name": name,
        "description": "From mrgsolve.",
        "covariate_carry": "backward",
        "conventions": "mrgsolve",
        "doses_into": list(dict.fromkeys(dosed + names)) if dosed else None,
    }

    def last_dose() -> LastDose:
        compartment = kept_compartment(history.carried_values, draft)
        return LastDose(
            (names[compartment - 1],) if compartment else (),
            {} if draft.reads_last_dose else history.of_last_dose(),
        )

    return lower(draft, tables, last_dose)


def _declared(blocks: Sequence[Block], current: Mapping[str, Any] | None, path: Path) -> Declared:
    """Return what the blocks declare, with the ``current`` values of a compiled model in place of the file's."""
    declared = Declared()
    for block in blocks:
        if block.name in _FROM_NONMEM:
            add_results(declared, block, path)
        else:
            declared.add(block)
    if current is not None:
        declared.parameters |= {key: float(value) for key, value in (current.get("parameters") or {}).items()}
        declared.initial = {key: float(value) for key, value in (current.get("initial") or {}).items()}
        declared.omega = _current_matrix(current, "eta")
        declared.sigma = _current_matrix(current, "eps")
    return declared


def _current_matrix(current: Mapping[str, Any], key: str) -> CovarianceBlocks:
    """Return a compiled model's omega or sigma, for the ``key`` "eta" or "eps", as one block with its labels."""
    if current.get(key) is None:
        return CovarianceBlocks()
    labels = [label.strip(".") for label in arguments.listed(current[f"{key}_labels"])]
    return CovarianceBlocks(labels, [np.reshape(current[key], (len(labels), len(labels)))])


def _readable(declared: Declared) -> tuple[dict[str, Term], Normal, np.ndarray]:
    """Return by name the terms that the code can read, the random effects, and the covariance of the residuals."""
    readable = {}
    for name, value in declared.parameters.items():
        if name in declared.covariates or is_usual_covariate(name):
            readable[name] = leaf("column", name)
        elif re.fullmatch(r"ETA\d+", name) and not value:  # mapbayr adds ETA1 to ETA(1), in order to set it
            readable[name] = ZERO
        else:
            readable[name] = leaf("constant", name, value)
    effects = [leaf("effect", label or f"ETA{i}") for i, label in enumerate(declared.omega.labels, 1)]
    errors = [leaf("error", label or f"EPS{i}", i) for i, label in enumerate(declared.sigma.labels, 1)]
    if len(set(effects)) < len(effects):
        raise ModelError("two random effects have one label")
    for stem, matrix, terms in (("ETA", declared.omega, effects), ("EPS", declared.sigma, errors)):
        for index, (label, term) in enumerate(zip(matrix.labels, terms, strict=True), 1):
            if label in readable or label in declared.initial or label in declared.fixed:
                raise ModelError(f"{label} labels a random effect, and has another meaning too")
            readable |= dict.fromkeys(filter(None, (f"{stem}({index})", label)), term)
    sigma = Normal.of_blocks([ZERO] * len(declared.sigma.labels), declared.sigma.blocks).omega
    if (np.diag(sigma) < 0).any():
        raise ModelError("$SIGMA has a negative variance")
    readable |= {
        f"SIGMA({i})": leaf("constant", f"SIGMA{i}_{i}", variance)
        for i, variance in enumerate(np.diag(sigma), 1)
    }
    return readable, Normal.of_blocks(effects, declared.omega.blocks), sigma


def _structure(block: Block, blocks: Sequence[Block], declared: Declared) -> Structure:
    """Return the structure of $PKMODEL. If no block names its compartments, they are added to ``declared``."""
    has_depot = block.is_on("depot")
    size = len(block.options["cmt"]) - has_depot if "cmt" in block.options else block.count("ncmt", 1)
    shape = ADVANS.get(block.count("advan")) if "advan" in block.options else (size, has_depot)
    usual_trans = 2 if shape and shape[0] == 1 else 4
    if not shape or shape not in ADVANS.values() or block.count("trans", 11) not in (usual_trans, 11):
        raise refusal(block.line, "these options of $PKMODEL are not supported")
    structure = Structure(*shape)
    declared.initial = declared.initial or {f"A{i + 1}": 0.0 for i in range(len(structure.states))}
    if len(declared.initial) != len(structure.states) or any(
        other.name in ("ODE", "VCMT") for other in blocks
    ):
        raise refusal(
            block.line, f"$PKMODEL needs {len(structure.states)} compartments, and no $ODE or $VCMT"
        )
    return structure


def _roles(structure: Structure, block: Block, main: Mapping[str, Term]) -> dict[str, Term]:
    """Return the parameters of $PKMODEL under pkpred's names, from the variables of $MAIN."""
    advan = next(
        key for key, shape in ADVANS.items() if shape == (structure.compartments, structure.absorption)
    )
    suffix = "i" if block.count("trans") == 11 else ""
    names = [name + suffix for name in (*CLEARANCES[advan].split(), "KA")][: len(structure.parameters)]
    for name in names:
        if name not in main:
            raise refusal(block.line, f"$PKMODEL needs {name}")
    return {role: main[name] for role, name in zip(structure.parameters, names, strict=True)}
