"""The rows of a NONMEM run as `Records`."""

from collections import Counter

import numpy as np

from pkpred.reading import stated_records
from pkpred.records import Records
from pkpred.records.account import Account, Reading
from pkpred.tables.cells import id_text
from pkpred.translate.nonmem.code import EVERY_ROW, ONCE
from pkpred.translate.nonmem.data import DOSE_ITEMS, EVENT_ITEMS, Data
from pkpred.translate.nonmem.doses import ROW_DOSE
from pkpred.translate.nonmem.model import Translation
from pkpred.translate.source import about
from pkpred.translate.terms import Term, evaluate


def run_records(data: Data, translation: Translation) -> Records:
    """Return a run's rows as records, in the order of the data. Each one's ``row`` is its line of the file."""
    columns = data.columns
    model = translation.model
    evid = columns["EVID"]
    is_dose = np.isin(columns["EVID"], (1, 4))
    _check_rows(data, translation)
    level, censor, output = _levels(data, translation)
    default = model.default_state + 1
    events = {
        "ID": _ids(data),
        "TIME": columns["TIME"],
        "EVID": evid,
        **{name: np.where(is_dose, columns[name], 0) for name in DOSE_ITEMS},
        "CMT": np.where(is_dose, np.where(columns["CMT"] == 0, default, columns["CMT"]), 0),
    }
    others = _covariates(data, translation)
    if ROW_DOSE.name in model.columns:
        others[ROW_DOSE.name] = columns["AMT"]
    readings = [Reading(name, name, "") for name in ("ID", *EVENT_ITEMS)]
    account = Account((*readings, *(Reading(name, "", name) for name in others)))
    with about(data.path):
        return stated_records(
            events, data.lines, level=level, censor=censor, output=output, others=others, account=account
        )


def _check_rows(data: Data, translation: Translation) -> None:
    """Refuse the first row that pkpred would not treat as NONMEM does."""
    columns = data.columns
    switched = (columns["CMT"] < 0) & (columns["EVID"] != 1)
    data.refuse(switched, "CMT", "emptying a compartment by switching it off is not supported")
    falls = (np.diff(columns["TIME"], prepend=0) < 0) & ~data.is_first & (columns["EVID"] < 3)
    data.refuse(falls, "TIME", "it is earlier than the row above, and the row is not a reset")
    data.refuse((columns["AMT"] != 0) & ~np.isin(columns["EVID"], (1, 4)), "AMT", "the row is not a dose")
    skipped = (columns["MDV"] >= 100) & (columns["EVID"] > 0) & (columns["EVID"] != 2)
    data.refuse(skipped, "MDV", "a dose or a reset that only the estimation leaves out is not supported")
    if translation.draft.reads_last_dose or not translation.doses.fit_repeats:
        data.refuse(
            columns["ADDL"] > 0,
            "ADDL",
            "the code that reads a dose's row would not see the repeats in NONMEM",
        )
    if translation.dosed is not None:
        is_elsewhere = np.isin(columns["EVID"], (1, 4)) & (columns["CMT"] != translation.dosed)
        cause = f"the code keeps only the doses with CMT {translation.dosed}, and others beside them are not supported"
        data.refuse(is_elsewhere, "CMT", cause)
    compartment = np.where(columns["CMT"] == 0, translation.compartments.dosed, columns["CMT"])
    for (role, number), missing in translation.doses.unassigned.items():
        is_modelled = (columns["RATE"] == (-2 if role == "DUR" else -1)) & (compartment == number)
        data.refuse(
            is_modelled & (_on_rows(missing, data) != 0),
            "RATE",
            f"$PK gives {role[0]}{number} no value there",
        )
    for name in map(str.upper, translation.model.needed_columns):
        if name in columns and name not in (translation.model.selector, "DVID"):
            data.refuse(np.isnan(columns[name]), name, "the model needs a number")


def _ids(data: Data) -> np.ndarray:
    """Return each row's subject. An ID that comes back after others is another subject, and gets a suffix."""
    seen: Counter[str] = Counter()
    ids = []
    for id in map(id_text, data.columns["ID"][data.is_first].tolist()):
        seen[id] += 1
        ids.append(id if seen[id] == 1 else f"{id}_{seen[id]}")
    return np.array(ids, object)[data.is_first.cumsum() - 1]


def _on_rows(term: Term, data: Data) -> np.ndarray:
    """Return a term's value on each row of the data, or 1 on all if it reads more than columns."""
    if any(leaf.kind not in ("column", "constant") for leaf in term.leaves):
        return np.ones(data.lines.shape)  # a condition that the row alone does not settle may hold
    values = evaluate(term, {column: data.columns[column.name] for column in term.reads("column")})
    return np.broadcast_to(values, data.lines.shape)


def _levels(data: Data, translation: Translation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's level on the natural scale, whether it is censored, and its output."""
    count = len(data.lines)
    level = np.full(count, np.nan)
    censor = np.zeros(count, bool)
    names = np.full(count, "", object)
    for name, output in translation.outputs.items():
        kinds = [
            np.all([data.columns[key] == code for key, code in codes.items()], 0) for codes in output.codes
        ]
        of_output = np.any(kinds, axis=0) if len(translation.outputs) > 1 else np.ones(count, bool)
        if len(translation.outputs) > 1:
            names[of_output & (data.columns["EVID"] == 0)] = name.lower()
        of_output &= data.is_level
        censored = _on_rows(output.censored, data) == 1
        values = np.where(censored, _on_rows(output.limit, data), data.columns["DV"])
        if base := output.measured.log_base:
            data.refuse(of_output & (values * base > 700), "DV", "$ERROR takes it for the log of a level")
            values = np.exp(np.minimum(values * base, 700))
        level[of_output] = values[of_output]
        censor[of_output] = censored[of_output]
    return level, censor, names


def _covariates(data: Data, translation: Translation) -> dict[str, np.ndarray]:
    """Return the other columns. On a row that $PK skips, those that it reads keep the values that it last saw."""
    needed = set(map(str.upper, translation.model.needed_columns))
    others = {
        name: column
        for name, column in data.columns.items()
        if name in needed or name not in ("ID", *EVENT_ITEMS)
    }
    if translation.protocol <= EVERY_ROW:
        return others
    is_called = data.is_first | (data.columns.get("CALL", 0) % 10 >= 2)
    if translation.protocol != ONCE:
        is_called |= np.diff(data.columns["TIME"], prepend=0) != 0
    last_call = np.flatnonzero(is_called)[is_called.cumsum() - 1]
    for name in sorted(translation.read_in["PK"] & others.keys()):
        others[name] = others[name][last_call]
        if name in needed & (translation.read_in["DES"] | translation.read_in["ERROR"]):
            cause = "$PK skips this row and keeps an earlier value, while other code reads this one"
            data.refuse(others[name] != data.columns[name], name, cause)
    return others
