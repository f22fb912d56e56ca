"""Refuses a column that was not understood, if its header and cells suggest that it changes what the rows mean."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pkpred.errors import hint
from pkpred.reading.columns import Columns
from pkpred.reading.selection import mark
from pkpred.records import dialects
from pkpred.records.covariates import SEXES
from pkpred.records.hints import either, read_as
from pkpred.records.identity import steps
from pkpred.records.records import Records
from pkpred.records.suspicions import OF_DOSES, unread_column
from pkpred.tables.cells import distinct, empty_cells, per_cell, truth, word
from pkpred.units import factor, is_like, is_unit


class Suspicion(NamedTuple):
    """A role that an unread column may have, if any of ``rows`` is true. The usual ``remedy`` is to read it so.

    One without a ``cause`` is left until there is a model, which may read the column or show that it cannot matter.
    """

    role: str
    rows: np.ndarray
    cause: str = ""
    remedy: str = ""


def check_unread(records: Records, columns: Columns) -> dict[str, str]:
    """Refuse the unread columns that seem to have a role, and return those that only may, with that role.

    ``records`` are the rows of the table that ``columns`` are of, sorted.
    """
    if not len(records):
        return {}
    options = columns.options
    suspected = {}
    settled = options.unused if options.levels_matter else options.unused | {"DV", "DVID", "BLQ"}
    read_indices = {columns.index[name] for name in columns.used & columns.index.keys()}
    read_indices |= {columns.index[name] for name in ("OCC", "DRUG", "IGNORE") if name in columns}
    for name, i in columns.index.items():
        if (
            i in read_indices
            or name not in records.others
            or dialects.covariate(name)
            or name in SEXES.values()
        ):
            continue
        if name in options.columns or columns.header(name) in options.covariates | options.unused:
            continue
        for rule in (_by_words, _by_header, _by_unit, _by_ties, _by_place, _by_logarithm):
            for suspicion in rule(records, columns, name):
                if suspicion.role in settled or not suspicion.rows.any():
                    continue
                if suspicion.cause:
                    row = int(suspicion.rows.argmax())
                    header = columns.written(name)
                    remedy = suspicion.remedy or "pass " + read_as(suspicion.role, header)
                    raise unread_column(records, header, name, row, suspicion.cause + ". If so, " + remedy)
                suspected[name] = suspicion.role
    return suspected


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Return a column as floats: NaN for text, but 1 for a censored value such as "<2"."""

    def number(cell: Any) -> float:
        if isinstance(cell, str):
            return 1.0 if cell[:1] in "<>" else np.nan
        return cell if isinstance(cell, float) else np.nan

    return per_cell(values, number, float) if values.dtype == object else values


def _unlike_the_first(kinds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark those of the rows whose kind differs from that of the first of them."""
    return rows & (kinds != kinds[rows.argmax()])


def _by_words(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """Suspect a column whose cells are the words of a status, a route, a specimen or a drug."""
    values = records.others[name]
    dose = records.is_dose
    if values.dtype != object:
        return
    status, route, kind = (
        per_cell(values, partial(dialects.meaning, role)) for role in ("STATUS", "ROUTE", "DVID")
    )
    if "STATUS" in columns.used:
        yield Suspicion("STATUS", status == "void", "the row may be void", "remove such rows")
    else:
        events = dose | records.is_level
        status[events] = per_cell(values[events], dialects.status_in)
        rows = (status == "void") | (dose & np.isin(status, ("held", "planned")))
        if columns.is_pump_log:
            rows |= np.isin(status, ("held", "stopped", "ended"))
        yield Suspicion("STATUS", rows, "it may say which rows took place")
        answers = per_cell(values, truth)
        if {0, 1} <= set(answers[dose]) and empty_cells(values[records.evid == 0]).all():
            yield Suspicion("STATUS", dose)
    if "ROUTE" not in columns and route[dose].all() and "intravenous" in route[dose]:
        yield Suspicion(
            "ROUTE", _unlike_the_first(route, dose), "it may be the route, which differs between the doses"
        )
        if empty_cells(values[records.evid == 0]).all():  # unlike Stage IV
            yield Suspicion("ROUTE", dose)
    if "DVID" not in columns and "usual" in kind and "other" in kind and "other" not in kind[dose]:
        usual = hint("keep", {columns.written(name): distinct(values[kind == "usual"])[1]})
        remedy = "pass " + usual + ", or for a model of both " + read_as("DVID", columns.written(name))
        yield Suspicion(
            "DVID", _other_specimens(records, columns, kind), "something else may have been measured", remedy
        )
    if "DRUG" not in columns and not dialects.is_accounted_for(name):
        drugs = per_cell(values, lambda cell: dialects.drug_in(word(cell).partition(" ")[0]))
        if drugs[dose].all():
            yield Suspicion(
                "DRUG", _unlike_the_first(drugs, dose), "it may be the drug, which differs between the doses"
            )


def _other_specimens(records: Records, columns: Columns, kind: np.ndarray) -> np.ndarray:
    """Mark the results of an unusual specimen: levels beside the usual kind, and a laboratory's usual tests."""
    measured = np.zeros(len(records), bool)
    if columns.tests or ("usual" in kind[records.is_level] and kind[records.is_level].all()):
        measured |= records.is_level
    for test in filter(dialects.covariate, records.others.keys() & set(columns.tests)):
        measured |= ~empty_cells(records.others[test])
    return measured & (kind == "other")


def _by_header(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """Suspect a column whose header has a word or a unit of some role, and whose cells fit that role."""
    values = records.others[name]
    dose = records.is_dose
    level = records.is_level
    unit = records.units.get(name, "")
    positive = as_numbers(values) > 0
    drug = dialects.drug_in(name)
    if drug and not re.search(r"\b(MIC|AUC)", name):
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
        yield Suspicion(
            "RATE",
            apart & (records.rate + columns.is_pump_log * records.amount > 0),
            "RATE has no unit, and may be a volume per time",
            remedy,
        )
    if dialects.is_accounted_for(name):
        return
    if "ID" not in columns and dialects.is_suspect(name, "ID"):
        words = per_cell(values, word)
        yield Suspicion("ID", _unlike_the_first(words, words != ""), "it may tell subjects apart")
    numbered = re.fullmatch(r"(ADDL|II|SS)\W?_?\d+", name)
    if numbered and numbered[1] not in columns:
        yield Suspicion(numbered[1], dose & positive, f"it may be {numbered[1]}")
    if dialects.is_suspect(name, "IGNORE"):
        yield Suspicion(
            "STATUS" if dialects.status_in(name) == "held" and "STATUS" not in columns else "IGNORE",
            dose & per_cell(values, lambda cell: mark(cell) is not False, bool),
            "it may mark doses that were not given",
        )


def _by_place(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """Suspect a column whose numbers could give the doses a length, if they have no stated one.

    Numbers that stand on samples too describe the patient, unless the header says that they do not.
    """
    if dialects.is_accounted_for(name):
        return
    values = as_numbers(records.others[name])
    unit = records.units.get(name, "")
    rows = (values > 0) & records.is_dose
    is_filled_down = re.search(dialects.entry("DUR")["telling"], name.lower())
    if not rows.any() or ((values[records.evid == 0] > 0).any() and not is_filled_down):
        return
    if not all(columns.empty(role).all() for role in ("DUR", "RATE", "END")):
        return
    named = [role for role in ("RATE", "DUR") if dialects.is_suspect(name, role)]
    possible = [role for role in named or ("DUR", "RATE") if dialects.can_be_in(role, unit)]
    possible = [role for role in possible if _gives_lengths(records, role, name, rows)]
    if possible and (named or is_unit(unit)):
        remedy = "pass " + either(read_as(role, columns.written(name)) for role in possible)
        yield Suspicion(possible[0], rows, OF_DOSES, remedy)
    elif possible and (records.evid == 0).any() and not _is_of_the_course(records, values):
        yield Suspicion(possible[0], rows)


def _gives_lengths(records: Records, role: str, name: str, rows: np.ndarray) -> bool:
    """Say whether infusions with these durations would take at most a week, or at these rates would not overlap."""
    values = as_numbers(records.others[name])[rows]
    unit = records.units.get(name, "")
    if role == "DUR":
        return bool(np.all(values * factor(unit, "h") <= 168 if is_unit(unit) else values <= 24 * 60))
    if is_unit(unit) or " " not in name:
        return bool(np.all(records.amount[rows] / values > 1e-2)) or is_unit(unit)
    before, after = steps(records, records.is_dose)
    room = np.full(len(records), 48.0)
    room[before] = 1.1 * (records.time[after] - records.time[before])
    return bool(np.all(records.amount[rows] / values <= room[rows]))


def _is_of_the_course(records: Records, values: np.ndarray) -> bool:
    """Say whether a column flags the doses, counts or times them, or is written at just the first of a kind."""
    if {0, 1} == set(values[~np.isnan(values)]):
        return True
    before, after = steps(records, records.is_dose)
    rises = values[after] - values[before]
    gaps = records.time[after] - records.time[before]
    counts_up = len(after) > 1 and ((rises == 1).all() or np.allclose(rises, gaps, rtol=0.2))
    alike = records.compartment[before] == records.compartment[after]
    return bool(counts_up or (alike.any() and np.isnan(values[after]).all()))


def _by_logarithm(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """Suspect a column of holding the levels if DV is its logarithm, as in many of NONMEM's data sets."""
    rows = np.flatnonzero(records.is_level)[:50]
    values = as_numbers(records.others[name][rows])
    rows = rows[values > 0]
    values = values[values > 0]
    if len(set(values)) < 3 or "DV" in columns.options.columns:
        return
    if any(np.mean(abs(log(values) - records.level[rows]) < 0.03) > 0.8 for log in (np.log, np.log10)):
        rows = np.arange(len(records)) == rows[0]
        yield Suspicion("DV", rows, f"{columns.written('DV')} is its logarithm, so it may hold the levels")


def _by_unit(records: Records, columns: Columns, name: str) -> Iterator[Suspicion]:
    """Suspect a column whose cells are units that suit a quantity which states none."""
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
    """Suspect a column whose labels tell apart rows that nothing else does."""
    if dialects.is_accounted_for(name):
        return
    values = records.others[name]
    level = records.is_level
    zero = (records.level == 0) & (records.censor == 0)
    ties = {role: _ties(records, rows) for role, rows in (("ID", records.is_dose), ("DVID", level))}
    has_ties = any(len(after) for _, after in ties.values())
    if not (zero.any() or has_ties) or np.any(as_numbers(values) % 1 > 0):
        return
    words = per_cell(values, word)
    for role, (before, after) in ties.items():
        differs = np.zeros(len(records), bool)
        differs[after] = (
            (words[before] != words[after]) & (words[before] != "") & (words[after] != "")
        ).all()
        if role == "ID" and (set(words[after]) & set(words[level]) or not (level.any() or "ID" in columns)):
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
    marks = set(words[zero])
    rest = set(words[~zero])
    is_flag = len(marks) == len(rest - {""} or rest) == 1 and not marks & (rest | {"", "0"})
    if is_flag and not columns.cells.keys() & {"BLQ", "CENS"} and "CENS" not in columns.options.unused:
        yield Suspicion("BLQ", zero, "it marks just the levels of 0, which may be below a limit")


def _ties(records: Records, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of these rows that stand at one time and in one compartment."""
    before, after = steps(records, rows)
    tied = (records.time[before] == records.time[after]) & (records.period[before] == records.period[after])
    before, after = before[tied], after[tied]
    tied = records.compartment[before] == records.compartment[after]
    return before[tied], after[tied]
