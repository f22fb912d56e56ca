"""Records from rows whose meaning another program has settled, so that nothing is guessed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred.reading.columns import Columns
from pkpred.reading.doses import DoseColumns, check_doses, event_codes
from pkpred.reading.options import Options
from pkpred.reading.ordering import with_periods
from pkpred.records import Records
from pkpred.tables import Table


def stated_records(items: Mapping[str, np.ndarray], lines: np.ndarray, **fields: Any) -> Records:
    """Check NONMEM's items by NONMEM's rules, and return them as records in the order given.

    Parameters
    ----------
    items
        ID, TIME, EVID, CMT, AMT, RATE, II, ADDL and SS, each (rows,). A subject's rows are adjacent, and in order of
        time between resets. Equal doses at one time are all given.
    lines
        The line of each row in its file, which errors name.
    fields
        Further attributes of the records, such as ``level`` and ``others``.
    """
    table = Table(tuple(items), tuple(items.values()), lines, ".")
    columns = Columns(table, Options(), joined=False, row_word="line", cells=dict(items))
    columns.read_subjects()
    evid = columns.codes("EVID", (0, 1, 2, 3, 4), "it must be 0, 1, 2, 3 or 4")
    steady = columns.codes("SS", (0, 1, 2, 3), "it must be 0, 1, 2 or 3")
    steady[steady == 3] = 1  # which differs only in how NONMEM starts its search
    cause = "it must be a whole number of further doses"
    addl = columns.codes("ADDL", None, cause)
    columns.refuse(addl < 0, "ADDL", cause)
    columns.refuse(items["AMT"] < 0, "AMT", "a dose must be positive")
    amount, rate, interval = (items[name].astype(float) for name in ("AMT", "RATE", "II"))
    doses = DoseColumns(amount, rate, np.zeros(len(lines)), interval, addl, steady)

    dose = (evid == 1) | (evid == 4)
    reset = evid >= 3
    zero_dose = doses.settle(columns, dose, reset)
    compartment = columns.labels("CMT")
    check_doses(columns, doses, dose, compartment)
    records = Records.of(
        columns.ids,
        np.append(0, np.bincount(columns.subject).cumsum()),
        time=items["TIME"],
        evid=event_codes(dose, reset, zero_dose | (evid == 2)),
        held=zero_dose,
        compartment=compartment,
        row=lines,
        **doses.fields(),
        **fields,
    )
    return with_periods(records)
