"""Refuses the rows on which a model read from mrgsolve would not give what mrgsolve does."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.engine.covariates import formula_of
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.model.equations import unbound_equations
from pkpred.model.graph import Node, Source, leaves
from pkpred.records import Records


def check_mrgsolve_rows(
    model: Model, compiled: Compiled, records: Records, states: np.ndarray, columns: Mapping[str, np.ndarray]
) -> None:
    """Check records, given the state of each row's dose and each covariate's value on every row."""
    if model.conventions.program != "mrgsolve":
        return
    if "MAIN_TIME" in compiled.covariates:
        _check_held_rates(model, compiled, records, states)
    if "ROW_SS" in model.covariates:
        _check_codes(model, records, "ROW_SS", records.steady)
    if "ROW_EVID" in model.covariates:
        repeats_as_5 = (
            (records.evid == 4) & (records.addl > 0) & ((records.rate != 0) | (records.duration > 0))
        )
        for codes in (records.evid, np.where(repeats_as_5, 5, records.evid)):
            _check_codes(model, records, "ROW_EVID", codes)
    if not compiled.dosing:
        return
    is_unusual = (records.addl > 0) | (records.rate < 0)
    for state in np.unique(states[is_unusual]):
        _check_modelled_rates(model, records, model.state_names[state], states == state, columns)
        _check_repeats(model, records, model.state_names[state], states == state, columns)


@lru_cache(maxsize=32)
def _named_nodes(model: Model) -> Mapping[str, Node]:
    return unbound_equations(model).named


def _typical_values(
    model: Model, name: str, records: Records, columns: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return a parameter on each row, with every random effect at 0."""
    values: dict[str, Any] = defaultdict(float, columns, t=records.time, dose=records.amount)
    return formula_of(model, (_named_nodes(model)[name],))(values, len(records))[0]


def _check_codes(model: Model, records: Records, column: str, codes: np.ndarray) -> None:
    """Hold the rows to the model's conditions on their EVID or SS, which apply even if nothing else reads it."""
    for name, condition in model.derived.items():
        reads_codes = [node.label for node in leaves([_named_nodes(model)[name]])] == [column]
        if not reads_codes:
            continue
        unmet = _typical_values(model, name, records, {column: codes}) == 0
        if unmet.any():
            row = int(unmet.argmax())
            problem = f"{column.removeprefix('ROW_')} is {codes[row]:g}; {condition.description}"
            raise RecordsError(records.at(row, problem))


def _check_modelled_rates(
    model: Model, records: Records, state: str, is_into: np.ndarray, columns: Mapping[str, np.ndarray]
) -> None:
    """Refuse a dose that asks for a duration or a rate, if the source gives it none and it would be a bolus."""
    for role, code in (("DUR", -2), ("RATE", -1)):
        is_asking = is_into & (records.rate == code)
        if is_asking.any() and f"{role}_{state}" in _named_nodes(model):
            values = _typical_values(model, f"{role}_{state}", records, columns)
            if (lacking := is_asking & ((values == 0) | (values >= 1e100))).any():
                cause = f"RATE is {code}, but the source works out no {role}_{state} for this row"
                raise RecordsError(records.at(int(lacking.argmax()), cause))


def _later_times(records: Records, row: int) -> np.ndarray:
    """Return the times of a row and of its subject's later ones, until the clock is turned back."""
    later = slice(row, records.offsets[records.subject_index[row] + 1])
    return records.time[later][records.period[later] == records.period[row]]


def _check_held_rates(model: Model, compiled: Compiled, records: Records, states: np.ndarray) -> None:
    """Refuse what lies between rows, for rates that hold what $MAIN reads from the next one."""
    follows_gap = (np.diff(records.time, prepend=np.inf) > 0) & (
        np.diff(records.subject_index, prepend=0) == 0
    )
    for row in np.flatnonzero(records.is_dose).tolist():
        times = _later_times(records, row)
        rate = records.rate[row]
        end = times[0] + (records.amount[row] / rate if rate > 0 else records.duration[row])
        is_scaled = rate > 0 and f"F_{model.state_names[states[row]]}" in compiled.dosing
        if records.steady[row]:
            problem = "mrgsolve holds that through a steady state. Give the earlier doses in place of SS"
        elif records.addl[row] and times[0] + records.interval[row] <= times[-1]:
            problem = "mrgsolve also runs $MAIN at each repeat of this dose. Give each dose a row"
        elif times[0] < times[-1] and (rate < 0 or is_scaled):
            problem = "mrgsolve also runs $MAIN where this infusion ends. Give it a DUR in place of its RATE"
        elif end < times[-1] and not np.isclose(times, end, 1e-9, 0).any():
            problem = (
                f"mrgsolve also runs $MAIN where this infusion ends. Add a row with EVID 2 at time {end:g}"
            )
        elif "ROW_AMT" in compiled.covariates and follows_gap[row]:
            problem = "this dose would act from the row before it. Above it, add a row with EVID 2 and the same time"
        else:
            continue
        cause = "the model's rates follow what $MAIN reads from the next row"
        raise RecordsError(records.at(row, f"{cause}, and {problem}"))


def _check_repeats(
    model: Model, records: Records, state: str, is_into: np.ndarray, columns: Mapping[str, np.ndarray]
) -> None:
    """Refuse repeats whose size changes, where mrgsolve takes it from another row than the kernels do.

    It gives every repeat the first dose's rate, and the first dose's F if that dose is lagged.
    """
    nodes = _named_nodes(model)
    sizes = [nodes[name] for name in (f"F_{state}", f"DUR_{state}", f"RATE_{state}") if name in nodes]
    changes = np.zeros(len(records), bool)
    for name in {str(node.label) for node in leaves(sizes)} & columns.keys():
        changes[1:] |= np.diff(columns[name]) != 0
    changes[records.offsets[:-1]] = False
    reads_time = any(node.sources & Source.TIME for node in sizes)
    if not (reads_time or changes.any()):
        return
    has_lag = f"LAG_{state}" in nodes
    is_lagged = (
        _typical_values(model, f"LAG_{state}", records, columns) > 0
        if has_lag
        else np.zeros(len(records), bool)
    )
    by_covariates = ~is_lagged & ((records.rate < 0) | has_lag)
    by_time = reads_time & (is_lagged | (records.rate < 0))
    for row in np.flatnonzero(is_into & (records.addl > 0) & (by_covariates | by_time)).tolist():
        times = _later_times(records, row)
        spanned = np.searchsorted(times[:-1], times[0] + records.addl[row] * records.interval[row])
        if by_time[row] or changes[row + 1 : row + spanned + 1].any():
            cause = "the F, duration or rate of this dose changes as it repeats, which mrgsolve follows only in part"
            raise RecordsError(records.at(row, f"{cause}; give each dose a row"))
