"""Checks the records of a model whose rates hold what mrgsolve's $MAIN reads from the next row."""

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.records import Records

_CAUSE = "the model's rates follow what $MAIN reads from the next row"


def check_main_rows(model: Model, compiled: Compiled, records: Records, states: np.ndarray) -> None:
    """Refuse the doses that need rows of their own, if the model reads MAIN_TIME, which is the next row's time.

    ``states`` (rows,) has the state that each dose goes into.
    """
    if "MAIN_TIME" not in compiled.covariates:
        return
    courses = np.cumsum(
        (np.diff(records.subject_index, prepend=0) != 0) | (np.diff(records.period, prepend=0) != 0)
    )
    for row in np.flatnonzero(records.is_dose):
        times = records.time[slice(*np.searchsorted(courses, [courses[row], courses[row] + 1]))]
        start = records.time[row]
        rate = records.rate[row]
        end = start + (records.amount[row] / rate if rate > 0 else records.duration[row])
        is_scaled = rate > 0 and f"F_{model.state_names[states[row]]}" in compiled.dosing
        if records.addl[row] and start + records.interval[row] <= times[-1]:
            problem = "mrgsolve also runs $MAIN at each repeat of this dose. Give each dose a row"
        elif start < times[-1] and (rate < 0 or is_scaled):
            problem = "mrgsolve also runs $MAIN where this infusion ends. Give it a DUR in place of its RATE"
        elif end < times[-1] and not np.isclose(times, end, 1e-9, 0).any():
            problem = (
                f"mrgsolve also runs $MAIN where this infusion ends. Add a row with EVID 2 at time {end:g}"
            )
        elif "ROW_AMT" in compiled.covariates and start > times[0] and start > records.time[row - 1]:
            problem = "this dose would act from the row before it. Above it, add a row with EVID 2 and the same time"
        else:
            continue
        raise RecordsError(records.at(row, f"{_CAUSE}, and {problem}"))
