"""Lays a model's equations out as the stages and tables of a program for the kernels."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from pkpred._kernels import kernels
from pkpred.engine.solvers import SolverParts, is_proportional
from pkpred.engine.tape import Stage, Tape
from pkpred.engine.transit import chain_nodes, shut_states, transit_states
from pkpred.model import Model
from pkpred.model.calculus import branch_and_margin, gaps, states_behind, vanishes_with
from pkpred.model.equations import Equations, term_name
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
from pkpred.model.method import Method
from pkpred.model.parts import DOSING
from pkpred.model.residual import TERMS, Bound

# The local error allowed in a step, as a share of the tolerance that results are to meet.
# It is less for a loose tolerance, whose long steps have a true error nearer their estimate.
_LOCAL_ERROR = 0.6


def build_program(
    model: Model,
    equations: Equations,
    method: Method,
    inputs: tuple[str, ...],
    occasion_effects: tuple[str, ...],
    from_context: Callable[[Node], bool],
) -> tuple[kernels.Program, list[Node], tuple[tuple[str, Bound], ...]]:
    """Return the program, the values that it reads for each context, and the name and bound of each check.

    ``inputs`` and ``occasion_effects`` name the rows of draws. ``from_context`` picks the nodes that Python works out.
    """
    graph = equations.graph
    named = equations.named
    zero = graph.constant(0)
    dosing = [[named.get(f"{role}_{state}") for role in DOSING] for state in model.state_names]
    by_transit = transit_states(model, equations)
    if by_transit and by_transit[0] in shut_states(model, equations):
        dosing[by_transit[0]][0] = None
    chains = [chain_nodes(graph, transit) for transit in equations.transits_of(equations.roots)]
    states = [named[state] for state in model.state_names]
    solver = SolverParts(method, equations, states)
    derivatives = solver.derivatives
    initial = list(equations.initial)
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
    all_roots = [node for nodes in roots.values() for node in nodes]
    context = [node for node in ordered(all_roots, from_context) if from_context(node)]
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

    read_by_outputs = leaves([*roots[Stage.OUTPUT], *roots[Stage.NOISE]])
    tables: dict[str, list[Any]] = {
        "states": _state_table(model, equations, solver, tape, dosing, read_by_outputs),
        "outputs": _output_table(equations, tape, values, sds, branches),
        "transits": [list(map(register, chain)) for chain in chains],
        "entries": solver.entries(tape),
        "results": list(map(register, [*switches, *solver.feed_exponents, *solver.feed_parameters])),
        "checks": [[register(node), bound, tape.stage_of(node, stage)] for _, node, bound, stage in checks],
    }
    reads_doses = any(node.sources & DOSE_HISTORY for node in all_roots)
    error_share = _LOCAL_ERROR * min(1, (1e-6 / model.solver.rtol) ** 0.35)
    program = tape.program(
        tables,
        **solver.layout(tape),
        drifting=len(set(occasion_effects) & set(model.drift.names)),
        drift_kept=model.drift.share_kept,
        sloping=register(sloping),
        horizons=list(map(register, horizons)),
        tries_spans=[TRIAL_SPAN in timed_by(filter(None, [node])) for node in horizons],
        horizons_need_slope=not feeds and timed_by([*derivatives, *values]) == {COVARIATE_TIME},
        lags_vary=any(varies(lag) for _, lag, _, _ in dosing),
        doses_alike=not reads_doses
        and not any(node.sources & ~Source.COVARIATE for dose in dosing for node in dose if node),
        random_timing=any(node.sources & RANDOM for _, *timing in dosing for node in timing if node),
        timed=any(node.sources & TIMED for node in all_roots),
        reads_doses=reads_doses,
        sized_on_entry=model.sized_on_entry and not chains,
        transit_state=by_transit[0] if by_transit else -1,
        rtol=model.solver.rtol * error_share,
        atol=model.solver.atol * error_share,
    )
    return program, context, tuple((name, bound) for name, _, bound, _ in checks)


def _state_table(
    model: Model,
    equations: Equations,
    solver: SolverParts,
    tape: Tape,
    dosing: list[list[Node | None]],
    read_by_outputs: Collection[Node],
) -> list[list[int]]:
    """Return the fields of the kernels' struct for each state. ``dosing`` has its parameters, as in `DOSING`."""
    states = [equations.named[name] for name in model.state_names]
    affected_outputs = _affected_outputs(equations, states)
    table = []
    for number, state in enumerate(states):
        initial = equations.initial[number]
        derivative = solver.derivatives[number]
        rate = dosing[number][-1]
        table.append(
            [
                tape.register(initial),
                *map(tape.register, dosing[number]),
                initial.constant == 0,
                vanishes_with(derivative, state),
                bool(rate and not rate.dynamic and not model.conventions.fixes_modelled_rates),
                affected_outputs[number],
                tape.register(solver.productions[number]),
                tape.register(solver.feeds[number]),
                state in read_by_outputs,
                bool(derivative.sources & DOSE_HISTORY),
                tape.register(solver.decays[number]),
                solver.outlets[number],
            ]
        )
    return table


def _output_table(
    equations: Equations,
    tape: Tape,
    values: list[Node],
    sds: list[Node],
    branches: Sequence[Iterable[Node | None]],
) -> list[list[int]]:
    """Return the fields of the kernels' struct for each output."""
    return [
        [
            *map(tape.register, (value, sd, output.terms.get("df"), output.terms.get("correlation_time"))),
            "log" in output.terms,
            is_proportional(output.value),
            output.value.degree == 1 and timed_by([output.value]) <= {COVARIATE_TIME},
            *map(tape.register, branch),
        ]
        for value, sd, output, branch in zip(values, sds, equations.outputs, branches, strict=True)
    ]


def _total_slope(graph: Graph, roots: list[Node]) -> Node | None:
    """Return the sum of the absolute slopes of the interpolated covariates that ``roots`` read; None if they read
    none.
    """
    slopes = [graph.apply("abs", leaf) for leaf in leaves(roots) if str(leaf.label).startswith("slope ")]
    return reduce(partial(graph.apply, "add"), slopes) if slopes else None


def _at_the_row(graph: Graph, node: Node) -> Node | None:
    """Return a node's value where the covariates were recorded, if it moves with interpolated covariates alone."""
    nodes = ordered([node])
    if node not in interpolated(nodes):
        return None
    at_row = {graph.leaf(COVARIATE_TIME, Source.TIME): graph.leaf("row time", Source.COVARIATE)}
    for step in nodes:
        if step.dynamic and step.operands:
            at_row[step] = graph.apply(
                step.operation, *(at_row.get(operand, operand) for operand in step.operands)
            )
    return at_row[node]


def _checks(
    model: Model, equations: Equations, initial: list[Node], values: list[Node], sds: list[Node]
) -> list[tuple[str, Node, Bound, Stage]]:
    """Return the name, value and bound of all that a draw must satisfy, with the stage that asks."""
    checks = [
        (name, equations.named[name], bound, Stage.DOSE if name.partition("_")[0] in DOSING else Stage.OUTPUT)
        for name, bound in equations.roles.items()
    ]
    for name, node, bound, stage in list(checks):
        at_row = _at_the_row(equations.graph, node) if stage == Stage.OUTPUT else None
        if at_row:
            checks.append((name, at_row, bound, Stage.CONTEXT))
    checks += [
        (f"the initial {state}", node, Bound.FINITE, Stage.INITIAL)
        for state, node in zip(model.state_names, initial, strict=True)
    ]
    for transit in equations.transits_of(equations.roots):
        checks += [
            ("the n of transit", transit.n, Bound.NOT_NEGATIVE, Stage.DOSE),
            ("the mtt of transit", transit.mtt, Bound.POSITIVE, Stage.DOSE),
        ]
    for output, nodes, value, sd in zip(model.outputs, equations.outputs, values, sds, strict=True):
        checks += [
            (term_name(model, output, term), node, TERMS[term], Stage.NOISE)
            for term, node in nodes.terms.items()
        ]
        if output.must_be_finite:
            checks.append((output.name, value, Bound.FINITE, Stage.OUTPUT))
        checks.append(("the residual SD", sd, Bound.NOT_NEGATIVE, Stage.NOISE))
    return checks


def _affected_outputs(equations: Equations, states: list[Node]) -> list[int]:
    """Return, for each state, a bit for each output that it can change, as `output_bit` in the kernels has them."""
    bits = dict.fromkeys(states, 0)
    for number, output in enumerate(equations.outputs):
        for state in states_behind([output.value, *output.terms.values()], states, equations.derivatives):
            bits[state] |= 1 << min(number, 30)
    return list(bits.values())
