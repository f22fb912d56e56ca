"""Refuses a column that was not understood, if its header and cells suggest that it changes what the rows mean."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pkpred.errors import RecordsError, hint
from pkpred.reading.columns import Columns
from pkpred.reading.selection import mark
from pkpred.records import dialects
from pkpred.records.covariates import SEXES
from pkpred.records.hints import read_as
from pkpred.records.records import Records
from pkpred.tables.cells import distinct, per_cell, shown, word
from pkpred.units import is_like


class Suspicion(NamedTuple):
    """A meaning that a column has if any of ``rows`` is true. The usual ``remedy`` is to give it that meaning."""

    role: str
    rows: np.ndarray
    cause: str
    remedy: str = ""


def check_unread(records: Records, columns: Columns) -> None:
    """``records`` are the rows of the table that ``columns`` are of, sorted."""
    if not len(records):
        return
    options = columns.options
    settled = options.unused if options.levels_matter else options.unused | {"DV", "DVID", "BLQ"}
    read = {columns.index[name] for name in columns.used & columns.index.keys()}
    read |= {columns.index[name] for name in ("OCC", "DRUG", "IGNORE") if name in columns}
    for name, i in columns.index.items():
        if i in read or name not in records.others or dialects.covariate(name) or name in SEXES.values():
            continue
        if name in options.columns or columns.header(name) in options.covariates | options.unused:
            continue
        for rule in (_by_words, _by_header, _by_unit, _by_ties):
            for role, rows, cause, remedy in rule(records, columns, name):
                if role not in settled and rows.any():
                    header, row = columns.written(name), rows.argmax()
                    raise RecordsError(
                        records.at(
                            row,
                            f"{header} is {shown(records.others[name][row])}; {cause}. If so, "
                            + (remedy or "pass " + read_as(role, header))
                            + "; if not, pass "
                            + hint("covariates", [header]),
                        )
                    )


def steps(records: Records, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of these rows that follow one another within a subject."""
    index = np.flatnonzero(rows)
    own = np.diff(records.subject_index[index]) == 0
    return index[:-1][own], index[1:][own]


def as_numbers(values: np.ndarray) -> np.ndarray:
    """NaN for text, but 1 for such as "<2"."""

    def number(cell: Any) -> float:
        if isinstance(cell, str):
            return 1.0 if cell[:1] in "<>" else np.nan
        return cell if isinstance(cell, float) else np.nan

    return per_cell(values, number, float) if values.dtype == object else values


def _unlike_the_first(kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows & (kinds != kinds[rows.argmax()])


def _by_words(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """The cells are words of some meaning."""
    values, dose = records.others[name], records.is_dose
    if values.dtype != object:
        return
    status, route, kind = (
        per_cell(values, partial(dialects.meaning, role)) for role in ("STATUS", "ROUTE", "DVID")
    )
    if "STATUS" in columns.used:
        yield Suspicion("STATUS", status == "void", "the row may be void", "remove such rows")
    else:
        rows = (status == "void") | (dose & np.isin(status, ("held", "planned")))
        if columns.is_pump_log:
            rows |= np.isin(status, ("held", "stopped", "ended"))
        yield Suspicion("STATUS", rows, "it may say which rows took place")
    if "ROUTE" not in columns and route[dose].all() and "intravenous" in route[dose]:
        yield Suspicion(
            "ROUTE", _unlike_the_first(route, dose), "it may be the route, which differs between the doses"
        )
    if "DVID" not in columns and "usual" in kind:
        usual = hint("keep", {columns.written(name): distinct(values[kind == "usual"])[1]})
        remedy = "pass " + usual + ", or for a model of both " + read_as("DVID", columns.written(name))
        yield Suspicion("DVID", kind == "other", "it may say that something else was measured", remedy)
    if "DRUG" not in columns and not dialects.is_accounted_for(name):
        drugs = per_cell(values, lambda cell: dialects.drug_in(word(cell).partition(" ")[0]))
        if drugs[dose].all():
            yield Suspicion(
                "DRUG", _unlike_the_first(drugs, dose), "it may be the drug, which differs between the doses"
            )


def _by_header(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """The header has a word or a unit of some meaning, and the cells fit it."""
    values, dose, level, unit = (
        records.others[name],
        records.is_dose,
        records.is_level,
        records.units.get(name, ""),
    )
    positive = as_numbers(values) > 0
    if drug := dialects.drug_in(name):
        levels = [header for header, role in columns.readings.items() if role == "DV"]
        levels += [] if columns.tests or "DV" not in columns else [columns.written("DV")]
        if drug in map(dialects.drug_in, levels):
            remedy = "pass " + read_as("DV", [*levels, columns.written(name)])
            yield Suspicion("DV", positive & ~dose & ~level, "it may be a level too", remedy)
    if not dose.any() and "ID" in columns:
        return
    apart = positive & ~(positive & level).any()  # numbers that stand on no level
    is_amount = dialects.is_suspect(name, "AMT") or ("AMT" not in columns and is_like(unit, "mg"))
    if is_amount and dose.any() and not ("AMT" in columns and columns.header("AMT") == "AMT"):
        remedy = "give each dose a row, with its amount in one column and a CMT" if "AMT" in columns else ""
        yield Suspicion("AMT", apart, "it may be a dose that was not read", remedy)
    if "RATE" in columns and "RATE" not in columns.units and unit.lower().endswith("ml"):
        remedy = "write the rates as amounts per time, with their unit"
        yield Suspicion("RATE", apart & dose, "RATE has no unit, and may be a volume per time", remedy)
    if dialects.is_accounted_for(name):
        return
    if "ID" not in columns and dialects.is_suspect(name, "ID"):
        words = per_cell(values, word)
        yield Suspicion("ID", _unlike_the_first(words, words != ""), "it may tell subjects apart")
    if dialects.is_suspect(name, "IGNORE"):
        yield Suspicion(
            "IGNORE",
            dose & per_cell(values, lambda cell: mark(cell) is not False, bool),
            "it may mark doses that were not given",
        )
    if not columns.cells.keys() & {"DUR", "RATE", "END"} and not (positive & (records.evid == 0)).any():
        if dialects.is_suspect(name, "RATE"):
            yield Suspicion(
                "RATE", positive & dose, "it stands on just the doses, and may be how fast they ran"
            )
        if dialects.is_suspect(name, "DUR") or is_like(unit, "h"):
            yield Suspicion(
                "DUR", positive & dose, "it stands on just the doses, and may be how long they ran"
            )


def _by_unit(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """The cells are units that suit a quantity which has none."""
    if not re.search(dialects.dialects()["suspect_units"], name.lower()) or dialects.covariate_in(name):
        return
    cells = per_cell(records.others[name], str)
    kinds = {"AMT": ("g", "mol"), "RATE": ("g/h", "L/h", "g/kg/h"), "DV": ("g/L", "mol/L")}
    for role, like in kinds.items():
        if role in columns and role not in columns.units:
            suits = np.isin(cells, [cell for cell in set(cells) if any(is_like(cell, unit) for unit in like)])
            rows = records.is_level if role == "DV" else records.is_dose
            yield Suspicion(f"{role}_UNIT", suits & rows, f"it may be the unit of {role}")


def _by_ties(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """The cells are labels that tell apart rows which nothing else does."""
    if dialects.is_accounted_for(name):
        return
    values, level = records.others[name], records.is_level
    zero = (records.level == 0) & (records.censor == 0)
    ties = {role: _ties(records, rows) for role, rows in (("ID", records.is_dose), ("DVID", level))}
    if not (zero.any() or any(len(after) for _, after in ties.values())) or np.any(
        as_numbers(values) % 1 > 0
    ):
        return
    words = per_cell(values, word)
    for role, (before, after) in ties.items():
        differs = np.zeros(len(records), bool)
        differs[after] = (
            (words[before] != words[after]) & (words[before] != "") & (words[after] != "")
        ).all()
        if role == "ID" and (not level.any() or set(words[after]) & set(words[level])):
            remedy = (
                "pass "
                + read_as("ID", columns.written(name))
                + " or "
                + read_as("OCC", columns.written(name))
            )
            yield Suspicion(
                role,
                differs,
                "it tells apart doses at one time, so it may be the subject or the period",
                remedy,
            )
        if role == "DVID" and "DVID" not in columns and len(set(words[level])) <= 4:
            yield Suspicion(
                role, differs, "it tells apart levels at one time, so it may say what was measured"
            )
    marks, rest = set(words[zero]), set(words[~zero])
    is_flag = len(marks) == len(rest - {""} or rest) == 1 and not marks & (rest | {"", "0"})
    if is_flag and not columns.cells.keys() & {"BLQ", "CENS"} and "CENS" not in columns.options.unused:
        yield Suspicion("BLQ", zero, "it marks just the levels of 0, which may be below a limit")


def _ties(records: Records, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of these rows at one time and in one compartment."""
    before, after = steps(records, rows)
    tied = (records.time[before] == records.time[after]) & (records.period[before] == records.period[after])
    before, after = before[tied], after[tied]
    tied = records.compartment[before] == records.compartment[after]
    return before[tied], after[tied]
