"""The model's value on every row of some records, at one set of values for each subject."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pkpred import arguments
from pkpred.arguments import TableLike
from pkpred.display import safe_to_print
from pkpred.engine.binding import BoundValues, columns_and_ids, occasion_column, rows_of_subjects
from pkpred.engine.cohort import Cohort, join
from pkpred.engine.model_units import in_model_units
from pkpred.engine.schedule import Question, build_schedule
from pkpred.engine.simulation import simulate
from pkpred.errors import Finding, FindingWarning, PkpredError, hint
from pkpred.library import ModelLike, as_model
from pkpred.model import Model
from pkpred.reading import RecordsLike
from pkpred.records import Records


def predict(
    model: ModelLike, records: RecordsLike, values: TableLike | None = None, *, include: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the latent value just after each row of the records, as NONMEM's PRED or IPRED.

    Parameters
    ----------
    records
        Records, a path or a DataFrame, of one subject or many.
    values
        A DataFrame indexed by ID (or with an ID column) whose columns bind names of the model; or a dict
        of numbers for every subject. Random effects that it leaves out are 0, and the subpopulation of a
        NONMEM mixture is the largest.
    include
        Variables, parameters, states or outputs of the model, to add as columns.

    Returns
    -------
    The records' columns and ``latent``, row for row in the order they were given. Its ``attrs`` hold
    ``conditions`` and ``findings``; a finding is also a warning.
    """
    model = as_model(model)
    records = in_model_units(model, records, levels_matter=False)
    included = list(dict.fromkeys(map(str, arguments.listed(include))))
    value_columns = {} if values is None else _by_subject(values, model, records)
    # The column of an occasion may be empty for subjects who lack that occasion.
    empty = {name: pd.isna(column) for name, column in value_columns.items() if "[" in name}
    value_columns |= {name: np.where(is_empty, 0, value_columns[name]) for name, is_empty in empty.items()}
    typical = _largest_subpopulation(model, value_columns)
    bound = BoundValues.read(model, value_columns | typical, "values")
    zeros = tuple(name for name in model.random.names if name not in bound.names)
    cohort = join(model, records, bound.names + zeros)
    if (unsure := records.taken % 1 > 0).any():
        row = unsure.argmax()
        raise PkpredError(records.at(row, f"PTAKEN is {records.taken[row]:g}; one curve needs 0 or 1"))
    order = records.input_order
    table = records.to_columns()
    if len(model.outputs) > 1:
        table["output"] = np.array([output.name for output in model.outputs])[cohort.rows["output"][order]]
    table["latent"] = _values_on_rows(cohort, bound, empty)[order, 0]
    frame = pd.DataFrame(table)
    if included:
        for name in frame.columns.intersection(included):
            raise PkpredError(f"include: the table has a column {name} already")
        reporting = model.reporting(included, must_be_finite=False)
        outputs = list(map(reporting.output_index, included))
        reporting_cohort = join(reporting, records, cohort.compiled.inputs)
        columns = _values_on_rows(reporting_cohort, bound, empty, outputs)[order]
        frame = pd.concat([frame, pd.DataFrame(columns, frame.index, included)], axis=1)
    findings = [*records.findings, *_unbound_findings(cohort, bound)]
    for name, value in typical.items():
        message = f"this is the largest subpopulation, where {name} is {value:g}; choose another with "
        findings.append(Finding("subpopulation", message + hint("values")))
    frame = safe_to_print(frame)  # before it has attrs, which pandas copies for each column that is read
    frame.attrs.update(conditions=cohort.describe(), findings=tuple(findings))
    for finding in findings[:5]:
        warnings.warn(str(finding), FindingWarning, stacklevel=2)
    return frame


def _values_on_rows(
    cohort: Cohort, bound: BoundValues, empty: Mapping[str, Any], outputs: Sequence[int] = ()
) -> np.ndarray:
    """Return (rows, outputs) the values of these outputs; with none, that of each row's own.

    ``empty`` marks, for the column of an occasion, the subjects that have no value in it.
    """
    records = cohort.records
    schedule = build_schedule(cohort.with_uncertain(False), Question.ROWS).of_outputs(outputs)
    if not records.taken.all():
        schedule = schedule.with_doses_taken(records.taken)
    layout = schedule.layout
    inputs = layout.zeros(len(records.ids), 1)
    layout.lasting_part(inputs)[:, : len(bound.names), 0] = bound.values.T
    unstated = schedule.in_use()
    for (occasion, name), column in bound.occasions.items():
        if occasion < layout.occasions:
            kind = cohort.compiled.occasion_effects.index(name)
            layout.occasion_part(inputs)[:, occasion, kind, 0] = column
            unstated[:, occasion, kind] &= empty.get(occasion_column(name, occasion), False)
    layout.add_up_drift(inputs, unstated, cohort.model.drift.share_kept)
    return simulate(schedule, inputs)[0].reshape(len(records), -1)


def _largest_subpopulation(model: Model, columns: Mapping[str, Any]) -> dict[str, float]:
    """Return the values of the largest subpopulation of another program's mixture, unless the columns choose one.

    A nonparametric prior has no typical point, so it gets no values.
    """
    support = model.support
    if not model.conventions.imported or columns.keys() & support.names:
        return {}
    return dict(zip(support.names, support.points[:, support.weights.argmax()].tolist(), strict=True))


def _unbound_findings(cohort: Cohort, bound: BoundValues) -> list[Finding]:
    """Return a finding if the records have columns named like the model's parameters, and no values bind those."""
    names = ", ".join(name for name in cohort.echoed() if name not in bound.names)
    message = (
        f"the records' columns {names} are not used; to predict with those values, pass them as "
        + hint("values")
    )
    return [Finding("unused_parameters", message)] if names else []


def _by_subject(values: Any, model: Model, records: Records) -> dict[str, Any]:
    """Return the columns of ``values``, with their rows in the order of the records' subjects."""
    columns, ids = columns_and_ids(values, model, records.ids)
    if ids is None and not isinstance(values, pd.DataFrame):
        if any(np.size(column) != 1 for column in columns.values()):
            raise PkpredError("values needs an ID column, or one number for each name")
        return {name: np.ravel(column)[0] for name, column in columns.items()}
    ids = values.index.to_numpy() if ids is None else ids
    rows = rows_of_subjects(ids, records.ids)
    for name, column in columns.items():
        if np.size(column) != len(ids):
            raise PkpredError(f"values: {name} has {np.size(column)} values for {len(ids)} IDs")
    return {name: np.atleast_1d(column)[rows] for name, column in columns.items()}
