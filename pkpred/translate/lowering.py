"""The lowering of a `Draft`, which any language's reader makes, to a `Model`."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pkpred.errors import ModelError
from pkpred.model import Model
from pkpred.model.parts import DOSING, KINETICS, SATURATION, Structure
from pkpred.records.dialects import are_one_covariate
from pkpred.translate.residuals import Measured
from pkpred.translate.terms import (
    DOSE,
    ONE,
    SINCE_DOSE,
    ZERO,
    Term,
    apply,
    check_expressible,
    compared_with,
    fixed_value,
    leaf,
    number,
    reached,
    refusal,
    substitute,
    substitute_in,
)
from pkpred.translate.variables import LastDose, Requirement, VariableWriter, undefined_where_unset
from pkpred.translate.writer import Writer, column_name, identifier, unused_name

_USUAL_COVARIATES = (
    "WT BW HT AGE SEX MALE FEMALE SCR CRCL CLCR EGFR BSA BMI FFM ALB PMA PNA GA OCC DVID DOSE DAILY_DOSE TDD"
)
_BUILT_IN = ("t", "pi", "dose", "tad")
# No source says what its time, amounts and levels are measured in, so nothing can be converted to them.
UNSTATED_UNITS = {"time": "", "amount": "", "concentration": ""}


@dataclass(frozen=True, eq=False)
class Normal:
    """Random effects and their covariance. ``every`` names the column of occasions, for effects between them."""

    effects: tuple[Term, ...] = ()
    omega: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    every: str = ""

    @classmethod
    def of_blocks(cls, effects: Sequence[Term], blocks: Sequence[np.ndarray], every: str = "") -> "Normal":
        """Return effects whose covariance has these blocks along its diagonal."""
        omega = np.zeros((len(effects), len(effects)))
        start = 0
        for block in blocks:
            omega[start : start + len(block), start : start + len(block)] = block
            start += len(block)
        return cls(tuple(effects), omega, every)

    def only(self, effects: Sequence[Term], every: str = "") -> "Normal":
        """Return some of the effects, in this order, with their part of the covariance."""
        index = [self.effects.index(effect) for effect in effects]
        return Normal(tuple(effects), self.omega[np.ix_(index, index)], every)


@dataclass(frozen=True, eq=False)
class Draft:
    """A model in symbolic terms, as a reader has found it in the source.

    Attributes
    ----------
    states : each state's name in the model, in the order that CMT numbers them.
    roles : CL, V, F_depot and the other parameters that pkpred knows by name.
    initial, derivatives : by the name of the state, if there is no ``structure``.
    covariates : further keys of [covariates], such as a unit, by the source's name.
    finals : the last value of each variable of the source that had several.
    requirements : what the rows must meet, by a name for each.
    variables : all that the source assigns, as it is on the row of a level. No result rests on them.
    """

    states: Mapping[Term, str]
    structure: Structure | None
    roles: Mapping[str, Term]
    initial: Mapping[str, Term]
    derivatives: Mapping[str, Term]
    outputs: Mapping[str, Measured]
    random: Normal = field(default_factory=Normal)
    occasion: Normal = field(default_factory=Normal)
    covariates: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    finals: Mapping[str, Term] = field(default_factory=dict)
    requirements: Mapping[str, Requirement] = field(default_factory=dict)
    variables: Mapping[str, Term] = field(default_factory=dict)

    @property
    def roots(self) -> list[Term]:
        """The terms that a prediction or a likelihood rests on."""
        measured = [
            part for output in self.outputs.values() for part in (output.value, *output.error.values())
        ]
        candidates = (*self.roles.values(), *self.initial.values(), *self.derivatives.values(), *measured)
        return [term for term in candidates if isinstance(term, Term)]

    def reads(self, kind: str) -> list[Term]:
        """Return the leaves of one kind that the roots rest on, in the order of the source."""
        leaves = {term for root in self.roots for term in root.reads(kind)}
        return sorted(leaves, key=lambda term: (term.line, term.name))

    @property
    def reads_last_dose(self) -> bool:
        """Whether a result rests on the amount of the last dose or the time since it."""
        return bool({DOSE, SINCE_DOSE} & set(self.reads("builtin")))

    def substitute(self, replacements: Mapping[Term, Term]) -> "Draft":
        """Return the draft with the ``replacements`` made in all its terms but the requirements."""

        def substituted(table: Mapping[str, Any]) -> dict[str, Any]:
            return {
                key: substitute(value, replacements) if isinstance(value, Term) else value
                for key, value in table.items()
            }

        outputs = {
            name: dataclasses.replace(
                output, value=substitute(output.value, replacements), error=substituted(output.error)
            )
            for name, output in self.outputs.items()
        }
        tables = ("roles", "initial", "derivatives", "finals", "variables")
        changed = {name: substitute_in(getattr(self, name), replacements) for name in tables}
        return dataclasses.replace(self, outputs=outputs, **changed)  # type: ignore[arg-type]


def covariance_of(triangle: Sequence[float], size: int, scales: Collection[str]) -> np.ndarray:
    """Return a covariance matrix from its lower triangle by rows.

    The ``scales`` say what the numbers are, if not variances and covariances: SD on the diagonal, CORRELATION
    off it, or a CHOLESKY factor.
    """
    lower = np.zeros((size, size))
    lower[np.tril_indices(size)] = triangle
    if "CHOLESKY" in scales:
        return lower @ lower.T
    variances = np.diag(lower) ** (2 if "SD" in scales else 1)
    between = np.tril(lower, -1)
    if "CORRELATION" in scales:
        sds = np.sqrt(np.abs(variances))
        between = between * np.outer(sds, sds)
    return np.diag(variances) + between + between.T


def state_names(names: Sequence[str]) -> list[str]:
    """Return distinct names, as like these as can be, that a model may give to its states."""
    taken = set(_BUILT_IN)
    return [unused_name(name, taken) for name in names]


def is_usual_covariate(name: str) -> bool:
    """Return whether a constant of this name is surely meant to be replaced by a column of the data."""
    return any(
        name.upper() == usual or are_one_covariate(name.upper(), usual) for usual in _USUAL_COVARIATES.split()
    )


def likely_outputs(variables: Mapping[str, Term]) -> dict[str, Term]:
    """Return the outputs of a source that does not say what is measured.

    That is a concentration by its usual name, or else every variable that depends on an amount.
    """
    moving = {
        name: term
        for name, term in variables.items()
        if term.reads("state", "refused") and identifier(name) == name
    }
    for usual in ("dv", "cc", "cp", "ipred", "conc"):
        if matching := {name: term for name, term in moving.items() if name.lower() == usual}:
            return matching
    return moving


def lower(draft: Draft, tables: Mapping[str, Any], last_dose: Callable[[], LastDose]) -> Model:
    """Return the model, with these further ``tables`` of its file. ``last_dose`` is called if anything reads that.

    Raises ModelError, with its line, for whatever the results rest on and a model cannot express.
    """
    _check_draft(draft)
    if draft.reads_last_dose:
        doses_into, requirements = last_dose()
        draft = dataclasses.replace(draft, requirements={**draft.requirements, **requirements})
        tables = {**tables, "doses_into": list(doses_into) or tables.get("doses_into")}
    draft, allowed_values = _without_unset(dataclasses.replace(draft, variables=_reported(draft)))
    taken = _reserved_names(draft)
    if draft.structure:
        central = next(state for state, name in draft.states.items() if name == "central")
        draft = draft.substitute({central / draft.roles["V"]: leaf("builtin", "C")})
    columns = _columns_read(draft)
    names = dict(draft.states)
    names |= {column: column_name(column, taken) for column in columns}
    for effect in (*draft.random.effects, *draft.occasion.effects):
        names[effect] = unused_name(effect.name, taken)
    checks = {unused_name(name, taken): check for name, check in draft.requirements.items()}
    named = {**draft.roles, **{name: check.condition for name, check in checks.items()}}
    writer = Writer(named, draft.roots, names, taken, draft.finals)

    def written(table: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: writer.expression(value) if isinstance(value, Term) else value
            for key, value in table.items()
        }

    outputs = {
        name: {
            "value": writer.expression(output.value),
            "error": written(output.error),
            "when": output.when or None,
        }
        for name, output in draft.outputs.items()
    }
    default_state = (tables.get("doses_into") or list(draft.states.values()))[0]
    variable_writer = VariableWriter(
        writer, draft.covariates, None if draft.reads_last_dose else last_dose, default_state
    )
    spec = {
        "units": UNSTATED_UNITS,
        **tables,
        "structure": dataclasses.asdict(draft.structure) if draft.structure else {},
        "covariates": {
            names[column]: {**draft.covariates.get(column.name, {}), "values": allowed_values.get(column)}
            for column in columns
        },
        "derived": {name: check.entry for name, check in checks.items()},
        "random": _effects(draft.random, names),
        "occasion": _effects(draft.occasion, names),
        "parameters": writer.parameters,
        "states": written({state: draft.initial.get(state, ZERO) for state in draft.derivatives}),
        "equations": written(draft.derivatives),
        "variables": variable_writer.table(draft.variables),
    }
    if not _has_named_outputs(draft):
        (output,) = outputs.values()
        spec |= {"concentration": output["value"], "error": output["error"]}
    else:
        spec["outputs"] = outputs
    return Model.from_dict({key: table for key, table in spec.items() if table != {}})


def _check_draft(draft: Draft) -> None:
    """Refuse a draft whose results rest on something that a model cannot express."""
    check_expressible(*draft.roots)
    if not draft.states or not draft.outputs:
        raise ModelError("a model needs compartments, and something that is measured")
    for stray in (*draft.reads("special"), *draft.reads("error")):
        raise refusal(stray.line, f"{stray.name} cannot be used for this")
    for role, term in draft.roles.items():
        for state in term.reads("state"):
            raise refusal(state.line, f"{role} depends on the amount in {state.name}, which is not supported")


def _reserved_names(draft: Draft) -> set[str]:
    """Return the names that already have a meaning in the model, so that no variable of the source may take them."""
    names = {*_BUILT_IN, *draft.states.values()}
    names |= {f"{role}_{state}" for role in DOSING for state in draft.states.values()}
    names |= {term.name for term in draft.reads("builtin")}
    if draft.structure:
        names |= {"C", *KINETICS, *SATURATION}
    return names


def _columns_read(draft: Draft) -> list[Term]:
    """Return the columns that the results or the requirements read, in the order of their names."""
    columns = set(draft.reads("column"))
    for requirement in draft.requirements.values():
        columns.update(requirement.condition.reads("column"))
    return sorted(columns, key=lambda column: column.name)


def _has_named_outputs(draft: Draft) -> bool:
    """Return whether the model needs a table [outputs], and not just one concentration."""
    return len(draft.outputs) > 1 or any(output.when for output in draft.outputs.values())


def _reported(draft: Draft) -> dict[str, Term]:
    """Return the source's variables and states, with a second name for one that an output's name hides."""
    variables = {
        name: undefined_where_unset(term) for name, term in draft.variables.items() if "(" not in name
    }
    states = {name: state for state, name in draft.states.items()}
    named_outputs = draft.outputs if _has_named_outputs(draft) else {}
    for name, output in named_outputs.items():
        if states.get(name, output.value) != output.value:
            variables.setdefault(f"amount_{name}", states[name])
        elif draft.variables.get(name, output.value) != output.value and not variables[name].reads("error"):
            variables.setdefault(f"final_{name}", variables[name])
    return variables | {state.name: state for state in draft.states if state.name.isidentifier()}


def _lacks_default(unset: Term) -> str:
    """Return the words that tell the user why a row is refused where the source leaves a variable without a value."""
    return (
        f"line {unset.line} of the source gives {unset.name} a value only under a condition, and a row that does not "
        f"meet it would keep an earlier row's; give {unset.name} a default above that line"
    )


def _effects(normal: Normal, names: Mapping[Term, str]) -> dict[str, Any]:
    """Return the table [random] or [occasion] for some effects. A diagonal omega is written as its variances."""
    if not normal.effects:
        return {}
    variances = np.diag(normal.omega)
    omega = variances if np.array_equal(np.diag(variances), normal.omega) else normal.omega
    table = {"names": [names[effect] for effect in normal.effects], "omega": omega}
    return {**table, "every": normal.every} if normal.every else table


def _without_unset(draft: Draft) -> tuple[Draft, dict[Term, list[float]]]:
    """Return a draft that refuses the rows on which a variable has no value, and the values that columns may have.

    In the source, a variable that no branch assigns would keep an earlier row's value. Where the codes of one
    column decide that, only those codes are allowed. Otherwise the draft gains a requirement.
    """
    allowed: dict[Term, list[float]] = {}
    requirements = dict(draft.requirements)
    zeros = dict.fromkeys(draft.reads("unset"), ZERO)
    stand_ins = dict(zeros)
    for unset in zeros:
        missing = substitute(reached(draft.roots, unset), zeros)
        if missing == ZERO:
            continue
        if fixed_value(missing) == 0:  # constants rule it out; if values= changes them, NaN makes it an error
            stand_ins[unset] = apply("sqrt", ZERO - missing)
            continue
        columns = missing.reads("column")
        if not columns or not missing.reads_only("column", "constant"):
            cause = "is not always given a value, and would then keep that of an earlier row"
            raise refusal(unset.line, f"{unset.name} {cause}")
        codes = _only_codes(missing, columns[0]) if len(columns) == 1 else []
        if codes and allowed.get(columns[0], codes) == codes:
            allowed[columns[0]] = codes
            stated = {**draft.covariates.get(columns[0].name, {}), "description": _lacks_default(unset)}
            draft = dataclasses.replace(draft, covariates={**draft.covariates, columns[0].name: stated})
        else:
            has_value = Requirement(apply("not", missing), _lacks_default(unset))
            requirements[f"{unset.name}_has_a_value"] = has_value
    draft = dataclasses.replace(draft, requirements=requirements)
    return draft.substitute(stand_ins) if zeros else draft, allowed


def _only_codes(missing: Term, column: Term) -> list[float]:
    """Return the values of a column for which ``missing`` is false, if it is true for all others."""
    codes = compared_with([missing], column)
    if substitute(missing, {apply("==", column, code): ZERO for code in codes}) != ONE:
        return []
    return [code for code in codes if substitute(missing, {column: number(code)}) == ZERO]
