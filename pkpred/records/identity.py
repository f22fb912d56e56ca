"""Columns that say who a subject is, and the rows where they contradict themselves."""

from collections.abc import Iterable, Iterator

import numpy as np

from pkpred.errors import Finding, Message
from pkpred.records import dialects
from pkpred.records.covariates import SEXES
from pkpred.records.rows import Rows
from pkpred.tables.cells import empty_cells, per_cell, shown, word


def steps(records: Rows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of these rows that follow one another within a subject."""
    index = np.flatnonzero(rows)
    within = np.diff(records.subject_index[index]) == 0
    return index[:-1][within], index[1:][within]


def contradictions(records: Rows, name: str) -> Iterator[tuple[int, Message]]:
    """Yield each subject whose sex, date of birth or identifier changes in this column, or whose age falls."""
    values = records.others[name]
    usual = dialects.covariate(name)
    kind = "SEX" if name in SEXES.values() else name
    if usual:
        kind = usual.name
    is_age = kind == "AGE" and values.dtype != object
    if not (is_age or kind in ("SEX", "DOB") or dialects.has_role(name, "ID")):
        return
    if not np.count_nonzero(values != values[0]):
        return
    if is_age:
        before, after = steps(records, values > 0)  # 0 and -99 are fillers
        wrong = (values[after] < 0.98 * values[before]) & (records.period[after] == records.period[before])
    else:
        before, after = steps(records, ~empty_cells(values))
        words = per_cell(values, lambda cell: SEXES.get(word(cell), word(cell)))
        wrong = words[after] != words[before]
    subjects, first = np.unique(records.subject_index[after[wrong]], return_index=True)
    for subject, i, j in zip(subjects.tolist(), after[wrong][first], before[wrong][first], strict=True):
        cause = f"{name} is {shown(values[i])}, but {shown(values[j])} in {records.row_name(j)}"
        yield subject, records.at(i, cause)


def identity_findings(records: Rows, columns: Iterable[str]) -> Iterator[tuple[int, Finding]]:
    """Yield the contradictions in the columns that a model reads, each with the position of its subject."""
    for name in columns:
        for subject, message in contradictions(records, name):
            advice = ". Each row's value is used. Is one a slip, or are the rows of two patients?"
            yield subject, Finding("inconsistent_covariate", message + advice)
