"""The small parts of a model: its outputs, conventions, solver settings and built-in structure."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
class Output:
    """Something that can be forecast.

    Attributes
    ----------
    when : the codes, by column, of the levels that measure it.
    is_asked : whether it is an output only because it was asked for, so that no level measures it.
    must_be_finite : whether any other value is an error.
    """

    name: str
    value: Expression
    unit: str
    error: ErrorModel
    when: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    is_asked: bool = False
    must_be_finite: bool = True

    def selection(self) -> str:
        """Return in words which levels measure this output, such as "CMT 1 or 2"."""
        texts = {column: " or ".join(f"{code:g}" for code in codes) for column, codes in self.when.items()}
        return " and ".join(f"{column} {text}" for column, text in texts.items())

    def describe(self) -> str:
        """Return the output's value, levels and error model in words."""
        value = f"{self.value} in {self.unit}" if self.unit else self.value
        if self.when:
            value = f"{value}, at {self.selection()}"
        return f"{value}; error: {self.error.describe()}"


@dataclass(frozen=True)
class Conventions:
    """What a program makes of the rows, where programs differ.

    Attributes
    ----------
    starts_at_first_row : whether the states take their initial values there, even if that is after time 0.
    resets_to_first_row : whether the initial values after a reset have the covariates of the subject's first row.
    fills_forward : whether an empty cell, and a repeat of a dose, has the last value entered under backward carry too.
    sizes_on_entry : whether, under backward carry, a lagged dose takes its F and duration as it enters.
    sizes_lagged_repeats_by_row : whether those take their F and duration from the row that they repeat.
    fixes_modelled_rates : whether an infusion keeps the modelled rate that it began with.
    columns_replace_constants : whether the program would take a column in place of a constant of that name.
    """

    program: str
    starts_at_first_row: bool = False
    resets_to_first_row: bool = False
    fills_forward: bool = False
    sizes_on_entry: bool = False
    sizes_lagged_repeats_by_row: bool = False
    fixes_modelled_rates: bool = False
    columns_replace_constants: bool = False

    @property
    def imported(self) -> bool:
        """Whether the model was written for another program."""
        return self.program != "pkpred"


CONVENTIONS = {
    conventions.program: conventions
    for conventions in (
        Conventions("pkpred", sizes_on_entry=True),
        Conventions("nonmem", starts_at_first_row=True, sizes_on_entry=True),
        Conventions(
            "mrgsolve",
            starts_at_first_row=True,
            sizes_lagged_repeats_by_row=True,
            fixes_modelled_rates=True,
            columns_replace_constants=True,
        ),
        Conventions("rxode2", resets_to_first_row=True, fills_forward=True, columns_replace_constants=True),
    )
}
CONVENTIONS["rxode2-nocb"] = replace(CONVENTIONS["rxode2"], fills_forward=False)


@dataclass(frozen=True)
class Solver:
    """The [solver] table. ``method`` "auto" solves exactly where it can, and "ode" always integrates."""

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
        """Return each state's rate of change as an expression, for when it has to be integrated."""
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
