"""Reading the lists of amounts, intervals and rates that a search is given."""

from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.dosing.candidates import MOST_CANDIDATES
from pkpred.errors import PkpredError
from pkpred.quantities import Units, quantity_of
from pkpred.records.cycles import Turns, shortest
from pkpred.units import is_like, terms_of


def with_model_units(options: dict[str, Any], units: Units) -> dict[str, Any]:
    """Return the arguments of a search with numbers for their quantities, except for those per kg or m²."""
    daily = quantity_of(options["max_daily"])
    per_day = "d" if daily and any(is_like(term, "d") for term in terms_of(daily.unit)) else None
    denominators = {"amounts": None, "loading": None, "max_dose": None, "max_daily": per_day}
    denominators |= dict.fromkeys(("continuous", "max_rate"), units.time)
    amounts = {name: units.amounts(options[name], name, per=per) for name, per in denominators.items()}
    return (
        options | amounts | {name: units.lengths(options[name], name) for name in ("intervals", "durations")}
    )


def read_cycles(stated: Any, name: str, least: float = 1e-12) -> list[Turns]:
    """Return distinct numbers and cycles, in the order given. An inner sequence is a cycle."""
    items = [] if stated is None else arguments.listed(stated)
    limits.check(len(items), MOST_CANDIDATES, name)
    if all(isinstance(item, float | int | str) or np.isscalar(item) for item in items):
        return list(read_options(stated, name, least))
    cycles = []
    for item in items:
        values = arguments.floats(item, name)
        if values.ndim > 1 or not values.size:
            raise PkpredError(
                f"each of {name} must be a number, or a sequence of numbers that are taken in turn"
            )
        read_options(values, name, least)
        cycles.append(shortest(values.tolist()))
    return list(dict.fromkeys(cycles))


def read_options(stated: Any, name: str, least: float = 1e-12) -> list[float]:
    """Return the distinct numbers of an argument, in the order given; refuse any below the ``least``."""
    values = [] if stated is None else arguments.floats(stated, name).ravel().tolist()
    limits.check(len(values), MOST_CANDIDATES, name)
    if values and min(values) < least:
        raise PkpredError(f"{name} has {min(values):g}; each must be {'positive' if least else '0 or more'}")
    return list(dict.fromkeys(values))
