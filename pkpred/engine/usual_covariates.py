"""What follows from a covariate's name alone: the values that it can have, and other columns that may hold it too."""

import dataclasses
import re
from difflib import SequenceMatcher
from functools import lru_cache

from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.model.covariate import POSSIBLE, Covariate
from pkpred.records import Records, covariates, dialects
from pkpred.records.hints import read_as, set_aside
from pkpred.tables.cells import empty_cells, is_number, per_cell, shown
from pkpred.units import convert, is_like


@lru_cache(maxsize=512)
def with_usual_range(name: str, covariate: Covariate) -> Covariate:
    """Return a model's covariate with the values that are possible in its unit, unless it states its own."""
    usual = dialects.covariate(covariates.usual_name(name))
    unit = covariate.wanted_unit
    if usual is None or covariate.possible or covariate.values:
        return covariate
    for reference in POSSIBLE.get(usual.name, ()):
        if reference.possible and is_like(reference.unit, unit):
            low, high = (convert(float(end), reference.unit, unit) for end in reference.possible)
            return dataclasses.replace(covariate, possible=(low, high))
    return covariate


def check_one_name(model: Model, records: Records, name: str) -> None:
    """Refuse a column that the model would pass over, although it may go on with a covariate under a second name.

    Such a column is named like the covariate, has values where that has none, and never contradicts it. Or it has
    another of its usual names, and agrees with it on only some rows.
    """
    column = covariates.source(records, name)
    if column is None or not (rivals := _named_like(column, tuple(records.others))):
        return
    headers = {reading.covariate: reading.header for reading in records.account.columns}
    header = headers.get(column, column)
    if dialects.split_name(header)[0] != column:  # the user has said which columns it is
        return
    values = records.others[column]
    for rival in rivals:
        others = records.others[rival]
        filled = ~empty_cells(others)
        adds = filled & empty_cells(values) & per_cell(others, is_number, bool)
        contradicts = filled & ~empty_cells(values) & (values != others)
        if contradicts.any():
            adds = contradicts & (dialects.is_known(rival) and (values == others).any())
        if adds.any() and rival not in records.sources(model.needed_columns):
            second = headers.get(rival, rival)
            cause = f"{second} is {shown(others[adds][0])}, and may be a second name for {header}. Pass "
            cause += read_as(column, second if contradicts.any() else [header, second])
            raise RecordsError(
                records.at(int(adds.argmax()), cause + " if so, and " + set_aside(rival) + " if not")
            )


@lru_cache(maxsize=512)
def _named_like(column: str, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Return the other columns whose names are another for this one, hold it, are short for it or are near it."""
    usual = dialects.covariate(column)
    name = dialects.letters(column)

    def is_alike(other: str) -> bool:
        if dialects.is_known(other):
            return dialects.are_one_covariate(column, other)
        if any(dialects.meaning("DVID", part) == "other" for part in other.split()):  # as of urine
            return False
        short = dialects.letters(other)
        return (
            (len(short) > 1 and name.startswith(short))
            or (abs(len(short) - len(name)) < 3 and SequenceMatcher(None, short, name).ratio() > 0.8)
            or column in re.findall(r"[^\W_]+", other)
            or (usual is not None and dialects.covariate_in(other) == usual.name)
        )

    return tuple(
        candidate
        for candidate in columns
        if candidate != column and not candidate.endswith("_ORIGINAL") and is_alike(candidate)
    )
