"""Covariates that describe the dose, which must not keep their old value under a new regimen."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from pkpred.engine.ageing import Ageing
from pkpred.engine.cohort import Cohort
from pkpred.engine.plans import once_each
from pkpred.errors import Place, RecordsError, at, hint
from pkpred.model import Model
from pkpred.model.equations import own_equations
from pkpred.model.graph import Node, leaves
from pkpred.model.parts import DOSING
from pkpred.units import usual_span

_NAME = re.compile(r"(DAILY_?|TOTAL_?)?DOSE?(_?(MG|KG|MG_?KG|AMT|DAY|DAILY))?|TDD|DD", re.IGNORECASE)


@lru_cache(maxsize=32)
def _names(covariates: tuple[str, ...]) -> list[str]:
    return [name for name in covariates if _NAME.fullmatch(name)]


def who_follows(
    cohort: Cohort,
    rows: Sequence[np.ndarray],
    stated: Sequence[Sequence[tuple[float, str, float]]],
    more_doses: bool,
) -> np.ndarray | None:
    """(subjects,) whose dose covariates take the amounts of their planned ``rows``; None if nobody's do.

    That is so where they equal AMT on every dose row. Any other must be among the ``stated`` changes.
    """
    names, records = _names(tuple(cohort.compiled.covariates)), cohort.records
    if cohort.model.conventions.imported and cohort.compiled.dosing:
        _check_fillers(cohort, rows, stated, more_doses)
    if not names:
        return None
    values, follows = cohort.covariates_at(slice(None)), np.zeros(len(rows), bool)
    differs = {
        name: records.any_row((records.amount > 0) & ~np.isclose(values[name], records.amount, 1e-9, 0))
        for name in names
    }
    for subject, own in enumerate(rows):
        open_names = [
            name for name in names if name.upper() not in {change[1].upper() for change in stated[subject]}
        ]
        if not open_names or not (more_doses or own["amount"].any()):
            continue
        unknown = [name for name in open_names if differs[name][subject]]
        if unknown or len(open_names) < len(names):
            name = (unknown or open_names)[0]
            raise RecordsError(
                at(
                    Place(records.ids[subject]),
                    f"the covariate {name} describes the dose, but is not AMT on every "
                    "dose row, so its value under the regimen is unknown. State it with "
                    + hint("supposed", {name: ...})
                    + ", or write the model in terms of dose",
                )
            )
        follows[subject] = True
    return follows if follows.any() else None


def _check_fillers(
    cohort: Cohort,
    rows: Sequence[np.ndarray],
    stated: Sequence[Sequence[tuple[float, str, float]]],
    more_doses: bool,
) -> None:
    """A column that only doses read, and that is 0 between them, says nothing of the doses to come."""
    records, values = cohort.records, cohort.covariates_at(slice(None))
    last_dose, last = records.last_row(records.is_dose), records.offsets[1:] - 1
    for name, every_dose in _read_only_by_doses(cohort.model).items():
        if name not in values or _NAME.fullmatch(name):
            continue
        column = values[name]
        is_filler = ~records.any_row(~records.is_dose & (column != 0)) & (column[last_dose] != column[last])
        for subject in np.flatnonzero(is_filler & (last_dose >= 0)).tolist():
            is_read = more_doses or (every_dose | (rows[subject]["rate"] < 0)).any()
            if is_read and name.upper() not in {change[1].upper() for change in stated[subject]}:
                value = float(column[last_dose[subject]])
                raise RecordsError(
                    records.at(
                        last_dose[subject],
                        f"the covariate {name} describes the dose. It is {value:g} "
                        "here and 0 on rows without a dose, so its value under the regimen is unknown. State it with "
                        + hint("supposed", {name: value}),
                    )
                )


@lru_cache(maxsize=32)
def _read_only_by_doses(model: Model) -> dict[str, bool]:
    """Those covariates, and whether each bears on every dose, or only on those with a modelled duration or rate."""
    equations = own_equations(model)

    def read_by(kinds: Collection[str]) -> set[Node]:
        return set(leaves(equations.named[x] for x in equations.roles if x.partition("_")[0] in kinds))

    outputs = [node for output in equations.outputs for node in (output.value, *output.terms.values())]
    read = read_by(DOSING).difference(leaves([*equations.initial, *equations.derivatives, *outputs]))
    nodes = {name: equations.named[name] for name in model.covariates}
    return {name: node in read_by(("F", "LAG")) for name, node in nodes.items() if node in read}


def following(
    cohort: Cohort, rows: Sequence[np.ndarray], follows: np.ndarray
) -> tuple[Cohort, list[np.ndarray]]:
    """With a copy of every context for each planned amount, and each subject's rows pointing at theirs."""
    amounts = np.unique(np.concatenate([own["amount"] for own in rows]))
    count, names = len(cohort.contexts), _names(tuple(cohort.compiled.covariates))
    for own, following_doses in zip(rows, follows, strict=True):
        if (
            following_doses
            and (own["amount"] >= usual_span(cohort.model.units.time) * own["rate"])[own["rate"] > 0].any()
        ):
            raise RecordsError(
                f"the covariate {names[0]} is the size of a dose, which a continuous infusion does not have; "
                "state it with " + hint("supposed", {names[0]: ...})
            )
    covariates = {
        name: np.append(values, amounts.repeat(count) if name in names else np.tile(values, len(amounts)))
        for name, values in cohort.covariates.items()
    }
    contexts = np.ascontiguousarray(cohort.compiled.context(covariates, count * (1 + len(amounts))).T)

    def pointed(subject: int) -> np.ndarray:
        own = rows[subject].copy()
        own["context"] = count * (1 + np.searchsorted(amounts, own["amount"])) if follows[subject] else 0
        return own

    keys = list(zip(map(id, rows), follows.tolist(), strict=True))
    ageing = Ageing.of(cohort.model, covariates)
    return dataclasses.replace(cohort, covariates=covariates, contexts=contexts, ageing=ageing), once_each(
        keys, pointed
    )
