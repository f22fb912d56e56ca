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
    parts: tuple[DosePart, ...] = (DosePart(0),)


@lru_cache(maxsize=32)
def pumped_states(model: Model) -> np.ndarray:
    """Return a mask of the states into which an infusion can be stopped.

    An infusion into a depot stands for absorption, which cannot be stopped.
    """
    return np.array([not name.lower().startswith(("depot", "gut")) for name in model.state_names])


def read_routes(
    model: Model, dosing: frozenset[str], records: Records, rows: np.ndarray
) -> list[Routes] | None:
    """Return each subject's routes; None if all take the defaults. ``dosing`` names the model's dosing parameters."""
    default = model.default_state
    if not (default or rows["state"].any() or (rows["rate"] < 0).any()):
        return None
    dosed = (records.amount > 0) & records.is_current
    timed = (records.rate > 0) | (records.duration > 0)
    all_routes = []
    last_infusions = records.last_row(dosed & timed)
    last_others = records.last_row(dosed & ~timed)
    for subject, (last_infusion, last_other) in enumerate(zip(last_infusions, last_others, strict=True)):
        infused = int(rows["state"][last_infusion]) if last_infusion >= 0 else default
        routes = Routes(infused, (DosePart(default),))
        if last_other >= 0:
            subject_rows = slice(*records.offsets[subject : subject + 2])
            is_together = dosed[subject_rows] & (records.time[subject_rows] == records.time[last_other])
            together = subject_rows.start + np.flatnonzero(is_together)
            routes = routes._replace(parts=_parts(model, dosing, rows[together], timed[together]))
        all_routes.append(routes)
    return all_routes


def _parts(model: Model, dosing: frozenset[str], rows: np.ndarray, timed: np.ndarray) -> tuple[DosePart, ...]:
    """Return the parts of the one dose that some rows at one time, into one state or several, make up.

    Equal rows each hold all of the dose if F divides it. Otherwise they share it; and an infusion of stated
    length among them is then a dose of its own.
    """
    states = rows["state"].tolist()
    amounts = rows["amount"]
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
