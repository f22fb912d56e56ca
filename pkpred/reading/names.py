"""Works out which column of a table has which role, from the options, the headers and the dialects."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np

from pkpred.errors import PkpredError, RecordsError
from pkpred.reading.columns import Columns
from pkpred.reading.options import Options
from pkpred.reading.quantities import pair_units
from pkpred.reading.timeline import holds_clock_times
from pkpred.records import dialects
from pkpred.records.dialects import split_name
from pkpred.records.hints import either, read_as, set_aside
from pkpred.tables import Table
from pkpred.tables.cells import distinct, empty_cells, parse_numbers, per_cell, truth, word

_READ_LATER = ("DOB", "FREQUENCY")  # until the tables are joined they are covariates of these names
_EVEN_IF_COVARIATE = ("ID", "TIME", "DAY", "AMT", "OCC", "LLOQ", "BLQ")


def headed(table: Table, header: str) -> list[int]:
    """Return the indices of the columns with this header: exactly, else in any case, else with any unit."""
    split = [split_name(name) for name in table.names]
    wanted = split_name(header)
    return (
        [i for i, name in enumerate(table.names) if name == header]
        or [i for i, parts in enumerate(split) if parts == wanted]
        or [i for i, parts in enumerate(split) if parts[0] == wanted[0]]
    )


def find_columns(table: Table, key: str, options: Options) -> list[int]:
    """Return the indices of the columns that ``key`` names: by the option ``columns``, a dialect or a header."""
    indices = _mapped(table, key, options) or _surest(_ranks(table, key, ()))
    return indices if indices or dialects.is_role(key) else headed(table, key)


def _mapped(table: Table, key: str, options: Options) -> list[int]:
    """Return the indices of the columns that the option ``columns`` maps ``key`` to."""
    return list(dict.fromkeys(i for header in options.columns.get(key, ()) for i in headed(table, header)))


def role_columns(table: Table, role: str, options: Options) -> list[int]:
    """Return the indices of the columns with this role, or none if the user says that no column has it."""
    if role in options.columns:
        return find_columns(table, role, options)
    if role in options.unused or role not in _candidates(table.names):
        return []
    indices = find_columns(table, role, options)
    return [i for i in indices if split_name(table.names[i])[0] not in options.covariates]


@lru_cache(maxsize=256)
def _candidates(headers: tuple[str, ...]) -> dict[str, dict[int, int]]:
    """Return for each role the indices of the columns that may have it, with their ranks; in the dialects' order."""
    candidates: dict[str, dict[int, int]] = {
        role: {} for role in (*dialects.dialects()["columns"], *dialects.DATE_COLUMNS)
    }
    for i, header in enumerate(headers):
        for match in dialects.roles(split_name(header)[0]):
            candidates[match.name].setdefault(i, match.rank)
    return {role: ranks for role, ranks in candidates.items() if ranks}


def _ranks(table: Table, role: str, taken: Collection[int]) -> dict[int, int]:
    """Return the rank of each column, other than those ``taken``, that may have this role.

    A column that does not suit the role counts only if no other fills it.
    """
    ranks = _candidates(table.names).get(role, {})
    ranks = {
        i: rank
        for i, rank in ranks.items()
        if i not in taken and (not rank or _cells_bear_out(table, i, role))
    }
    if len(ranks) < 2 and role != "RATE":
        return ranks
    suited = {i: rank for i, rank in ranks.items() if _suits(table, i, role)}
    if suited or (role == "RATE" and all(_has_lengths(table, i) for i in ranks)):
        return suited
    return ranks


def _has_lengths(table: Table, rates: int) -> bool:
    """Say whether each row with a value in the column ``rates`` has a duration or an end too."""
    rows = ~empty_cells(table.columns[rates])
    lengths = (*_ranks(table, "DUR", ()), *_ranks(table, "END", ()))
    return any(not empty_cells(table.columns[i])[rows].any() for i in lengths)


def _suits(table: Table, i: int, role: str) -> bool:
    """Say whether column ``i`` suits a role.

    It does not if its unit is of another kind; nor does it suit the levels if it stands on just the doses.
    """
    if not dialects.can_be_in(role, split_name(table.names[i])[1]):
        return False
    return role != "DV" or not is_of_doses(table, i)


def is_of_doses(table: Table, i: int) -> bool:
    """Say whether a column has values, and only on rows with an amount."""
    filled = ~empty_cells(table.columns[i])
    amounts = (parse_numbers(np.asarray(table.columns[k])).values for k in _surest(_ranks(table, "AMT", ())))
    return bool(filled.any()) and any((values[filled] > 0).all() for values in amounts)


def _surest(ranks: dict[int, int]) -> list[int]:
    """Return the columns that share the best rank, which is the lowest."""
    best = min(ranks.values(), default=0)
    return [i for i, rank in ranks.items() if rank == best]


def _cells_bear_out(table: Table, i: int, role: str) -> bool:
    """Say whether the cells of column ``i`` bear out the role that its header suggests.

    A name that other things have too, such as Operator, has the role only if some cell shows it.
    """
    loose = dialects.entry(role).get("loose")
    if not loose or not re.fullmatch(loose["names"], dialects.letters(split_name(table.names[i])[0])):
        return True
    cells = distinct(np.asarray(table.columns[i]))[1]
    return any(dialects.meaning(role, cell) or re.fullmatch(loose["cells"], word(cell)) for cell in cells)


def _contradicts(table: Table, role: str, best: int, other: int) -> bool:
    """Say whether the column ``other``, which has a less sure name than ``best``, gives other values of a quantity.

    A column with the very name AMT or DV is NONMEM's, and others may stand beside it. Time is a common word.
    """
    cells = [np.asarray(table.columns[i]) for i in (best, other)]
    best_numbers, other_numbers = (parse_numbers(column, table.decimal) for column in cells)
    if holds_clock_times(best_numbers, table.columns[best]):
        return holds_clock_times(other_numbers, table.columns[other]) and not _have_same_words(*cells)
    if role == "TIME" or split_name(table.names[best])[0] == role or np.isnan(other_numbers.values).all():
        return False
    plain = True if best_numbers.problems is None else best_numbers.problems == ""
    return bool((plain & ~np.isclose(best_numbers.values, other_numbers.values, equal_nan=True)).any())


def _have_same_words(first: Any, second: Any) -> bool:
    """Say whether two columns agree in every cell, taking 1, 1.0 and "yes" as the same."""

    def as_word(cell: Any) -> str:
        return word(cell if truth(cell) is None else truth(cell))

    return np.array_equal(per_cell(first, as_word), per_cell(second, as_word))


def _is_appended(table: Table, first: int, second: int) -> bool:
    """Say whether a second DV is the one that NONMEM appends to a table, with 0 on rows that it did not fit."""
    listed, appended = (parse_numbers(np.asarray(table.columns[i])).values for i in (first, second))
    return bool(np.all((appended == listed) | (appended == 0)))


def _assign_roles(table: Table, names: list[str], options: Options) -> dict[str, int]:
    """Return the index of the column for each role, and for each covariate that the user maps."""
    chosen: dict[str, int] = {}
    for key in options.columns:
        if matches := _mapped(table, key, options):
            chosen[key] = matches[0] if len(options.columns[key]) > 1 else _one_of(table, key, matches)
    # A level's compartment may be its output too, and a dose's amount a covariate.
    taken = {i for key, i in chosen.items() if key != "DVID" and dialects.is_role(key)}
    taken |= {i for i in chosen.values() if not dialects.is_role(names[i])}
    for role in _candidates(table.names):
        if role in chosen or role in options.unused:
            continue
        ranks = _ranks(table, role, taken)
        if options.covariates and role not in _EVEN_IF_COVARIATE:
            exact_name = None if dialects.stays(role) else role
            ranks = {
                i: rank
                for i, rank in ranks.items()
                if names[i] == exact_name or names[i] not in options.covariates
            }
        if role == "RATE" and "DUR" in options.fill:
            ranks = {i: rank for i, rank in ranks.items() if _suits(table, i, role)}
        matches = _surest(ranks)
        if len(ranks) > len(matches) and "like" in dialects.entry(role):
            rivals = [i for i in ranks if i not in matches and names[i] not in options.covariates]
            matches += [i for i in rivals if _contradicts(table, role, matches[0], i)]
        if matches and not (role == "ROUTE" and "CMT" in chosen and len(matches) > 1):
            chosen[role] = _one_of(table, role, matches)
            if not dialects.stays(role):
                taken.add(chosen[role])
    return chosen


def _one_of(table: Table, role: str, matches: list[int]) -> int:
    """Return the first of the columns that match a role, and refuse if another could be meant and differs from it."""
    first, *rest = matches
    for i in rest:
        same_name = split_name(table.names[i])[0] == split_name(table.names[first])[0]
        if _have_same_words(table.columns[first], table.columns[i]) or (
            role in ("ID", "TEST") and not same_name
        ):
            continue
        if same_name and role == "DV" and _is_appended(table, first, i):
            continue
        if table.names[first] == table.names[i]:
            raise RecordsError(f"two columns are headed {table.names[i]!r}, and they differ; rename one")
        headers = [table.names[i] for i in matches]
        filled_in_row = np.sum([~empty_cells(table.columns[i]) for i in matches], 0)
        if role != "AMT" and filled_in_row.max() == 1:
            raise RecordsError(
                f"{role}: several could be it; to read them as one, pass " + read_as(role, headers)
            )
        choices = [read_as(role, header) for header in headers]
        if dialects.stays(role):
            choices.append(set_aside(role))
        raise RecordsError(f"{role}: several could be it; pass " + either(choices))
    return first


def _merge(columns: Columns, key: str, i: int) -> None:
    """Fill the empty cells of ``key`` from column ``i``."""
    table = columns.table
    filled = ~empty_cells(columns.table.columns[i])
    pair = f"{columns.written(key)} and {table.names[i]} cannot be read as one {key}"
    if key == "AMT" and filled.any():
        raise RecordsError(f"{pair}; give each dose a row, with its amount in one column and a CMT")
    if split_name(table.names[i])[1] != split_name(columns.written(key))[1]:
        raise RecordsError(f"{pair}; state the same unit in both headers")
    cells = np.asarray(table.columns[i], object)
    clash = filled & ~columns.empty(key) & (per_cell(cells, word) != per_cell(columns.cells[key], word))
    columns.refuse(clash, key, f"{pair}, since they differ here")
    columns.put(key, filled, cells)
    columns.readings[table.names[i]] = key


def _is_converted(columns: Columns, name: str, i: int) -> bool:
    """Say whether the table's column ``i`` only repeats a named one in another unit."""
    values = parse_numbers(np.asarray(columns.table.columns[i]), columns.decimal).values
    try:
        values = dialects.convert_as(
            name, values, split_name(columns.table.names[i])[1], columns.units.get(name, "")
        )
    except PkpredError:
        return False
    return bool(np.any(values > 0)) and np.allclose(values, columns.parse(name).values, 0.01, equal_nan=True)


def _add_covariate(columns: Columns, name: str, i: int) -> None:
    """Call the table's column ``i`` by this name. If another has the name and other values, neither can be used."""
    table = columns.table
    if name not in columns.cells:
        usual = dialects.covariate(name)
        columns.add(name, i, usual.unit if usual else "")
    elif not (_have_same_words(columns.cells[name], table.columns[i]) or _is_converted(columns, name, i)):
        first = columns.written(name)
        why = f"the columns {first!r} and {table.names[i]!r} are both {name}; if they are its parts, add them up"
        columns.unusable[name] = why + ", and if not, choose one, as with " + read_as(name, first)


def name_columns(table: Table, options: Options, joined: bool) -> Columns:
    """Give each column its upper-case name: by the user's mapping, by its header, or by a dialect."""
    names = [split_name(header)[0] or f"COLUMN_{i + 1}" for i, header in enumerate(table.names)]
    chosen = _assign_roles(table, names, options)
    columns = Columns(table, options, joined)
    for key, i in chosen.items():
        units = (match.unit for match in dialects.roles(names[i]) if match.name == key)
        mapped_unit = dialects.unit_in(names[i], key) if key in options.columns else ""
        columns.add(key, i, next(units, mapped_unit))
    spent = {i for key, i in chosen.items() if not dialects.stays(key) and names[i] not in options.covariates}
    spent |= {i for key, i in chosen.items() if key == names[i] or key in _READ_LATER}
    for key, headers in options.columns.items():
        if len(headers) > 1:
            for i in _mapped(table, key, options)[1:]:
                _merge(columns, key, i)
                spent.add(i)
    for i, name in enumerate(names):
        if i in spent or (not table.names[i] and empty_cells(table.columns[i]).all()):
            continue
        if name in chosen and names[chosen[name]] == name and not dialects.stays(name):
            continue  # it is a second copy of the column that has this role
        if name in chosen or name in options.unused or dialects.is_role(name):
            name += "_ORIGINAL"  # so that `to_frame` does not give the meaning back
        _add_covariate(columns, name, i)
    columns.beside = pair_units(columns)
    return columns
