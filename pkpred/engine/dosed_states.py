"""The state of a model that each dose goes into."""

from typing import Any

import numpy as np

from pkpred.engine.compiler import Compiled
from pkpred.engine.outputs import numbered, position_of
from pkpred.errors import RecordsError, hint
from pkpred.model import Model
from pkpred.records import Records
from pkpred.records.codes import EXTRAVASCULAR, INTRAVENOUS

_MODELLED = {-1: "RATE", -2: "DUR"}


def _state_of_route(model: Model, compiled: Compiled, route: str) -> int:
    """Return the state that a dose by this route goes into.

    Blood is the central compartment, or else the one state that the first output reads.
    """
    names = model.state_names
    output_states = compiled.outputs[0].states
    blood = position_of("central", names)
    if blood is None and len(output_states) == 1:
        blood = output_states[0]
    depot = position_of("depot", names)
    if depot is None and blood:  # the first state, unless that is the blood
        depot = 0
    state = blood if route == INTRAVENOUS else depot
    if state is None:
        raise ValueError(
            f"the dose is {route}, and the model has no {'central compartment' if route == INTRAVENOUS else 'depot'}; "
            f"it has {numbered(names)}. Leave such doses out with "
            + hint("keep", {"ROUTE": "IV" if route == EXTRAVASCULAR else "PO"})
            + ", or say where they go, as in "
            + hint("codes", {"ROUTE": {"PO" if route == EXTRAVASCULAR else "IV": names[0]}})
        )
    return state


def dosed_state(model: Model, compiled: Compiled, label: Any, rate: float, steady: int) -> int:
    """Return the state that a dose goes into, or raise ValueError with the cause if the model cannot take it."""
    names = model.state_names
    state = position_of(label, names) if label else model.default_state
    if state is None and label in (INTRAVENOUS, EXTRAVASCULAR):
        state = _state_of_route(model, compiled, label)
    if state is None:
        raise ValueError(f"CMT is {label!r}; the model has {numbered(names)}")
    if model.doses_into and names[state] not in model.doses_into:
        raise ValueError(
            f"the dose goes into {names[state]}; the model takes doses only into {', '.join(model.doses_into)}"
        )
    if compiled.closed and names[state].startswith("peripheral"):
        raise ValueError(
            f'CMT is {label!r}, a peripheral compartment; to dose it set [solver] method = "ode"'
        )
    if rate < 0:
        parameter = f"{_MODELLED[int(rate)]}_{names[state]}"
        if parameter not in compiled.dosing:
            raise ValueError(f"RATE is {rate:g}, which needs the parameter {parameter} in the model")
    if steady == 2 and not compiled.linear:
        raise ValueError("SS is 2, which adds steady states together; that holds only for a linear model")
    return state


def address_doses(model: Model, compiled: Compiled, records: Records, rows: np.ndarray) -> None:
    """Set the state of each dose among ``rows``, and refuse one that the model cannot take."""
    unusual = (
        (records.compartment != "") | (records.rate < 0) | (records.steady == 2) | bool(model.doses_into)
    )
    if not np.count_nonzero(unusual):
        return
    dose_rows = np.flatnonzero(unusual & ((records.evid == 1) | (records.evid == 4)))
    kinds = zip(
        records.compartment[dose_rows],
        np.minimum(records.rate[dose_rows], 0).tolist(),
        records.steady[dose_rows].tolist(),
        strict=True,
    )
    state_of_kind: dict[tuple[Any, float, int], int] = {}
    dose_states = []
    for row, kind in zip(dose_rows, kinds, strict=True):
        if kind not in state_of_kind:
            try:
                state_of_kind[kind] = dosed_state(model, compiled, *kind)
            except ValueError as error:
                raise RecordsError(records.at(row, error.args[0])) from None
        dose_states.append(state_of_kind[kind])
    rows["state"][dose_rows] = dose_states
