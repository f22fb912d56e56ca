"""The small tables of a model."""

from dataclasses import dataclass

from pkpred.model.expressions import Expression
from pkpred.model.residual import Bound, ErrorModel

# The parameters of the built-in structures, in the kernels' order, with their bounds.
KINETICS = {
    "CL": Bound.NOT_NEGATIVE,
    "V": Bound.POSITIVE,
    "Q": Bound.NOT_NEGATIVE,
    "VP": Bound.POSITIVE,
    "Q2": Bound.NOT_NEGATIVE,
    "VP2": Bound.POSITIVE,
    "KA": Bound.NOT_NEGATIVE,
}
SATURATION = {"VMAX": Bound.NOT_NEGATIVE, "KM": Bound.POSITIVE}
DOSING = {
    "F": Bound.NOT_NEGATIVE,
    "LAG": Bound.NOT_NEGATIVE,
    "DUR": Bound.NOT_NEGATIVE,
    "RATE": Bound.POSITIVE,
}


@dataclass(frozen=True)
class Units:
    time: str = "h"
    amount: str = "mg"
    concentration: str = "mg/L"

    def describe(self, of_output: str) -> str:
        units = {"time": self.time, "amount": self.amount, "concentration": of_output}
        return ", ".join(f"{kind} {unit or 'as in the source'}" for kind, unit in units.items())


@dataclass(frozen=True)
class Output:
    """Something that can be measured."""

    name: str
    value: Expression
    unit: str
    error: ErrorModel

    def describe(self) -> str:
        value = f"{self.value} in {self.unit}" if self.unit else self.value
        return f"{value}; error: {self.error.describe()}"


@dataclass(frozen=True)
class Solver:
    """``method`` "auto" solves exactly where it can; "ode" always integrates."""

    method: str
    rtol: float
    atol: float


@dataclass(frozen=True)
class Structure:
    """A central compartment, up to two peripheral ones, and perhaps a depot."""

    compartments: int
    absorption: bool

    @property
    def states(self) -> tuple[str, ...]:
        names = ("central", "peripheral", "peripheral2")[: self.compartments]
        return ("depot", *names) if self.absorption else names

    @property
    def parameters(self) -> tuple[str, ...]:
        names = tuple(KINETICS)[: 2 * self.compartments]
        return (*names, "KA") if self.absorption else names

    def equations(self, *, clearance: bool, saturable: bool) -> dict[str, str]:
        """Each state's rate of change, for when it has to be integrated."""
        central = "KA * depot" if self.absorption else ""
        if clearance:
            central += " - CL * C"
        if saturable:
            central += " - VMAX * (central / (KM * V + abs(central)))"
        equations = {"depot": "-KA * depot"} if self.absorption else {}
        peripherals = {
            "peripheral": "Q * C - Q / VP * peripheral",
            "peripheral2": "Q2 * C - Q2 / VP2 * peripheral2",
        }
        peripherals = dict(list(peripherals.items())[: self.compartments - 1])
        central += "".join(f" - ({flow})" for flow in peripherals.values())
        return {**equations, "central": central, **peripherals}

    def describe(self) -> str:
        text = "1 compartment" if self.compartments == 1 else f"{self.compartments} compartments"
        return f"{text} with a depot" if self.absorption else text
