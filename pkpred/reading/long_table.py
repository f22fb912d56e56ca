"""A laboratory's long table (test, result, unit), spread into a column for each test."""

import dataclasses
import re

import numpy as np

from pkpred import limits
from pkpred.errors import Place, RecordsError, at
from pkpred.reading.columns import Columns
from pkpred.reading.names import find_columns, name_columns, role_columns
from pkpred.reading.options import Options
from pkpred.records import dialects
from pkpred.records.dialects import split_name
from pkpred.records.hints import read_as
from pkpred.tables import Table
from pkpred.tables.cells import distinct, empty_cells, is_empty, parse_cell, per_cell, shown, where_else_empty

_UNIT = re.compile(r"(result|value|lab|test|reference)?(units?|uom)|(pc|lb)stresu|avalu")


def _is_level(test: str, drug: str | None = None) -> bool:
    """Say whether a test is named like the level of a drug, and nothing more: "Vancomycin, trough"."""
    words = re.findall(r"[^\W_]+", test.lower())
    rest = [word for word in words if word != drug and not dialects.drug_in(word)]
    if not all(re.fullmatch(f"{dialects.dialects()['level_words']}+", word) for word in rest):
        return False
    return len(rest) < len(words) or dialects.has_role(" ".join(rest).upper(), "DV")


def _level_tests(tests: list[str], drug: str | None, options: Options) -> list[str]:
    """Return the tests that are levels: those that the option ``columns`` names, or else those named like levels."""
    if "DV" in options.unused:
        return []
    mapped = [split_name(header)[0] for header in options.columns.get("DV", ())]
    mapped_drugs = {dialects.drug_in(name) for name in mapped if dialects.drug_in(name) and " " not in name}
    chosen = [
        test
        for test in tests
        if test in mapped or (_is_level(test) and dialects.drug_in(test) in mapped_drugs)
    ]
    if chosen:
        return chosen
    levels = [test for test in tests if _is_level(test, drug) and test not in options.covariates]
    levels = [test for test in levels if not drug or dialects.drug_in(test) in (None, drug)]
    if len({dialects.drug_in(test) for test in levels} - {None}) > 1:
        raise RecordsError(
            f"the tests are levels of several drugs ({', '.join(map(shown, levels[:8]))}); "
            "choose one with " + read_as("DV", levels[0].split()[0].capitalize())
        )
    return levels


def _long_columns(table: Table, options: Options) -> tuple[int, int] | None:
    """Return the indices of the columns of tests and of results, or None if the table is not long."""
    tests = role_columns(table, "TEST", options)
    outputs = find_columns(table, "DVID", options) if "DVID" in options.columns else []
    if not tests or tests[0] in outputs:
        return None
    results = find_columns(table, "DV", options)
    names = [str(cell) for cell in distinct(np.asarray(table.columns[tests[0]]))[1] if not is_empty(cell)]
    if not results or not names or not all(parse_cell(name, ".")[3] for name in names):
        return None
    is_result = re.search("RESULT|VALUE", table.names[results[0]].upper()) and len(names) > 1
    has_usual_test = any(dialects.covariate(split_name(name)[0]) or dialects.drug_in(name) for name in names)
    return (tests[0], results[0]) if is_result or has_usual_test or "TEST" in options.columns else None


def _groups(tests: list[str], drug: str | None, options: Options) -> dict[str, list[str]]:
    """Return, for each column of the wide table, the tests that make it up."""
    groups = {"DV": _level_tests(tests, drug, options)}
    for key, headers in options.columns.items():
        if not dialects.is_role(key):
            groups[key] = [split_name(header)[0] for header in headers if split_name(header)[0] in tests]
    groups = {key: members for key, members in groups.items() if members}
    grouped = {test for members in groups.values() for test in members}
    unmapped: dict[str, list[str]] = {}
    for test in tests:
        if test not in grouped:
            name = next((key for key in unmapped if dialects.are_one_covariate(key, test)), test)
            unmapped.setdefault(name, []).append(test)
    return unmapped | groups


def columns_of(table: Table, drug: str | None, options: Options, joined: bool) -> Columns:
    """Return the table's named columns. A long table gets one for each test, and DV for the levels of ``drug``."""
    long_columns = _long_columns(table, options)
    if long_columns is None:
        return name_columns(table, options, joined)
    test_column, result_column = long_columns
    unit_column = next(
        (i for i, name in enumerate(table.names) if _UNIT.fullmatch(dialects.letters(name))), None
    )
    labels = per_cell(
        table.columns[test_column], lambda cell: "" if is_empty(cell) else " ".join(str(cell).split())
    )
    cells = np.asarray(table.columns[result_column], object)
    nameless = (labels == "") & ~empty_cells(cells)
    if nameless.any():
        raise RecordsError(
            at(
                Place(row=int(table.rows[nameless.argmax()])),
                f"{table.names[test_column]} is empty; a result needs it",
            )
        )
    tests = per_cell(labels, lambda label: split_name(label)[0])
    units = per_cell(labels, lambda label: split_name(label)[1] or split_name(table.names[result_column])[1])
    if unit_column is not None:
        units = np.where(empty_cells(table.columns[unit_column]), units, table.columns[unit_column])
    names = [name for name in distinct(tests)[1] if name]
    limits.check(
        len(names) * len(tests), limits.SPREAD_CELLS, "tests × rows of a long table (keep fewer tests)"
    )
    groups = _groups(names, drug, options)
    wide = [
        (table.names[i], column)
        for i, column in enumerate(table.columns)
        if i not in (test_column, result_column, unit_column)
    ]
    for name, members in groups.items():
        rows = per_cell(tests, members.__contains__, bool)
        wide += [(name, where_else_empty(rows, cells)), (f"{name}_UNIT", where_else_empty(rows, units))]
    headers, arrays = zip(*wide, strict=True)
    columns = name_columns(dataclasses.replace(table, names=headers, columns=arrays), options, joined)
    columns.tests = tuple(names)
    columns.readings |= {table.names[test_column]: "the test", table.names[result_column]: "its result"}
    if unit_column is not None:
        columns.readings[table.names[unit_column]] = "its unit"
    for name, members in groups.items():
        columns.readings |= {member: name for member in members if member != name}
    return columns
