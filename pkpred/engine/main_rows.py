"""Checks the records of a model whose rates hold the time at which mrgsolve next runs $MAIN."""

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.errors import RecordsError
from pkpred.model import Model
from pkpred.records import Records


def check_main_rows(model: Model, compiled: Compiled, records: Records, states: np.ndarray) -> None:
    """Refuse a repeated dose or the end of an infusion between two rows, if the model reads MAIN_TIME.

    mrgsolve runs $MAIN at those moments too, whereas MAIN_TIME is the time of the next row. ``states`` (rows,) has
    the state that each dose goes into.
    """
    if "MAIN_TIME" not in compiled.covariates:
        return
    for row in np.flatnonzero((records.addl > 0) | (records.rate != 0) | (records.duration > 0)):
        subject = records.subject_index[row]
        later = slice(row, records.offsets[subject + 1])
        times = records.time[later][records.period[later] == records.period[row]]
        rate = records.rate[row]
        is_scaled = rate > 0 and f"F_{model.state_names[states[row]]}" in compiled.dosing
        length = records.amount[row] / rate if rate > 0 else records.duration[row]
        # With more repeats than rows, one of these is sure to have no row.
        starts = times[0] + records.interval[row] * np.arange(min(records.addl[row], len(times)) + 1)
        moments = np.sort(np.append(starts, starts + length))
        moments = moments[moments < times[-1]]
        nearest = times[np.searchsorted(times, moments - 1e-9 * np.abs(moments))]
        missing = moments[~np.isclose(nearest, moments, 1e-9, 0)]
        if len(moments) and (rate < 0 or is_scaled):
            problem = "the end of this infusion, which the model works out. Give the dose a DUR in place of its RATE"
        elif len(missing):
            problem = f"time {missing[0]:g}, where this dose repeats or ends. Add a row with EVID 2 at each such time"
        else:
            continue
        cause = "the model's rates hold what $MAIN reads from the next row, but mrgsolve also runs $MAIN at "
        raise RecordsError(records.at(row, f"{cause}{problem}; or write the rates in $ODE, with SOLVERTIME"))
