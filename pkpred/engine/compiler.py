"""Compiles a model, for one choice of bound names, to a program for the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pkpred._kernels import kernels
from pkpred.engine.program import build_program
from pkpred.engine.solvers import is_proportional
from pkpred.engine.tape import Formula, is_static
from pkpred.engine.transit import transit_states
from pkpred.errors import ModelError, suggest
from pkpred.model import Model
from pkpred.model.covariate import Covariate
from pkpred.model.equations import Equations, bindable_names, build_equations
from pkpred.model.formulas import QUANTITIES
from pkpred.model.graph import (
    RANDOM,
    Graph,
    Node,
    Source,
    leaves,
    ordered,
)
from pkpred.model.method import Method, choose_method
from pkpred.model.parts import DOSING, Structure
from pkpred.model.residual import Bound, ErrorModel


@dataclass(frozen=True, eq=False)
class CompiledOutput:
    """How one output is measured.

    Attributes
    ----------
    measurable : whether it has an error model.
    scale : the residual SD as a program of the latent value, if nothing else enters it.
    shape : gives ``shape_terms``, those of df and correlation_time that it has, from draws.
    proportional : whether it is a linear combination of the states.
    states : the positions of those that it reads.
    """

    measurable: bool
    logarithmic: bool
    scale: kernels.Program | None
    shape_terms: tuple[str, ...]
    shape: Formula
    proportional: bool
    states: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Compiled:
    """A model as the kernels run it.

    Attributes
    ----------
    inputs, occasion_effects : the names of the rows of draws that it reads, in order.
    context : gives the values that the program reads for each set of covariates.
    covariates : the names of those that it needs.
    checks : the name and bound of each check, by number.
    ranges, range_values : the covariates, and values that follow from them, that have ranges to keep to;
        and a formula for them.
    parameter_names, parameters : the named values that hold still between events, and a formula for them.
    dosing : which of F_central, LAG_depot and so on it has.
    interpolates : whether it reads draws, and covariates by linear carry; see `compile_held`.
    closed : whether it is a built-in structure that always runs in closed form.
    structure : the compartments of its closed form, if it has one, whether built in or written out.
    exact : whether it runs in closed form or by the matrix exponential, and so its states are not integrated.
    has_feeds : whether it is exact but for inputs that follow the time or the doses, which are right to rtol.
    linear : whether the states are linear in the doses and zero without them, so that doses superpose.
    reads_dose, reads_daily_dose : whether any expression reads ``dose``, and whether any reads ``daily_dose``.
    saturable : whether it eliminates by VMAX and KM.
    transit_states : the state whose doses go by transit, and then any that must not be dosed beside it.
    """

    program: kernels.Program
    inputs: tuple[str, ...]
    occasion_effects: tuple[str, ...]
    context: Formula
    covariates: tuple[str, ...]
    checks: tuple[tuple[str, Bound], ...]
    ranges: tuple[tuple[str, Covariate], ...]
    range_values: Formula
    parameter_names: tuple[str, ...]
    parameters: Formula
    dosing: frozenset[str]
    outputs: tuple[CompiledOutput, ...]
    interpolates: bool
    closed: bool
    structure: Structure | None
    exact: bool
    has_feeds: bool
    linear: bool
    reads_dose: bool
    reads_daily_dose: bool
    saturable: bool
    transit_states: tuple[int, ...]

    @property
    def to_rounding(self) -> bool:
        """Whether its values are right to rounding error, and not only to rtol."""
        return self.exact and not self.has_feeds


def compile_model(model: Model, inputs: tuple[str, ...], *, plug_in: bool = False) -> Compiled:
    """Return the program that reads ``inputs`` from draws. A model keeps those that it has compiled.

    A ``plug_in`` program reads no draws: its context values include the random parameters, so that the caller can
    pass their means.
    """
    key = (inputs, plug_in)
    if key not in model.compiled:
        bindable = bindable_names(model)
        for name in inputs:
            if name not in bindable:
                raise ModelError(
                    f"the model has no name {name!r} for a column to bind; {suggest(name, bindable)}"
                )
        model.compiled[key] = _compile(
            model, inputs, plug_in=plug_in, interpolated=model.covariate_carry == "linear"
        )
    return model.compiled[key]


def compile_held(model: Model, inputs: tuple[str, ...]) -> Compiled:
    """Return the program that serves a model with linear carry wherever no covariate has a slope."""
    key = (inputs, "held")
    if key not in model.compiled:
        model.compiled[key] = _compile(model, inputs, plug_in=False, interpolated=False)
    return model.compiled[key]


def lone_amount(value: Node) -> Node | None:
    """Return the state that a value reads, if it reads just one and otherwise only covariates and lasting effects."""
    moving = [leaf for leaf in leaves([value]) if leaf.sources & ~(Source.COVARIATE | Source.DRAW)]
    return moving[0] if len(moving) == 1 and moving[0].sources == Source.STATE else None


def compile_amounts(model: Model, inputs: tuple[str, ...]) -> Compiled:
    """Return the program in which each output is replaced by its `lone_amount`, if it has one."""
    key = (inputs, "amounts")
    if key not in model.compiled:
        model.compiled[key] = _compile(model, inputs, plug_in=False, interpolated=False, amounts=True)
    return model.compiled[key]


def _compile(
    model: Model, inputs: tuple[str, ...], *, plug_in: bool, interpolated: bool, amounts: bool = False
) -> Compiled:
    """Build a model's equations, choose how to solve them, and return the program with all that is known of it."""
    uninterpolated = build_equations(model, inputs, interpolated=False)
    if amounts:
        bare = tuple(
            replace(output, value=lone_amount(output.value) or output.value)
            for output in uninterpolated.outputs
        )
        uninterpolated = replace(uninterpolated, outputs=bare)
    equations = build_equations(model, inputs, interpolated=True) if interpolated else uninterpolated
    method = choose_method(model, equations)
    occasion_effects = tuple(name for name in model.occasion.names if name not in inputs)
    used = set(ordered(uninterpolated.roots))
    sources = {str(leaf.label): leaf.sources for leaf in leaves(uninterpolated.roots)}
    for name, source in sources.items():
        if source == Source.DRAW and name not in inputs:
            raise ModelError(
                f"there is no column for the random effect {name}; give one (0 holds a normal effect at its "
                "typical value), or bind the parameters that it acts on"
            )
    named = {id(node) for node in equations.named.values()}

    def from_context(node: Node) -> bool:
        averaged = (
            not node.dynamic and node.sources & RANDOM and (id(node) in named or node.operation == "exp")
        )
        return is_static(node, Source.COVARIATE) or bool(plug_in and averaged)

    drawn = ((), ()) if plug_in else (inputs, occasion_effects)
    program, context, checks = build_program(model, equations, method, *drawn, from_context)
    ranged = _values_with_ranges(model, uninterpolated, used)
    parameter_names = _reportable_parameters(model, uninterpolated, inputs, used)
    form = method.compartments
    return Compiled(
        program=program,
        inputs=inputs,
        occasion_effects=occasion_effects,
        context=Formula.of(context),
        covariates=tuple(name for name in model.covariates if sources.get(name) == Source.COVARIATE),
        checks=checks,
        ranges=tuple((name, covariate) for name, covariate, _ in ranged),
        range_values=Formula.of([node for _, _, node in ranged]),
        parameter_names=parameter_names,
        parameters=Formula.of([uninterpolated.named[name] for name in parameter_names]),
        dosing=frozenset(name for name in uninterpolated.roles if name.partition("_")[0] in DOSING),
        outputs=tuple(
            _compiled_output(model, output.error, nodes.terms, nodes.sd, nodes.value)
            for output, nodes in zip(model.outputs, uninterpolated.outputs, strict=True)
        ),
        interpolates=interpolated and not plug_in,
        closed=method.exact and not method.matrix,
        structure=Structure(form.count, form.depot is not None) if form else None,
        exact=method.exact,
        has_feeds=bool(method.feeds),
        linear=_is_linear(model, uninterpolated, method),
        reads_dose=sources.get("dose") == Source.LAST_DOSE,
        reads_daily_dose=sources.get("daily_dose") == Source.COVARIATE
        and "daily_dose" not in model.covariates,
        saturable="VMAX" in uninterpolated.roles,
        transit_states=transit_states(model, uninterpolated),
    )


def _values_with_ranges(
    model: Model, equations: Equations, used: set[Node]
) -> list[tuple[str, Covariate, Node]]:
    """Return the name, the ranges and the node of each value that follows from the ``used`` covariates alone."""
    candidates = [(name, covariate, equations.named[name]) for name, covariate in model.covariates.items()]
    candidates += [
        (argument.text, QUANTITIES[argument.quantity], argument.node) for argument in equations.arguments
    ]
    candidates += [(name, covariate, equations.named[name]) for name, covariate in model.derived.items()]
    return [
        (name, covariate, node)
        for name, covariate, node in candidates
        if not node.sources & ~Source.COVARIATE
        and all(leaf in used and leaf.label in model.covariates for leaf in leaves([node]))
    ]


def _reportable_parameters(
    model: Model, equations: Equations, inputs: tuple[str, ...], used: set[Node]
) -> tuple[str, ...]:
    """Return the unbound parameters that hold still between events and follow from ``used`` values."""
    names = [name for name in model.parameters if name not in inputs and not equations.named[name].dynamic]
    unknown: set[Node] = set()  # what rests on a value that the program does not read
    for node in ordered(equations.named[name] for name in names):
        if (node.operation == "leaf" and node not in used) or not unknown.isdisjoint(node.operands):
            unknown.add(node)
    return tuple(name for name in names if equations.named[name] not in unknown)


def _is_linear(model: Model, equations: Equations, method: Method) -> bool:
    """Say whether the solved states are linear in the doses and zero without them, so that doses superpose."""
    idle = {state.label for state in method.idle}
    solved = [i for i, name in enumerate(model.state_names) if name not in idle]
    return (
        all(equations.derivatives[i].degree == 1 or equations.derivatives[i].constant == 0 for i in solved)
        and all(equations.initial[i].constant == 0 for i in solved)
        and not any(node.sources & Source.LAST_DOSE for node in equations.roots)
    )


def scale_formula(
    error: ErrorModel, constants: Mapping[str, float], varying: tuple[str, ...] = ()
) -> Formula:
    """Return the formula for the residual SD, from the column "latent" and one for each ``varying`` term."""
    graph = Graph()
    inputs = [graph.leaf(name, Source.STATE) for name in ("latent", *varying)]
    terms = {term: graph.constant(value) for term, value in constants.items()}
    sd = error.sd(graph, inputs[0], terms | dict(zip(varying, inputs[1:], strict=True)), "error")
    if sd is None:
        raise ModelError("error: give additive, proportional, log or polynomial")
    return Formula.of([sd], inputs)


def _compiled_output(
    model: Model, error: ErrorModel, terms: Mapping[str, Node], sd: Node | None, value: Node
) -> CompiledOutput:
    shape = {term: node for term, node in terms.items() if term in ("df", "correlation_time")}
    constants = {term: node.constant for term, node in terms.items() if node.constant is not None}
    # A polynomial can turn negative, which only the walker would notice.
    is_fixed = sd and terms.keys() <= {*constants, *shape} and not any("polynomial" in term for term in terms)
    return CompiledOutput(
        measurable=sd is not None,
        logarithmic="log" in terms,
        scale=scale_formula(error, constants).program if is_fixed else None,
        shape_terms=tuple(shape),
        shape=Formula.of(list(shape.values())),
        proportional=is_proportional(value),
        states=tuple(
            model.state_names.index(str(leaf.label))
            for leaf in leaves([value])
            if leaf.sources == Source.STATE
        ),
    )
