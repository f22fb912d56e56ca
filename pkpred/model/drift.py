"""Effects that wander from day to day."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkpred import arguments
from pkpred.errors import ModelError
from pkpred.model.effects import Effects
from pkpred.units import day_length, usual_span


@dataclass(frozen=True)
class Drift:
    """Random effects that wander from day to day.

    Each is 0 on the day of the first dose. Every ``day`` it keeps a share of its value, and takes a step.

    Attributes
    ----------
    sizes : the SD of each effect, per root day.
    day : the length of a day in the model's unit of time.
    share_kept : the share of its value that an effect keeps each day; 1 for a random walk.
    """

    names: tuple[str, ...] = ()
    sizes: tuple[float, ...] = ()
    day: float = 24.0
    share_kept: float = 1.0

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any], time_unit: str) -> "Drift":
        """Check a model's [drift] table, and return the drift that it describes."""
        if not spec:
            return cls(day=usual_span(time_unit))
        day = day_length(time_unit, "drift takes a step every day")
        if not {"names", "size"} <= spec.keys():
            raise ModelError("[drift] needs names, and size: the SD of each per root day")
        names = tuple(arguments.listed(spec["names"]))
        sizes = [
            arguments.between(size, "[drift] size", 0, 2, error=ModelError)
            for size in arguments.listed(spec["size"])
        ]
        if len(sizes) not in (1, len(names)):
            raise ModelError(
                f"[drift] size has {len(sizes)} values; it needs one, or one for each of {len(names)} names"
            )
        share_kept = 1.0
        if "reverts_in" in spec:
            reverts_in = arguments.between(spec["reverts_in"], "[drift] reverts_in", 1e-9, error=ModelError)
            share_kept = math.exp(-day / reverts_in)
        return cls(names, tuple(np.resize(sizes, len(names)).tolist()), day, share_kept)

    def after(self, effects: Effects) -> Effects:
        """Return the ``effects`` of occasions, followed by an effect for one day's step of each drift.

        A step has the variance that the process gains in a day of continuous time.
        """
        if not self.names:
            return effects
        share = 1.0
        if self.share_kept < 1:
            share = (1 - self.share_kept**2) / (-2 * math.log(max(self.share_kept, 1e-300)))
        omega = np.diag([0.0] * len(effects.names) + [share * size**2 for size in self.sizes])
        omega[: len(effects.names), : len(effects.names)] = effects.omega
        return Effects.from_dict({"names": [*effects.names, *self.names], "omega": omega}, "[drift]")

    def describe(self) -> str:
        """Return the drift in words."""
        reverts = "" if self.share_kept == 1 else f", keeping {self.share_kept:.3g} of it each day"
        sizes = ", ".join(f"{name} {size:g}" for name, size in zip(self.names, self.sizes, strict=True))
        return f"{sizes} per root day{reverts}"
