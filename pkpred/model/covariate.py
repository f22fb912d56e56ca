"""A covariate's unit, and the values that it may take."""

import re
from dataclasses import dataclass

import numpy as np

from pkpred.units import SHARE, is_like, is_same

# The usual names of a covariate that holds the size of a dose, and of one that holds the daily dose.
OF_A_DOSE = re.compile(r"DOSE?(_?(MG|KG|MG_?KG|AMT))?", re.IGNORECASE)
OF_A_DAY = re.compile(r"(DAILY|TOTAL)_?DOSE?(_?(MG|KG|MG_?KG))?|DOSE?_?(DAY|DAILY)|TDD|DD", re.IGNORECASE)


@dataclass(frozen=True)
class Covariate:
    """What a model states about one covariate.

    Attributes
    ----------
    studied : the range outside which a value is a finding.
    possible, values : the range outside which a value is an error, and the only values that are allowed.
    advances : whether it is an age, which grows with the clock.
    lasting : whether it describes the patient, and so cannot switch on and off.
    constant : whether it has one value for each subject.
    default : the value that holds if the records have no column for it.
    lasts : for a flag, the time after which it is 0 again.
    describes_dose : whether it depends on this drug's doses, where its name or unit would mislead.
    sessions : whether it comes in sessions, and so has no future unless that is stated.
    """

    unit: str = ""
    description: str = ""
    studied: tuple[float, float] | None = None
    possible: tuple[float, float] | None = None
    values: tuple[float, ...] | None = None
    advances: bool = False
    lasting: bool = False
    constant: bool = False
    default: float | None = None
    lasts: float | None = None
    describes_dose: bool | None = None
    sessions: bool = False

    @property
    def wanted_unit(self) -> str:
        """The unit to convert to. With none stated, a range within 0 to 1 shows a fraction, as opposed to %."""
        span = self.possible or self.studied
        return self.unit or (SHARE if span and span[0] >= 0 and span[1] <= 1 else "")

    def is_within(self, other: "Covariate") -> bool:
        """Say whether this covariate refuses every value that ``other`` refuses."""
        low, high = self.possible or (-np.inf, np.inf)
        least, most = other.possible or (-np.inf, np.inf)
        return least <= low and high <= most and other.values in (None, self.values)

    def refusal(self, name: str, column: np.ndarray) -> tuple[int, str] | None:
        """Return the index of the first impossible value and what is wrong with it, or None. NaN passes."""
        if self.possible:
            low, high = self.possible
            outside = (column < low) | (column > high)
            if np.count_nonzero(outside):
                i = int(outside.argmax())
                unit = f" in {self.unit}" if self.unit else ""
                span = f"{low:g} to {high:g}"
                return i, f"{name} is {column[i]:g}, which is impossible{unit} ({span}); check the units"
        if self.values and np.count_nonzero(outside := self._unlisted(column)):
            i = int(outside.argmax())
            allowed = " or ".join(f"{value:g}" for value in self.values)
            meaning = f": {self.description}" if self.description else ""
            return i, f"{name} is {column[i]:g}; it must be {allowed}{meaning}"
        return None

    def _unlisted(self, column: np.ndarray) -> np.ndarray:
        unlisted = column == column  # all but NaN
        for value in self.values or ():
            unlisted &= column != value
        return unlisted


def is_amount_a_day(unit: str, amount: str) -> bool:
    """Return whether a unit is one such as mg/day or mg/kg/d. ``amount`` is the model's unit of doses."""
    first, *per = unit.split("/")
    is_amount = any(
        is_same(first, example) or is_like(first, example)
        for example in (amount, "mg", "mol", "IU")
        if example
    )
    return is_amount and any(is_same(part, "d") for part in per)


def _ranges(*ranges: tuple[float, float, str]) -> tuple[Covariate, ...]:
    return tuple(Covariate(unit, possible=(low, high)) for low, high, unit in ranges)


# What the usual covariates of records/dialects.toml can be, in a unit of each kind that they are measured in.
# The least weight is that of a mouse, and a gestational age may be that of a pregnancy.
POSSIBLE = {
    "WT": _ranges((0.01, 650, "kg")),
    "HT": _ranges((20, 280, "cm")),
    "AGE": _ranges((0, 125, "y")),
    "PNA": _ranges((0, 125, "y")),
    "PMA": _ranges((20, 6600, "weeks")),
    "GA": _ranges((0, 46, "weeks")),
    "SCR": _ranges((0.05, 30, "mg/dL"), (8, 2700, "umol/L")),
    "BILI": _ranges((0, 100, "mg/dL"), (0, 1710, "umol/L")),
    "ALB": _ranges((6, 70, "g/L")),
    "HCT": _ranges((5, 80, "%")),
    **dict.fromkeys(("CRCL", "EGFR"), _ranges((0, 1000, "mL/min"), (0, 1000, "mL/min/1.73m2"))),
}
