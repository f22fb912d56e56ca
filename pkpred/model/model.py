"""The model file: its tables, read and checked."""

import copy
import dataclasses
import keyword
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pkpred import arguments, limits
from pkpred.errors import ModelError, plain_text, suggest
from pkpred.model.covariate import Covariate
from pkpred.model.definition import ModelDefinition
from pkpred.model.drift import Drift
from pkpred.model.effects import Effects, Support
from pkpred.model.equations import check_model, own_equations, possible_roles
from pkpred.model.expressions import Expression
from pkpred.model.method import choose_method
from pkpred.model.parts import CONVENTIONS, Output, Solver, Structure
from pkpred.model.residual import ErrorModel, expression
from pkpred.model.usual import Setting, read_conditions, read_search
from pkpred.model.variables import Variable, steps_to, undotted_name, with_needs
from pkpred.quantities import Units
from pkpred.text import read_text
from pkpred.units import is_like

FORMAT = 1
_TEXTS = ("name", "description", "citation", "population", "checked", "estimates")
_ESTIMATES = ("final", "initial", "invented")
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
_table = partial(arguments.table, error=ModelError)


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
        """A model from a dict shaped like the model file."""
        return cls._read(spec)._completed((), True)

    @classmethod
    def _read(cls, spec: Mapping[str, Any]) -> "Model":
        """Return a model whose tables have each been checked, but not yet against each other."""
        keys = ("format", *_TEXTS, "concentration", "covariate_carry", "conventions", "doses_into", *_TABLES)
        spec = _plain(_table(spec, "model", keys), 0)
        if spec.get("format", FORMAT) != FORMAT:
            raise ModelError(f"the model has format {spec['format']!r}; this pkpred reads format {FORMAT}")
        tables = {name: _table(spec.get(name, {}), f"[{name}]", keys) for name, keys in _TABLES.items()}
        texts = {key: _text(spec[key], key) for key in _TEXTS if key in spec}
        arguments.choice(texts.get("estimates", "final"), "estimates", _ESTIMATES, error=ModelError)
        units = _units(tables["units"])
        carry = spec.get("covariate_carry", "forward")
        program = spec.get("conventions", "pkpred")
        drift = Drift.from_dict(tables["drift"], units.time)
        return cls(
            name=texts.pop("name", "model"),
            about=texts,
            units=units,
            structure=_structure(tables),
            covariates={
                name: _covariate(
                    f"[covariates] {name}",
                    x,
                    ("default", "advances", "lasting", "constant", "lasts", "describes_dose", "sessions"),
                )
                for name, x in tables["covariates"].items()
            },
            derived={name: _covariate(f"[derived] {name}", x) for name, x in tables["derived"].items()},
            covariate_carry=arguments.choice(
                carry, "covariate_carry", ("forward", "backward", "linear"), error=ModelError
            ),
            conventions=CONVENTIONS[
                arguments.choice(program, "conventions", tuple(CONVENTIONS), error=ModelError)
            ],
            random=Effects.from_dict(tables["random"], "[random]"),
            occasion=drift.after(Effects.from_dict(tables["occasion"], "[occasion]")),
            drift=drift,
            occasion_every=_occasion_every(tables["occasion"]),
            support=Support.from_dict(tables["support"]),
            parameters=_expressions(tables, "parameters"),
            doses_into=tuple(_text(x, "doses_into") for x in arguments.listed(spec.get("doses_into", []))),
            states=_expressions(tables, "states"),
            equations=_expressions(tables, "equations"),
            outputs=_outputs(spec, tables, units),
            variables={
                str(name): Variable.from_entry(entry, f"[variables] {name}")
                for name, entry in tables["variables"].items()
            },
            solver=_solver(tables["solver"], carry),
            targets={name: _without_search(target) for name, target in tables["targets"].items()},
            possible=read_conditions(tables["possible"], tables["covariates"]),
            searches=_searches(tables),
            _spec=spec,
        )

    def _completed(self, asked: tuple[str, ...], must_be_finite: bool) -> "Model":
        """Return the model, checked, with these further outputs, and with the variables that any output reads."""
        taken = {*self.value_names, *self._columns_of_variables, *possible_roles(self), "pi"}
        outputs = (*self.measured, *(self._asked_output(name, taken, must_be_finite) for name in asked))
        steps = steps_to((output.value for output in outputs), self.variables, taken)
        named = [name for name in map(undotted_name, asked) if name in self.variables]
        model = self._read(with_needs(self._spec, self.variables, steps, named)) if steps or named else self
        model = dataclasses.replace(model, outputs=outputs, _spec=self._spec, compiled={})
        _check_names(model)
        _check_ages(model)
        check_model(model)
        return model

    def _asked_output(self, spelling: str, taken: set[str], must_be_finite: bool) -> Output:
        name = undotted_name(spelling)
        variable = self.variables.get(name)
        if variable:  # a number goes by its name, which draws may bind
            value = variable.value if name in taken or isinstance(variable.value, str) else name
            unit = variable.unit
        elif name in self.value_names:
            value = name
            unit = self.covariates[name].unit if name in self.covariates else ""
        else:
            known = [*(output.name for output in self.measured), *self.variables, *self.value_names]
            raise ModelError(
                f"the model has no {name!r} among its outputs and variables; {suggest(name, known)}"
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
        asked = tuple(dict.fromkeys([*(output.name for output in self.outputs if output.is_asked), *missing]))
        key = ("reporting", asked, must_be_finite)
        if key not in self.compiled:
            self.compiled[key] = _with_outputs(self._spec, asked, must_be_finite)
        return self.compiled[key]

    def output_named(self, name: str | None) -> Output:
        """Return an output, or anything else that `reporting` can make one of."""
        model = self.reporting([name])
        return model.outputs[model.output_index(name)]

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> "Model":
        """A model from a TOML file; its name is the file's unless it gives one."""
        try:
            return cls.from_dict({"name": Path(path).stem, **tomllib.loads(read_text(path))})
        except (OSError, ValueError, RecursionError, ModelError) as error:
            raise ModelError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    def to_dict(self) -> dict[str, Any]:
        """The dict that `from_dict` takes, of plain Python values."""
        return {"format": FORMAT, **copy.deepcopy(self._spec)}

    def __reduce__(self) -> tuple[Any, ...]:
        asked = [output for output in self.outputs if output.is_asked]
        if not asked:
            return Model.from_dict, (self._spec,)
        return _with_outputs, (self._spec, tuple(output.name for output in asked), asked[0].must_be_finite)

    def __repr__(self) -> str:
        structure = [self.structure.describe()] if self.structure else []
        if self.states:
            structure.append(f"states {', '.join(self.states)}")
        covariates = [f"{name} ({c.unit})" if c.unit else name for name, c in self.covariates.items()]
        equations = own_equations(self, interpolated=self.covariate_carry == "linear")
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
            "variables": ", ".join(name for name, x in self.variables.items() if not x.refused),
            **self.about,
        }
        shown = [f"  {key}: {text}".replace("\n", " ") for key, text in lines.items() if text]
        return "\n".join(map(plain_text, [f"Model {self.name}", *shown]))


def _with_outputs(spec: Mapping[str, Any], asked: tuple[str, ...], must_be_finite: bool) -> Model:
    return Model._read(spec)._completed(asked, must_be_finite)


def _plain(value: Any, depth: int) -> Any:
    """A copy in Python's own types. None counts as left out."""
    limits.check(depth, 10, "depth of the model's tables")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _text(value: Any, place: str) -> str:
    if not isinstance(value, str):
        raise ModelError(f"{place} is {value!r}; it must be text")
    return value


def _units(spec: Mapping[str, Any]) -> Units:
    names = {key: _text(unit, f"[units] {key}") for key, unit in spec.items() if key != "molar_mass"}
    mass = spec.get("molar_mass")
    if mass is not None:
        mass = arguments.between(mass, "[units] molar_mass, in g/mol,", 1, 1e8, error=ModelError)
    return Units(**names, molar_mass=mass)


def _expressions(tables: Mapping[str, Any], table: str) -> dict[str, Expression]:
    return {name: expression(value, f"[{table}] {name}") for name, value in tables[table].items()}


def _structure(tables: Mapping[str, Any]) -> Structure | None:
    spec = tables["structure"]
    if not spec and tables["states"]:
        return None
    compartments, absorption = spec.get("compartments"), spec.get("absorption", False)
    if compartments not in (1, 2, 3):
        found = "missing" if compartments is None else repr(compartments)
        raise ModelError(f"[structure] compartments is {found}; it must be 1, 2 or 3, or else give [states]")
    return Structure(
        int(compartments), arguments.flag(absorption, "[structure] absorption", error=ModelError)
    )


def _covariate(place: str, given: Any, further: tuple[str, ...] = ()) -> Covariate:
    spec = _table(given, place, ("unit", "description", "studied", "possible", "values", *further))
    fields: dict[str, Any] = {
        key: _text(spec[key], f"{place} {key}") for key in ("unit", "description") if key in spec
    }
    if "default" in spec:
        fields["default"] = arguments.number(spec["default"], f"{place} default", error=ModelError)
    if "lasts" in spec:
        fields["lasts"] = arguments.between(spec["lasts"], f"{place} lasts", 1e-6, error=ModelError)
    for key in (spec.keys() & further) - fields.keys():
        fields[key] = arguments.flag(spec[key], f"{place} {key}", error=ModelError)
    for key in spec.keys() - fields.keys():
        fields[key] = tuple(arguments.floats(spec[key], f"{place} {key}", error=ModelError).ravel().tolist())
        if key != "values" and (len(fields[key]) != 2 or fields[key][0] > fields[key][1]):
            raise ModelError(f"{place} {key} is {spec[key]}; it must be [lowest, highest]")
    covariate = Covariate(**fields)
    if covariate.lasts and (covariate.advances or covariate.constant or covariate.refusal("", np.zeros(1))):
        raise ModelError(
            f"{place} lasts for a time and is then 0, which the rest of its entry does not allow"
        )
    return covariate


def _check_ages(model: Model) -> None:
    for name, covariate in model.covariates.items():
        if covariate.advances and not (is_like(covariate.unit, "h") and is_like(model.units.time, "h")):
            raise ModelError(
                f"[covariates] {name} advances with the clock, so its unit ({covariate.unit!r}) and that of the "
                f"model's time ({model.units.time!r}) must be units of time, such as h, d, weeks or y"
            )
        if covariate.lasting and not is_like(model.units.time, "h"):
            raise ModelError(f"[covariates] {name} is lasting, which needs a known unit of time in [units]")


def _without_search(target: Any) -> Any:
    return {key: x for key, x in target.items() if key != "search"} if isinstance(target, Mapping) else target


def _searches(tables: Mapping[str, Any]) -> dict[str | None, dict[str, Setting]]:
    searches: dict[str | None, dict[str, Setting]] = {
        None: read_search(tables["search"], "[search]", tables["covariates"])
    }
    for name, target in tables["targets"].items():
        own = target.get("search", {}) if isinstance(target, Mapping) else {}
        searches[name] = searches[None] | read_search(own, f"[targets.{name}.search]", tables["covariates"])
    return searches


def _occasion_every(spec: Mapping[str, Any]) -> str | float | None:
    if spec and "every" not in spec:
        raise ModelError('[occasion] needs every: "dose", a length of time, or the name of a column')
    every = spec.get("every")
    return (
        every
        if every is None or isinstance(every, str)
        else arguments.between(every, "[occasion] every", 1e-6, error=ModelError)
    )


def _outputs(spec: Mapping[str, Any], tables: Mapping[str, Any], units: Units) -> tuple[Output, ...]:
    if not tables["outputs"]:
        if "concentration" not in spec and not tables["structure"]:
            raise ModelError('a model of [states] needs concentration = "...", or [outputs]')
        value = expression(spec.get("concentration", "C"), "concentration")
        return (
            Output(
                "concentration", value, units.concentration, ErrorModel.from_dict(tables["error"], "[error]")
            ),
        )
    if "concentration" in spec or tables["error"]:
        raise ModelError(
            "with [outputs], each output has its own value and error; remove concentration and [error]"
        )
    outputs = []
    for name, given in tables["outputs"].items():
        place = f"[outputs.{name}]"
        entry = _table(given, place, ("value", "unit", "error", "when"))
        error = ErrorModel.from_dict(entry.get("error", {}), f"{place} error")
        if error.correlation is not None and len(tables["outputs"]) > 1:
            raise ModelError(f"{place} error: with several outputs use correlation_time, not correlation")
        unit = _text(entry.get("unit", units.concentration), f"{place} unit")
        value = expression(entry.get("value"), f"{place} value")
        outputs.append(Output(name, value, unit, error, _when(entry.get("when", {}), f"{place} when")))
    if len(columns := {column for output in outputs for column in output.when} - {"CMT"}) > 1:
        raise ModelError(
            f"[outputs] when may name CMT and one other column, not {' and '.join(sorted(columns))}"
        )
    return tuple(outputs)


def _when(given: Any, place: str) -> dict[str, tuple[float, ...]]:
    return {
        _text(column, place).upper(): tuple(
            arguments.floats(codes, f"{place} {column}", error=ModelError).ravel().tolist()
        )
        for column, codes in _table(given, place).items()
    }


def _solver(spec: Mapping[str, Any], carry: str) -> Solver:
    # Interpolated covariates take a linear model out of closed form; it should stay as good as exact.
    rtol = spec.get("rtol", 1e-9 if carry == "linear" else 1e-6)
    return Solver(
        arguments.choice(spec.get("method", "auto"), "[solver] method", ("auto", "ode"), error=ModelError),
        arguments.between(rtol, "[solver] rtol", 1e-12, 1e-2, error=ModelError),
        arguments.between(spec.get("atol", 0), "[solver] atol", 0, error=ModelError),
    )


def _check_names(model: Model) -> None:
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
            if not (isinstance(name, str) and name.isidentifier() and name.isascii()) or keyword.iskeyword(
                name
            ):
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
