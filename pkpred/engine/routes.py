"""How each subject's last doses went in, which future doses follow unless they name a compartment."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pkpred.model import Model
from pkpred.records import Records


class DosePart(NamedTuple):
    """One row of a dose: its state, its share of the amount, and its RATE and DUR."""

    state: int
    share: float = 1.0
    rate: float = 0.0
    duration: float = 0.0


class Routes(NamedTuple):
    """The state of the last infusion of stated length, and the parts of the last other dose."""

    infused: int = 0
    given: tuple[DosePart, ...] = (DosePart(0),)


@lru_cache(maxsize=32)
def pumped_states(model: Model) -> np.ndarray:
    """(states,) where an infusion can be stopped. One into a depot stands for absorption, which cannot."""
    return np.array([not name.lower().startswith(("depot", "gut")) for name in model.state_names])


def read_routes(
    model: Model, dosing: frozenset[str], records: Records, rows: np.ndarray
) -> list[Routes] | None:
    """Each subject's; None if all take the defaults. ``dosing`` names the model's dosing parameters."""
    default = model.default_state
    if not (default or rows["state"].any() or (rows["rate"] < 0).any()):
        return None
    dosed = (records.amount > 0) & records.is_current
    timed = (records.rate > 0) | (records.duration > 0)
    found = []
    for subject, (infused, given) in enumerate(
        zip(records.last_row(dosed & timed), records.last_row(dosed & ~timed), strict=True)
    ):
        routes = Routes(int(rows["state"][infused]) if infused >= 0 else default, (DosePart(default),))
        if given >= 0:
            own = slice(*records.offsets[subject : subject + 2])
            together = own.start + np.flatnonzero(dosed[own] & (records.time[own] == records.time[given]))
            routes = routes._replace(given=_parts(model, dosing, rows[together], timed[together]))
        found.append(routes)
    return found


def _parts(model: Model, dosing: frozenset[str], rows: np.ndarray, timed: np.ndarray) -> tuple[DosePart, ...]:
    """Rows at one time into several states are one dose. Equal ones each hold all of it if F divides it.

    Otherwise they share it; and an infusion of stated length among them is then a dose of its own.
    """
    states, amounts = rows["state"].tolist(), rows["amount"]
    scaled = any(f"F_{model.state_names[state]}" in dosing for state in states)
    if len(set(states)) == len(states) and scaled and amounts.min() == amounts.max():
        return tuple(
            DosePart(int(row["state"]), 1.0, float(row["rate"]), float(row["duration"])) for row in rows
        )
    totals: dict[tuple[int, float], float] = {}
    for row in rows[~timed]:
        key = (int(row["state"]), float(row["rate"]))
        totals[key] = totals.get(key, 0.0) + float(row["amount"])
    return tuple(
        DosePart(state, total / sum(totals.values()), rate) for (state, rate), total in totals.items()
    )
