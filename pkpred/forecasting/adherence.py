"""Uncertainty about whether, when and how much of each future dose is taken."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.engine import random
from pkpred.errors import PkpredError
from pkpred.quantities import Units, quantity_of
from pkpred.records.cycles import in_turn
from pkpred.units import spoken_lengths, unit_for


@dataclass(frozen=True, kw_only=True)
class Adherence:
    """How future doses depart from the plan, each independently of the others.

    Parameters
    ----------
    missed
        The probability that a dose is not taken.
    late, delay
        The probability that a dose is late, and by how long: one time, or (shortest, longest) for any
        time between them, as numbers or as text such as "30 min". With a delay alone, every dose is late.
    size_sd
        The SD of the log of the amount taken; its mean is the amount planned.
    """

    missed: float = 0.0
    late: float | None = None
    delay: Any = 0.0
    size_sd: float = 0.0

    def __post_init__(self) -> None:
        stated = arguments.listed(self.delay)
        if any(map(quantity_of, stated)) and not all(quantity_of(time) or time == 0 for time in stated):
            raise PkpredError(f"adherence: delay is {self.delay}; give both times a unit, or neither")
        hours = Units().lengths(stated, "adherence: delay")
        delay = [arguments.between(time, "adherence: delay", 0) for time in hours]
        if len(delay) not in (1, 2) or delay[0] > delay[-1]:
            raise PkpredError(f"adherence: delay is {self.delay}; give one time, or (shortest, longest)")
        late = float(delay[-1] > 0)
        if self.late is not None:
            late = arguments.between(self.late, "adherence: late", 0, 1)
        if late and not delay[-1]:
            raise PkpredError("adherence: late doses need a delay")
        if any(map(quantity_of, stated)):
            delay = [f"{time:.12g} h" for time in delay]  # type: ignore[misc]
        vars(self).update(
            missed=arguments.between(self.missed, "adherence: missed", 0, 1),
            late=late,
            delay=(delay[0], delay[-1]),
            size_sd=arguments.between(self.size_sd, "adherence: size_sd", 0, 5),
        )

    def in_units(self, units: Units) -> "Adherence":
        """Return this adherence with its delay as numbers in a model's unit of time."""
        return replace(self, delay=units.lengths(self.delay, "adherence: delay"))

    def sample(self, keys: np.ndarray, streams: np.ndarray, draws: range) -> np.ndarray:
        """Draw the share taken and the delay (doses, 2, draws) of doses that each have a key and a stream."""
        missed = random.uniforms(keys, streams, draws, np.uint32(0))
        late = random.uniforms(keys, streams, draws, np.uint32(1)) if self.late else 1.0
        length = random.uniforms(keys, streams, draws, np.uint32(2)) if self.late else 1.0
        normals = random.normals(keys, streams, draws, np.uint32(3)) if self.size_sd else 0.0
        size = np.exp(self.size_sd * normals - self.size_sd**2 / 2)
        shortest, longest = self.delay
        delay = np.less(late, self.late or 0) * (shortest + length * (longest - shortest))
        return np.stack(np.broadcast_arrays((missed >= self.missed) * size, delay), axis=1)

    def describe(self, time_unit: str = "") -> str:
        """Return the adherence in words."""
        has_units = str in map(type, self.delay)
        times, time_unit = (self.delay, "") if has_units else spoken_lengths(self.delay, time_unit)
        delay = " to ".join(map(in_turn, dict.fromkeys(times)))
        parts = {
            f"{100 * self.missed:g}% missed": self.missed,
            f"{100 * (self.late or 0):g}% late by {delay} {unit_for(times[-1], time_unit)}".rstrip(): self.late,
            f"size varies with log SD {self.size_sd:g}": self.size_sd,
        }
        return ", ".join(text for text, present in parts.items() if present) or "perfect"
