"""A model's expressions joined into one graph, given which names are bound to draws."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from pkpred.errors import ModelError, suggest
from pkpred.model.definition import ModelDefinition
from pkpred.model.expressions import Argument, Expression, Reader
from pkpred.model.formulas import QUANTITIES
from pkpred.model.graph import COVARIATE_TIME, DOSE_HISTORY, Graph, Node, Source, leaves
from pkpred.model.parts import DOSING, KINETICS, SATURATION, Output
from pkpred.model.residual import BOUNDS, TERMS, Bound
from pkpred.model.variables import constant_names, names_in
from pkpred.units import is_same, is_unit

# Names that were surely meant to act on doses or kinetics, in pkpred's spelling or another program's.
_DOSING_WORDS = r"F|F?BIO[A-Z]*|FREL|FABS|FORAL|[AT]?LAG(_?TIME)?|DUR(ATION)?|RATE"
_OTHER_WORDS = "|".join([r"[DRSVQ]\d+", "SC", *KINETICS, *SATURATION])


@dataclass(frozen=True)
class OutputNodes:
    """The nodes of one output: its latent value, its residual SD if it has one, and the terms of its error model."""

    value: Node
    sd: Node | None
    terms: Mapping[str, Node]


@dataclass(frozen=True)
class Transit:
    """One chain of transit compartments. The kernels give ``value``, the rate at which doses leave it."""

    value: Node
    n: Node
    mtt: Node


@dataclass(frozen=True)
class Equations:
    """The nodes of a model.

    Attributes
    ----------
    named : the node of every name.
    roles : the bound of each parameter that acts on kinetics or doses.
    initial, derivatives : by state, in order.
    arguments : what was passed to covariate formulas.
    transits : every chain that an expression names.
    """

    graph: Graph
    named: Mapping[str, Node]
    roles: Mapping[str, Bound]
    initial: tuple[Node, ...]
    derivatives: tuple[Node, ...]
    outputs: tuple[OutputNodes, ...]
    arguments: tuple[Argument, ...]
    transits: tuple[Transit, ...]

    @property
    def roots(self) -> list[Node]:
        """Everything that the model's results rest on."""
        terms = [node for output in self.outputs for node in (output.value, *output.terms.values())]
        roots = [*(self.named[name] for name in self.roles), *self.initial, *self.derivatives, *terms]
        return roots + [node for transit in self.transits_of(roots) for node in (transit.n, transit.mtt)]

    def transits_of(self, nodes: Iterable[Node]) -> list[Transit]:
        """Return the chains of transit compartments that these nodes read."""
        read = leaves(nodes) if self.transits else []
        return [transit for transit in self.transits if transit.value in read]


def possible_roles(model: ModelDefinition) -> dict[str, Bound]:
    """Return the bound of every parameter that would act on this model's kinetics or doses."""
    roles = {}
    if model.structure:
        roles = {name: KINETICS[name] for name in model.structure.parameters} | SATURATION
    for state in model.state_names:
        roles |= {f"{role}_{state}": bound for role, bound in DOSING.items()}
    return roles


def term_name(model: ModelDefinition, output: Output, term: str) -> str:
    """Return the name by which draws bind a term of an output's error model."""
    return term if len(model.measured) == 1 and not output.is_asked else f"{output.name}.{term}"


def bindable_names(model: ModelDefinition) -> list[str]:
    """Return every name that may take its values from draws."""
    effects = (*model.support.names, *model.random.names, *model.occasion.names)
    terms = [term_name(model, output, term) for output in model.measured for term in TERMS]
    return [
        *effects,
        *model.parameters,
        *possible_roles(model),
        *model.covariates,
        *terms,
        *constant_names(model.variables),
    ]


def build_equations(model: ModelDefinition, bound: Collection[str], *, interpolated: bool) -> Equations:
    """Read all of a model's expressions into one graph.

    ``bound`` names take their values from draws. ``interpolated`` covariates move with time.
    """
    graph = Graph()
    named = {"t": graph.leaf("t", Source.TIME), "pi": graph.constant(math.pi)}
    named |= {name: _covariate(graph, name, interpolated) for name in model.covariates}
    named |= {name: graph.leaf(name, Source.DRAW) for name in (*model.support.names, *model.random.names)}
    named |= {name: graph.leaf(name, Source.OCCASION) for name in model.occasion.names}
    named |= {name: graph.leaf(name, Source.STATE) for name in model.state_names}
    named |= {name: graph.leaf(name, Source.DRAW) for name in bound}
    roles = possible_roles(model)
    arguments: list[Argument] = []
    transits: dict[tuple[Node, Node], Transit] = {}

    def transit(n: Node, mtt: Node) -> Node:
        if (n, mtt) not in transits:
            transits[n, mtt] = Transit(graph.leaf(f"transit {len(transits)}", Source.TRANSIT), n, mtt)
        return transits[n, mtt].value

    def read(expression: Expression, place: str) -> Node:
        def look_up(name: str) -> Node:
            if name == "C" and model.structure:
                return graph.apply("divide", named["central"], look_up("V"))
            if name in named:
                return named[name]
            if name in model.parameters:
                raise ModelError(
                    f"{place}: {name} is used before it is defined; parameters are read in order"
                )
            if name in ("dose", "tad"):
                return graph.leaf(name, Source.LAST_DOSE)
            if name == "daily_dose":
                return graph.leaf(name, Source.COVARIATE)
            if name in roles:
                raise ModelError(f"the model needs {name}: give it in [parameters], or as a column of draws")
            hint = suggest(name, [*named, *model.parameters])
            raise ModelError(f"{place}: unknown name {name!r} (a covariate goes in [covariates]); {hint}")

        return Reader(graph, look_up, place, arguments, transit).read(expression)

    for name, expression in model.parameters.items():
        if name not in bound:
            named[name] = read(expression, f"[parameters] {name}")
    equations: dict[str, Expression] = {}
    if model.structure:
        saturable = any(name in named for name in SATURATION)
        equations |= model.structure.equations(clearance="CL" in named or not saturable, saturable=saturable)
    equations |= model.equations
    derivatives = tuple(read(equations[name], f"[equations] {name}") for name in model.state_names)
    initial = tuple(read(model.states.get(name, 0.0), f"[states] {name}") for name in model.state_names)
    outputs = []
    for output in model.outputs:
        place = "[error]" if len(model.measured) == 1 else f"[outputs.{output.name}] error"
        value = read(output.value, output.name)
        terms = {term: read(stated, f"{place} {term}") for term, stated in output.error.terms.items()}
        names = {term: term_name(model, output, term) for term in TERMS}
        terms |= {
            term: named[name]
            for term, name in names.items()
            if name in bound and name not in model.parameters
        }
        outputs.append(OutputNodes(value, output.error.sd(graph, value, terms, place), terms))
    acting = {name: rule for name, rule in roles.items() if name in named}
    return Equations(
        graph, named, acting, initial, derivatives, tuple(outputs), tuple(arguments), tuple(transits.values())
    )


def _covariate(graph: Graph, name: str, interpolated: bool) -> Node:
    """Return the node of a covariate: its row's value, plus a slope times the time since if ``interpolated``."""
    value = graph.leaf(name, Source.COVARIATE)
    if not interpolated:
        return value
    since = graph.apply(
        "subtract", graph.leaf(COVARIATE_TIME, Source.TIME), graph.leaf("row time", Source.COVARIATE)
    )
    slope = graph.leaf(f"slope {name}", Source.COVARIATE)
    return graph.apply("add", value, graph.apply("multiply", slope, graph.apply("max", since, 0)))


def unbound_equations(model: ModelDefinition, *, interpolated: bool = False) -> Equations:
    """Return a model's equations with no names bound but the parameters of its structure that it leaves to draws."""
    required = model.structure.parameters if model.structure else ()
    if model.structure and model.parameters.keys() & SATURATION:
        required += tuple(SATURATION)
    defined = {*model.parameters, *model.covariates, *model.support.names, *model.random.names}
    return build_equations(
        model, [name for name in required if name not in defined], interpolated=interpolated
    )


def check_model(model: ModelDefinition) -> None:
    """Raise for whatever is wrong with the expressions, however draws may later bind the names."""
    equations = unbound_equations(model)
    _check_dependence(model, equations)
    for name, rule in equations.roles.items():
        value = equations.named[name].constant
        least, message = BOUNDS[rule]
        if value is not None and not least < value < math.inf:
            raise ModelError(f"[parameters] {name} is {value:g}; {message}")
    for argument in equations.arguments:
        _check_unit(model, argument)
    _check_idle_parameters(model, equations)


def _check_idle_parameters(model: ModelDefinition, equations: Equations) -> None:
    """Refuse a parameter that nothing reads, if its name shows that it was meant to act on doses or kinetics."""
    expressions = [*model.parameters.values(), *model.states.values(), *model.equations.values()]
    for output in model.outputs:
        expressions += [output.value, *output.error.terms.values()]
    expressions += [variable.value for variable in model.variables.values()]
    mentioned = {*names_in(expressions), *model.derived}
    states = "|".join(("depot", "central", *model.state_names))
    meant_to_act = re.compile(rf"({_DOSING_WORDS})(\d+|_\w+|{states})?|{_OTHER_WORDS}", re.IGNORECASE)
    for name in model.parameters:
        if name not in equations.roles and name not in mentioned and meant_to_act.fullmatch(name):
            raise ModelError(
                f"[parameters] {name} would have no effect: nothing uses it, and it is not a parameter of this "
                f"structure, which has {', '.join(possible_roles(model))}"
            )


def _check_dependence(model: ModelDefinition, equations: Equations) -> None:
    """Refuse an expression that depends on something it may not, such as an initial value that reads a dose."""
    for name in model.derived:
        if name not in model.parameters or equations.named[name].sources & ~Source.COVARIATE:
            raise ModelError(
                f"[derived] {name} must be one of [parameters] that follows from covariates alone"
            )
    for name in equations.roles:
        acts_on_doses = name.partition("_")[0] in DOSING
        if acts_on_doses and equations.named[name].sources & (Source.STATE | Source.TRANSIT):
            raise ModelError(f"[parameters] {name} cannot depend on a state or a transit")
    for name, node in zip(model.state_names, equations.initial, strict=True):
        if node.sources & (Source.STATE | DOSE_HISTORY):
            raise ModelError(f"[states] {name}: an initial value cannot depend on a state or a dose")
    for output in equations.outputs:
        for term in output.terms.keys() & {"df", "correlation_time"}:
            if output.terms[term].sources & ~Source.DRAW:
                raise ModelError(f"[error] {term} may differ by draw, but not by covariate, occasion or time")


def _check_unit(model: ModelDefinition, argument: Argument) -> None:
    """Refuse a covariate that is passed to a formula in another unit than the formula takes."""
    covariate = model.covariates.get(argument.text)
    wanted = QUANTITIES[argument.quantity].unit
    if covariate is None or not wanted or not is_unit(covariate.unit):
        return
    if not is_same(covariate.unit, wanted):
        raise ModelError(
            f"{argument.quantity} takes {wanted}, but {argument.text} is declared in {covariate.unit}"
        )
