"""Compiles a model, for one choice of bound names, to a program for the kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from pkpred._kernels import kernels
from pkpred.engine.solvers import SolverParts, is_proportional
from pkpred.engine.tape import Formula, Stage, Tape, is_static
from pkpred.engine.transit import chain_nodes, shut_states, transit_states
from pkpred.errors import ModelError, suggest
from pkpred.model import Model
from pkpred.model.calculus import branch_and_margin, gaps, states_behind, vanishes_with
from pkpred.model.covariate import Covariate
from pkpred.model.equations import Equations, bindable_names, build_equations, term_name
from pkpred.model.formulas import QUANTITIES
from pkpred.model.graph import (
    COVARIATE_TIME,
    DOSE_HISTORY,
    RANDOM,
    TIMED,
    TRIAL_SPAN,
    Graph,
    Node,
    Source,
    interpolated,
    leaves,
    ordered,
    timed_by,
)
from pkpred.model.horizon import horizon
from pkpred.model.method import Method, choose_method
from pkpred.model.parts import DOSING, Structure
from pkpred.model.residual import TERMS, Bound, ErrorModel

# The local error allowed in a step, as a share of the tolerance that results are to meet.
# It is less for a loose tolerance, whose long steps have a true error nearer their estimate.
_LOCAL_ERROR = 0.6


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
    """The program that reads ``inputs`` from draws; a model keeps those it has compiled.

    A ``plug_in`` program reads no draws: its context values
    include the random parameters, so that the caller can pass their means.
    """
    key = (inputs, plug_in)
    if key not in model.compiled:
        known = bindable_names(model)
        for name in inputs:
            if name not in known:
                raise ModelError(
                    f"the model has no name {name!r} for a column to bind; {suggest(name, known)}"
                )
        model.compiled[key] = _compile(
            model, inputs, plug_in=plug_in, interpolated=model.covariate_carry == "linear"
        )
    return model.compiled[key]


def compile_held(model: Model, inputs: tuple[str, ...]) -> Compiled:
    """For a model with linear carry, the program that serves wherever no covariate has a slope."""
    key = (inputs, "held")
    if key not in model.compiled:
        model.compiled[key] = _compile(model, inputs, plug_in=False, interpolated=False)
    return model.compiled[key]


def lone_amount(value: Node) -> Node | None:
    """The state that a value reads, if it reads just one and otherwise only covariates and lasting effects."""
    moving = [leaf for leaf in leaves([value]) if leaf.sources & ~(Source.COVARIATE | Source.DRAW)]
    return moving[0] if len(moving) == 1 and moving[0].sources == Source.STATE else None


def compile_amounts(model: Model, inputs: tuple[str, ...]) -> Compiled:
    """The program whose outputs are each their `lone_amount`, where they have one."""
    key = (inputs, "amounts")
    if key not in model.compiled:
        model.compiled[key] = _compile(model, inputs, plug_in=False, interpolated=False, amounts=True)
    return model.compiled[key]


def _compile(
    model: Model, inputs: tuple[str, ...], *, plug_in: bool, interpolated: bool, amounts: bool = False
) -> Compiled:
    held = build_equations(model, inputs, interpolated=False)
    if amounts:
        bare = tuple(replace(each, value=lone_amount(each.value) or each.value) for each in held.outputs)
        held = replace(held, outputs=bare)
    equations = build_equations(model, inputs, interpolated=True) if interpolated else held
    method = choose_method(model, equations)
    occasion_effects = tuple(name for name in model.occasion.names if name not in inputs)
    used = set(ordered(held.roots))
    sources = {str(leaf.label): leaf.sources for leaf in leaves(held.roots)}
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
    program, context, checks = _program(model, equations, method, *drawn, from_context)
    ranged = [(name, covariate, held.named[name]) for name, covariate in model.covariates.items()]
    ranged += [(argument.text, QUANTITIES[argument.quantity], argument.node) for argument in held.arguments]
    ranged += [(name, covariate, held.named[name]) for name, covariate in model.derived.items()]
    ranged = [
        (name, covariate, node)
        for name, covariate, node in ranged
        if not node.sources & ~Source.COVARIATE
        and all(leaf in used and leaf.label in model.covariates for leaf in leaves([node]))
    ]
    names = [name for name in model.parameters if name not in inputs and not held.named[name].dynamic]
    unknown: set[Node] = set()  # what rests on a value that the program does not read
    for node in ordered(held.named[name] for name in names):
        if (node.operation == "leaf" and node not in used) or not unknown.isdisjoint(node.operands):
            unknown.add(node)
    names = [name for name in names if held.named[name] not in unknown]
    return Compiled(
        program=program,
        inputs=inputs,
        occasion_effects=occasion_effects,
        context=Formula.of(context),
        covariates=tuple(name for name in model.covariates if sources.get(name) == Source.COVARIATE),
        checks=checks,
        ranges=tuple((name, covariate) for name, covariate, _ in ranged),
        range_values=Formula.of([node for _, _, node in ranged]),
        parameter_names=tuple(names),
        parameters=Formula.of([held.named[name] for name in names]),
        dosing=frozenset(name for name in held.roles if name.partition("_")[0] in DOSING),
        outputs=tuple(
            _compiled_output(model, output.error, nodes.terms, nodes.sd, nodes.value)
            for output, nodes in zip(model.outputs, held.outputs, strict=True)
        ),
        interpolates=interpolated and not plug_in,
        closed=method.exact and not method.matrix,
        structure=Structure(form.count, form.depot is not None) if (form := method.compartments) else None,
        exact=method.exact,
        has_feeds=bool(method.feeds),
        linear=_is_linear(model, held, method),
        reads_dose=sources.get("dose") == Source.LAST_DOSE,
        reads_daily_dose=sources.get("daily_dose") == Source.COVARIATE
        and "daily_dose" not in model.covariates,
        saturable="VMAX" in held.roles,
        transit_states=transit_states(model, held),
    )


def _is_linear(model: Model, equations: Equations, method: Method) -> bool:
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
    """The residual SD from the column "latent" and one for each ``varying`` term."""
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
    fixed = sd and terms.keys() <= {*constants, *shape} and not any("polynomial" in term for term in terms)
    return CompiledOutput(
        measurable=sd is not None,
        logarithmic="log" in terms,
        scale=scale_formula(error, constants).program if fixed else None,
        shape_terms=tuple(shape),
        shape=Formula.of(list(shape.values())),
        proportional=is_proportional(value),
        states=tuple(
            model.state_names.index(str(x.label)) for x in leaves([value]) if x.sources == Source.STATE
        ),
    )


def _program(
    model: Model,
    equations: Equations,
    method: Method,
    inputs: tuple[str, ...],
    occasion_effects: tuple[str, ...],
    from_context: Callable[[Node], bool],
) -> tuple[kernels.Program, list[Node], tuple[tuple[str, Bound], ...]]:
    graph, named = equations.graph, equations.named
    zero = graph.constant(0)
    dosing = [[named.get(f"{role}_{state}") for role in DOSING] for state in model.state_names]
    by_transit = transit_states(model, equations)
    if by_transit and by_transit[0] in shut_states(model, equations):
        dosing[by_transit[0]][0] = None
    chains = [chain_nodes(graph, transit) for transit in equations.transits_of(equations.roots)]
    states = [named[state] for state in model.state_names]
    solver = SolverParts(method, equations, states)
    derivatives, initial = solver.derivatives, list(equations.initial)
    values = [output.value for output in equations.outputs]
    if not method.exact and not model.states:  # integration error must not make a concentration negative
        values = [
            graph.apply("max", value, 0) if value.degree == 1 and not output.is_asked else value
            for value, output in zip(values, model.outputs, strict=True)
        ]
    sds = [output.sd or zero for output in equations.outputs]

    checks = _checks(model, equations, initial, values, sds)
    feeds = list(method.feeds.values())
    horizons = [
        horizon(graph, feeds or derivatives, named["t"], for_panels=bool(feeds)),
        horizon(graph, values, named["t"]),
    ]
    roots = {stage: [node for _, node, _, asking in checks if asking == stage] for stage in Stage}
    roots[Stage.DERIVATIVE] += [zero, *(node for last in solver.instructions for node in last.operands)]
    roots[Stage.JACOBIAN] += [*solver.slopes, *filter(None, solver.decays)]
    roots[Stage.HORIZON] += [node for node in horizons if node]
    switches = gaps(graph, derivatives)
    branches = [branch_and_margin(graph, value) for value in values]
    roots[Stage.SWITCH] += switches
    roots[Stage.FEED] += feeds
    roots[Stage.OUTPUT] += values
    roots[Stage.OUTPUT] += [node for pair in branches for node in pair if node]
    roots[Stage.DOSE] += [node for chain in chains for node in chain[1:]]
    roots[Stage.CONTEXT] += solver.coefficients
    sloping = _total_slope(graph, [node for nodes in roots.values() for node in nodes])
    roots[Stage.CONTEXT] += filter(None, [sloping])
    every = [node for nodes in roots.values() for node in nodes]
    context = [node for node in ordered(every, from_context) if from_context(node)]
    tape = Tape(
        {
            "times": [
                named["t"],
                graph.leaf(COVARIATE_TIME, Source.TIME),
                *(graph.leaf(name, Source.LAST_DOSE) for name in ("dose", "tad")),
                graph.leaf(TRIAL_SPAN, Source.TIME),
            ],
            "states": states,
            "context_values": context,
            "inputs": [named[name] for name in inputs],
            "occasion_effects": [named[name] for name in occasion_effects],
            "transits": [chain[0] for chain in chains],
        },
        roots,
        solver.instructions,
    )
    register = tape.register

    def varies(node: Node | None) -> bool:
        return node is not None and tape.stage_of(node, Stage.CONTEXT) == Stage.CONTEXT

    read = leaves([*roots[Stage.OUTPUT], *roots[Stage.NOISE]])
    tables: dict[str, list[Any]] = {
        "states": [
            [
                *map(register, (x, *dose)),
                x.constant == 0,
                vanishes_with(d, state),
                bool(dose[-1] and not dose[-1].dynamic and not model.conventions.fixes_modelled_rates),
                affects,
                register(production),
                register(feed),
                state in read,
                bool(d.sources & DOSE_HISTORY),
                register(decay),
                outlet,
            ]
            for state, x, d, dose, affects, production, feed, decay, outlet in zip(
                states,
                initial,
                derivatives,
                dosing,
                _affected_outputs(equations, states),
                solver.productions,
                solver.feeds,
                solver.decays,
                solver.outlets,
                strict=True,
            )
        ],
        "outputs": [
            [
                *map(register, (value, sd, o.terms.get("df"), o.terms.get("correlation_time"))),
                "log" in o.terms,
                is_proportional(o.value),
                o.value.degree == 1 and timed_by([o.value]) <= {COVARIATE_TIME},
                *map(register, taken),
            ]
            for value, sd, o, taken in zip(values, sds, equations.outputs, branches, strict=True)
        ],
        "transits": [list(map(register, chain)) for chain in chains],
        "entries": solver.entries(tape),
        "results": list(map(register, [*switches, *solver.feed_exponents, *solver.feed_parameters])),
        "checks": [[register(node), bound, tape.stage_of(node, stage)] for _, node, bound, stage in checks],
    }
    reads_doses = any(node.sources & DOSE_HISTORY for node in every)
    share = _LOCAL_ERROR * min(1, (1e-6 / model.solver.rtol) ** 0.35)
    program = tape.program(
        tables,
        **solver.layout(tape),
        drifting=len(set(occasion_effects) & set(model.drift.names)),
        drift_kept=model.drift.kept,
        sloping=register(sloping),
        horizons=list(map(register, horizons)),
        tries_spans=[TRIAL_SPAN in timed_by(filter(None, [node])) for node in horizons],
        lags_vary=any(varies(lag) for _, lag, _, _ in dosing),
        doses_alike=not reads_doses
        and not any(node.sources & ~Source.COVARIATE for dose in dosing for node in dose if node),
        random_timing=any(node.sources & RANDOM for _, *timing in dosing for node in timing if node),
        timed=any(node.sources & TIMED for node in every),
        reads_doses=reads_doses,
        sized_on_entry=model.sized_on_entry and not chains,
        transit_state=by_transit[0] if by_transit else -1,
        rtol=model.solver.rtol * share,
        atol=model.solver.atol * share,
    )
    return program, context, tuple((name, bound) for name, _, bound, _ in checks)


def _total_slope(graph: Graph, roots: list[Node]) -> Node | None:
    """Of the interpolated covariates that ``roots`` read, if they read any."""
    slopes = [graph.apply("abs", leaf) for leaf in leaves(roots) if str(leaf.label).startswith("slope ")]
    return reduce(partial(graph.apply, "add"), slopes) if slopes else None


def _at_the_row(graph: Graph, node: Node) -> Node | None:
    """If a node moves with interpolated covariates alone, its value where they were recorded."""
    nodes = ordered([node])
    if node not in interpolated(nodes):
        return None
    held = {graph.leaf(COVARIATE_TIME, Source.TIME): graph.leaf("row time", Source.COVARIATE)}
    for each in nodes:
        if each.dynamic and each.operands:
            held[each] = graph.apply(each.operation, *(held.get(x, x) for x in each.operands))
    return held[node]


def _checks(
    model: Model, equations: Equations, initial: list[Node], values: list[Node], sds: list[Node]
) -> list[tuple[str, Node, Bound, Stage]]:
    """The name, value and bound of all that a draw must satisfy, with the stage that asks."""
    checks = [
        (name, equations.named[name], bound, Stage.DOSE if name.partition("_")[0] in DOSING else Stage.OUTPUT)
        for name, bound in equations.roles.items()
    ]
    checks += [
        (name, at_row, bound, Stage.CONTEXT)
        for name, node, bound, stage in checks
        if stage == Stage.OUTPUT and (at_row := _at_the_row(equations.graph, node))
    ]
    checks += [
        (f"the initial {s}", node, Bound.FINITE, Stage.INITIAL)
        for s, node in zip(model.state_names, initial, strict=True)
    ]
    for transit in equations.transits_of(equations.roots):
        checks += [
            ("the n of transit", transit.n, Bound.NOT_NEGATIVE, Stage.DOSE),
            ("the mtt of transit", transit.mtt, Bound.POSITIVE, Stage.DOSE),
        ]
    for output, nodes, value, sd in zip(model.outputs, equations.outputs, values, sds, strict=True):
        checks += [
            (term_name(model, output, t), node, TERMS[t], Stage.NOISE) for t, node in nodes.terms.items()
        ]
        if output.must_be_finite:
            checks.append((output.name, value, Bound.FINITE, Stage.OUTPUT))
        checks.append(("the residual SD", sd, Bound.NOT_NEGATIVE, Stage.NOISE))
    return checks


def _affected_outputs(equations: Equations, states: list[Node]) -> list[int]:
    """For each state, a bit for each output that it can change, as `output_bit` in the kernels has them."""
    bits = dict.fromkeys(states, 0)
    for number, output in enumerate(equations.outputs):
        for state in states_behind([output.value, *output.terms.values()], states, equations.derivatives):
            bits[state] |= 1 << min(number, 30)
    return list(bits.values())
