"""What a model states, as plain fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pkpred.errors import ModelError, hint, suggest
from pkpred.model.covariate import Covariate
from pkpred.model.drift import Drift
from pkpred.model.effects import Effects, Support
from pkpred.model.expressions import Expression
from pkpred.model.graph import Node
from pkpred.model.parts import Conventions, Output, Solver, Structure
from pkpred.model.usual import Setting
from pkpred.model.variables import Variable, undotted_name
from pkpred.quantities import Units
from pkpred.units import factor


@dataclass(frozen=True, eq=False, repr=False)
class ModelDefinition:
    """The tables of a model, from which its equations are built. `Model` reads, checks and documents them."""

    name: str
    about: Mapping[str, str]
    units: Units
    structure: Structure | None
    covariates: Mapping[str, Covariate]
    derived: Mapping[str, Covariate]
    covariate_carry: str
    conventions: Conventions
    random: Effects
    occasion: Effects
    occasion_every: str | float | None
    drift: Drift
    support: Support
    parameters: Mapping[str, Expression]
    doses_into: tuple[str, ...]
    states: Mapping[str, Expression]
    equations: Mapping[str, Expression]
    outputs: tuple[Output, ...]
    variables: Mapping[str, Variable]
    solver: Solver
    targets: Mapping[str, Any]
    possible: Mapping[str, Node]
    searches: Mapping[str | None, Mapping[str, Setting]]

    @property
    def state_names(self) -> tuple[str, ...]:
        """Every state, in the order that CMT numbers them."""
        return (*(self.structure.states if self.structure else ()), *self.states)

    @property
    def default_state(self) -> int:
        """The position of the state that takes a dose which names none."""
        return self.state_names.index(self.doses_into[0]) if self.doses_into else 0

    @cached_property
    def advancing(self) -> dict[str, float]:
        """The covariates that advance with the clock, and what each gains in one unit of time."""
        return {
            name: factor(self.units.time, covariate.unit)
            for name, covariate in self.covariates.items()
            if covariate.advances
        }

    def carry_of(self, covariate: str) -> str:
        """Return the rule that fills a covariate's empty cells.

        An age goes on from where it was last entered, and nothing lies between listed ``values``.
        """
        if covariate in self.advancing:
            return "forward"
        is_listed = covariate in self.covariates and self.covariates[covariate].values
        if self.covariate_carry == "linear" and is_listed:
            return "forward"
        if self.covariate_carry == "backward" and self.conventions.fills_forward:
            return "forward"
        return self.covariate_carry

    @property
    def sized_on_entry(self) -> bool:
        """Whether a lagged dose has the F and duration of the time at which it enters."""
        return self.covariate_carry == "backward" and self.conventions.sizes_on_entry

    @cached_property
    def selector(self) -> str:
        """The column other than CMT whose codes select the outputs, or ""."""
        return next((column for output in self.outputs for column in output.when if column != "CMT"), "")

    @cached_property
    def measured(self) -> tuple[Output, ...]:
        """The model's own outputs, which come before any that were asked for."""
        return tuple(output for output in self.outputs if not output.is_asked)

    @property
    def value_names(self) -> list[str]:
        """The names, other than variables, that an expression can read."""
        effects = (*self.support.names, *self.random.names, *self.occasion.names)
        names = [*self.state_names, *self.parameters, *self.covariates, *effects]
        return [*names, *(["C"] if self.structure else []), "t", "dose", "tad", "daily_dose"]

    @cached_property
    def _columns_of_variables(self) -> list[str]:
        return [name for variable in self.variables.values() for name in variable.needs.get("covariates", ())]

    @property
    def columns(self) -> list[str]:
        """The names that the model or any of its variables reads from records, beside doses and levels."""
        return list(dict.fromkeys([*self.needed_columns, *self._columns_of_variables]))

    @property
    def needed_columns(self) -> list[str]:
        """The names that the model reads from records even if no variable is asked for."""
        names = list(self.covariates)
        if isinstance(self.occasion_every, str) and self.occasion_every != "dose":
            names.append(self.occasion_every)
        if self.selector:
            names += dict.fromkeys([self.selector, "DVID"])
        return names

    def position_of_output(self, name: str) -> int | None:
        """Return the position of the output that has this name, or that alone has this name's value; or None."""
        if not isinstance(name, str):
            raise ModelError(
                f"output is {name!r}; it must be one name. A simulation takes more with " + hint("include")
            )
        names = [output.name for output in self.outputs]
        if name in names:
            return names.index(name)
        name = undotted_name(name)
        value = self.variables[name].value if name in self.variables else name
        same = [position for position, output in enumerate(self.measured) if output.value == value]
        return same[0] if len(same) == 1 else None

    def output_index(self, name: str | None) -> int:
        """Return the position of an output. None will do for the only one, or for a first that is that of CMT 0."""
        names = [output.name for output in self.measured]
        if name is None and len(names) > 1 and 0 not in self.outputs[0].when.get("CMT", ()):
            raise ModelError(
                "the model has several outputs; choose " + hint("output") + f" from {', '.join(names)}"
            )
        position = 0 if name is None else self.position_of_output(name)
        if position is None:
            raise ModelError(
                f"the model has no output {name!r} that levels measure; {suggest(str(name), names)}"
            )
        return position
