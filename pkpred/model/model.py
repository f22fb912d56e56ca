"""`Model`, which is read from the tables of a model file and checked as a whole."""

import copy
import dataclasses
import keyword
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from pkpred import arguments, limits
from pkpred.errors import ModelError, plain_text, suggest
from pkpred.model.definition import ModelDefinition
from pkpred.model.drift import Drift
from pkpred.model.effects import Effects, Support
from pkpred.model.equations import check_model, possible_roles, unbound_equations
from pkpred.model.method import choose_method
from pkpred.model.parts import CONVENTIONS, Output
from pkpred.model.residual import ErrorModel
from pkpred.model.tables import (
    model_table,
    plain_copy,
    read_covariate_entry,
    read_expressions,
    read_occasion_every,
    read_outputs,
    read_searches,
    read_solver,
    read_string,
    read_structure,
    read_units,
    without_search,
)
from pkpred.model.usual import read_conditions
from pkpred.model.variables import Variable, steps_to, undotted_name, with_needs
from pkpred.text import read_text
from pkpred.units import is_like

FORMAT = 1
_TEXTS = ("name", "description", "citation", "population", "checked", "estimates")
_ESTIMATES = ("final", "initial", "invented")
# The keys that an entry of [covariates] may have, beside those of an entry of [derived].
_NOT_FOR_DERIVED = ("default", "advances", "lasting", "constant", "lasts", "describes_dose", "sessions")
_TABLES = {
    "units": ("time", "amount", "concentration", "molar_mass"),
    "structure": ("compartments", "absorption"),
    "random": ("names", "omega"),
    "occasion": ("names", "omega", "every"),
    "drift": ("names", "size", "reverts_in"),
    "support": ("names", "points", "weights"),
    "solver": ("method", "rtol", "atol"),
    **dict.fromkeys(
        ("covariates", "derived", "parameters", "states", "equations", "outputs", "error", "targets")
    ),
    **dict.fromkeys(("possible", "search", "variables")),
}


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelDefinition):
    """A PK model. Make one with `load_model` or `Model.from_dict`; docs/reference/models.md gives the tables.

    Attributes
    ----------
    about : the description, citation, population and statement of checks, as far as they are given; and under
        "estimates", "initial" for a model whose constants are only where an estimation would start, or "invented"
        for an example.
    structure : the built-in compartments, or None if all equations are the user's.
    conventions : the rules for rows of the program that the model was written for.
    derived : the ranges of parameters that follow from covariates alone, such as a creatinine clearance.
    doses_into : the only states that can take a dose, the default first; empty if all can.
    states, equations : the user's states with their initial values, and their rates of change.
    variables : further values, each of which is worked out only when it is asked for.
    occasion : the effects of occasions, and after them one day's steps of the ``drift``.
    occasion_every : "dose", a length of time, a column's name, or None without occasion effects.
    targets : usual targets by name, as written.
    possible : conditions on the covariates that every patient meets, by what they say.
    searches : the usual grid of doses for each of the targets, and under None for any other.
    """

    _spec: Mapping[str, Any]
    compiled: dict[Any, Any] = field(default_factory=dict)  # the engine's cache

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> "Model":
        """Return the model that a dict shaped like the model file describes."""
        return cls._read(spec)._completed((), True)

    @classmethod
    def _read(cls, spec: Mapping[str, Any]) -> "Model":
        """Return a model whose tables have each been checked, but not yet against each other."""
        keys = ("format", *_TEXTS, "concentration", "covariate_carry", "conventions", "doses_into", *_TABLES)
        spec = plain_copy(model_table(spec, "model", keys), 0)
        if spec.get("format", FORMAT) != FORMAT:
            raise ModelError(f"the model has format {spec['format']!r}; this pkpred reads format {FORMAT}")
        tables = {name: model_table(spec.get(name, {}), f"[{name}]", keys) for name, keys in _TABLES.items()}
        texts = {key: read_string(spec[key], key) for key in _TEXTS if key in spec}
        arguments.choice(texts.get("estimates", "final"), "estimates", _ESTIMATES, error=ModelError)
        units = read_units(tables["units"])
        carry = spec.get("covariate_carry", "forward")
        program = spec.get("conventions", "pkpred")
        drift = Drift.from_dict(tables["drift"], units.time)
        return cls(
            name=texts.pop("name", "model"),
            about=texts,
            units=units,
            structure=read_structure(tables),
            covariates={
                name: read_covariate_entry(f"[covariates] {name}", entry, _NOT_FOR_DERIVED)
                for name, entry in tables["covariates"].items()
            },
            derived={
                name: read_covariate_entry(f"[derived] {name}", entry)
                for name, entry in tables["derived"].items()
            },
            covariate_carry=arguments.choice(
                carry, "covariate_carry", ("forward", "backward", "linear"), error=ModelError
            ),
            conventions=CONVENTIONS[
                arguments.choice(program, "conventions", tuple(CONVENTIONS), error=ModelError)
            ],
            random=Effects.from_dict(tables["random"], "[random]"),
            occasion=drift.after(Effects.from_dict(tables["occasion"], "[occasion]")),
            drift=drift,
            occasion_every=read_occasion_every(tables["occasion"]),
            support=Support.from_dict(tables["support"]),
            parameters=read_expressions(tables, "parameters"),
            doses_into=tuple(
                read_string(state, "doses_into") for state in arguments.listed(spec.get("doses_into", []))
            ),
            states=read_expressions(tables, "states"),
            equations=read_expressions(tables, "equations"),
            outputs=read_outputs(spec, tables, units),
            variables={
                str(name): Variable.from_entry(entry, f"[variables] {name}")
                for name, entry in tables["variables"].items()
            },
            solver=read_solver(tables["solver"], carry),
            targets={name: without_search(target) for name, target in tables["targets"].items()},
            possible=read_conditions(tables["possible"], tables["covariates"]),
            searches=read_searches(tables),
            _spec=spec,
        )

    def _completed(self, further: tuple[str, ...], must_be_finite: bool) -> "Model":
        """Return the model, checked, with these further outputs, and with the variables that any output reads."""
        taken = {*self.value_names, *self._columns_of_variables, *possible_roles(self), "pi"}
        outputs = (*self.measured, *(self._asked_output(name, taken, must_be_finite) for name in further))
        steps = steps_to((output.value for output in outputs), self.variables, taken)
        named = [name for name in map(undotted_name, further) if name in self.variables]
        model = self._read(with_needs(self._spec, self.variables, steps, named)) if steps or named else self
        model = dataclasses.replace(model, outputs=outputs, _spec=self._spec, compiled={})
        _check_names(model)
        _check_ages(model)
        check_model(model)
        return model

    def _asked_output(self, spelling: str, taken: set[str], must_be_finite: bool) -> Output:
        """Return an output for a variable or another value of the model, under the name as the user spelt it."""
        name = undotted_name(spelling)
        variable = self.variables.get(name)
        if variable:  # a number goes by its name, which draws may bind
            value = variable.value if name in taken or isinstance(variable.value, str) else name
            unit = variable.unit
        elif name in self.value_names:
            value = name
            unit = self.covariates[name].unit if name in self.covariates else ""
        else:
            choices = [*(output.name for output in self.measured), *self.variables, *self.value_names]
            raise ModelError(
                f"the model has no {name!r} among its outputs and variables; {suggest(name, choices)}"
            )
        if self.structure and value in self.structure.states:
            unit = self.units.amount
        error = ErrorModel.from_dict({}, name)
        return Output(spelling, value, unit, error, is_asked=True, must_be_finite=must_be_finite)

    def reporting(self, names: Iterable[str | None], *, must_be_finite: bool = True) -> "Model":
        """Return the model with each of these as an output: a variable, parameter, state, covariate or effect.

        It has the same inputs, so the draws of this model serve for it. Its own outputs keep their positions.
        """
        missing = [name for name in names if name is not None and self.position_of_output(name) is None]
        if not missing:
            return self
        further = tuple(
            dict.fromkeys([*(output.name for output in self.outputs if output.is_asked), *missing])
        )
        key = ("reporting", further, must_be_finite)
        if key not in self.compiled:
            self.compiled[key] = _with_outputs(self._spec, further, must_be_finite)
        return self.compiled[key]

    def output_named(self, name: str | None) -> Output:
        """Return an output, or anything else that `reporting` can make one of."""
        model = self.reporting([name])
        return model.outputs[model.output_index(name)]

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> "Model":
        """Read a model from a TOML file. Its name is the file's unless it gives one."""
        try:
            return cls.from_dict({"name": Path(path).stem, **tomllib.loads(read_text(path))})
        except (OSError, ValueError, RecursionError, ModelError) as error:
            raise ModelError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def to_dict(self) -> dict[str, Any]:
        """Return the dict that `from_dict` takes, of plain Python values."""
        return {"format": FORMAT, **copy.deepcopy(self._spec)}

    def __reduce__(self) -> tuple[Any, ...]:
        further = [output for output in self.outputs if output.is_asked]
        if not further:
            return Model.from_dict, (self._spec,)
        return _with_outputs, (
            self._spec,
            tuple(output.name for output in further),
            further[0].must_be_finite,
        )

    def __repr__(self) -> str:
        structure = [self.structure.describe()] if self.structure else []
        if self.states:
            structure.append(f"states {', '.join(self.states)}")
        covariates = [
            f"{name} ({covariate.unit})" if covariate.unit else name
            for name, covariate in self.covariates.items()
        ]
        equations = unbound_equations(self, interpolated=self.covariate_carry == "linear")
        lines = {
            "structure": "; ".join(structure),
            "method": choose_method(self, equations).describe(),
            "units": f"{self.units.time or 'times as in the source'}, "
            f"{self.units.amount or 'amounts and levels as in the source'}",
            "doses": f"only into {', '.join(self.doses_into)}" if self.doses_into else "",
            "covariates": f"{', '.join(covariates)}; carried {self.covariate_carry}" if covariates else "",
            "random": ", ".join((*self.support.names, *self.random.names, *self.occasion.names)),
            "drift": self.drift.describe() if self.drift.names else "",
            **{output.name: output.describe() for output in self.outputs},
            "variables": ", ".join(name for name, variable in self.variables.items() if not variable.refused),
            **self.about,
        }
        shown = [f"  {key}: {text}".replace("\n", " ") for key, text in lines.items() if text]
        return "\n".join(map(plain_text, [f"Model {self.name}", *shown]))


def _with_outputs(spec: Mapping[str, Any], further: tuple[str, ...], must_be_finite: bool) -> Model:
    """Return the model of these tables, with further outputs."""
    return Model._read(spec)._completed(further, must_be_finite)


def _check_ages(model: Model) -> None:
    """Refuse a covariate that advances or is lasting, unless the units of time that this needs are known."""
    for name, covariate in model.covariates.items():
        if covariate.advances and not (is_like(covariate.unit, "h") and is_like(model.units.time, "h")):
            raise ModelError(
                f"[covariates] {name} advances with the clock, so its unit ({covariate.unit!r}) and that of the "
                f"model's time ({model.units.time!r}) must be units of time, such as h, d, weeks or y"
            )
        if covariate.lasting and not is_like(model.units.time, "h"):
            raise ModelError(f"[covariates] {name} is lasting, which needs a known unit of time in [units]")


def _check_names(model: Model) -> None:
    """Refuse a name that is not valid or is defined twice, and states that do not match their equations."""
    limits.check(len(model.state_names), limits.STATES, "states")
    taken = {"t": "the time", "pi": "a constant"}
    if model.structure:
        taken |= {"C": "the central concentration"} | dict.fromkeys(model.structure.states, "a compartment")
    groups = {
        "[covariates]": model.covariates,
        "[random]": model.random.names,
        "[occasion] or [drift]" if model.drift.names else "[occasion]": model.occasion.names,
        "[support]": model.support.names,
        "[states]": model.states,
        "[parameters]": model.parameters,
    }
    for place, names in groups.items():
        for name in names:
            is_identifier = isinstance(name, str) and name.isidentifier() and name.isascii()
            if not is_identifier or keyword.iskeyword(name):
                raise ModelError(
                    f"{place}: {name!r} cannot be a name; use letters, digits and _, and no keyword"
                )
            if name in taken:
                raise ModelError(f"{place}: {name} is already {taken[name]}")
            taken[name] = f"in {place}"
    for name in model.doses_into:
        if name not in model.state_names:
            raise ModelError(f"doses_into: {name} is not a state; {suggest(name, model.state_names)}")
    for name in model.states:
        if name not in model.equations:
            raise ModelError(f"[equations] has no rate of change for the state {name}")
    for name in model.equations:
        if name not in model.states:
            raise ModelError(f"[equations]: {name} is not in [states]; {suggest(name, model.states)}")
