"""The cheapest exact way to solve a model's equations, chosen from their form."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pkpred.model.calculus import states_behind
from pkpred.model.definition import ModelDefinition
from pkpred.model.equations import Equations
from pkpred.model.feeds import split_feeds, without_first_dose_guard
from pkpred.model.flows import Compartments, Flows, compartments_of, decays, drains, outlet, terms_of
from pkpred.model.graph import COVARIATE_TIME, Node, Source, leaves, timed_by
from pkpred.model.parts import KINETICS, SATURATION, Structure

_MOST_MATRIX_ROWS = 50  # states and outputs; the memory grows as their square, and the work as their cube
_MOST_FED_ROWS = 200  # those, times the states that have feeds


@dataclass(frozen=True)
class Method:
    """How a model's equations are solved.

    The closed forms serve if there are ``compartments``, and else the matrix exponential if there is a
    ``matrix``.

    With both, the matrix takes whatever doses and draws the closed forms cannot. With neither, the
    equations are integrated.

    Attributes
    ----------
    idle : the states that no output depends on, which are not solved.
    feeds : with a matrix, the terms of each equation that follow the time or the doses. Only they are integrated.
    outlets : for weighing errors, where each state that only empties into another ends up.
    decays : for the integrator, the coefficient of each state that only decays, which it follows exactly.
    series : whether it can step by Taylor's series: the equations are linear, and only covariates move their rates.
    """

    compartments: Compartments | None = None
    matrix: Flows | None = None
    idle: tuple[Node, ...] = ()
    feeds: dict[Node, Node] = field(default_factory=dict)
    outlets: dict[Node, Node] = field(default_factory=dict)
    decays: dict[Node, Node] = field(default_factory=dict)
    series: bool = False

    @property
    def exact(self) -> bool:
        """Whether the closed forms or the matrix exponential solve the equations."""
        return bool(self.compartments or self.matrix)

    def describe(self) -> str:
        """Return the method in words."""
        if self.compartments:
            structure = Structure(self.compartments.count, self.compartments.depot is not None)
            text = f"closed form of {structure.describe()}"
        elif self.series:
            text = "Taylor series"
        elif self.feeds:
            text = f"matrix exponential, with quadrature of the input to {_names(self.feeds)}"
        else:
            text = "matrix exponential" if self.matrix else "numerical integration"
        if self.idle:
            text += f"; no output needs {_names(self.idle)}"
        return text


def _names(states: Iterable[Node]) -> str:
    return ", ".join(str(state.label) for state in states)


def choose_method(model: ModelDefinition, equations: Equations) -> Method:
    """Return the cheapest method that the form of the equations allows."""
    graph = equations.graph
    states = [equations.named[name] for name in model.state_names]
    may_be_exact = model.solver.method == "auto"
    if may_be_exact and not equations.transits and (built_in := _built_in(model, equations)):
        return Method(built_in)
    results = [node for output in equations.outputs for node in (output.value, *output.terms.values())]
    results += [node for transit in equations.transits for node in (transit.n, transit.mtt)]
    results += [equations.named[name] for name in equations.roles]
    needed = states_behind(results, states, equations.derivatives)
    idle = tuple(state for state in states if state not in needed)
    flows = {
        state: terms_of(graph, without_first_dose_guard(graph, state, derivative, initial))
        for state, derivative, initial in zip(states, equations.derivatives, equations.initial, strict=True)
        if state in needed
    }
    read = [leaf for leaf in leaves(results) if leaf.sources == Source.STATE]
    matrix, feeds = split_feeds(graph, flows)
    rows = len(states) + len(model.outputs)
    has_matrix = (
        may_be_exact
        and all(term is None or term in flows for terms in matrix.values() for term in terms)
        and rows <= _MOST_MATRIX_ROWS
        and rows * len(feeds) <= _MOST_FED_ROWS
        and not any((chain.n.sources | chain.mtt.sources) & Source.STATE for chain in equations.transits)
    )
    if has_matrix and flows and not feeds and not equations.transits:
        empty = all(
            initial_value.constant == 0
            for state, initial_value in zip(states, equations.initial, strict=True)
            if state in needed
        )
        return Method(compartments_of(graph, flows, read) if empty else None, flows, idle)
    # A state that its outlet refills is left out: it may come to hold all there is, and with it all its errors.
    drained = {
        state: fed
        for state, fed in drains(flows, read).items()
        if fed not in states_behind([state], states, equations.derivatives)
    }
    outlets = {state: outlet(state, drained) for state in drained}
    if has_matrix and feeds:
        return Method(matrix=matrix, idle=idle, feeds=feeds, outlets=outlets)
    solved = [rate for state, rate in zip(states, equations.derivatives, strict=True) if state in needed]
    return Method(
        idle=idle,
        outlets=outlets,
        decays=decays(flows),
        series=may_be_exact and not equations.transits and _only_covariates_move(solved),
    )


def _only_covariates_move(derivatives: list[Node]) -> bool:
    """Say whether equations are linear in the states, with rates that follow interpolated covariates alone."""
    linear = all(derivative.degree == 1 or derivative.constant == 0 for derivative in derivatives)
    return linear and timed_by(derivatives) == {COVARIATE_TIME}


def _built_in(model: ModelDefinition, equations: Equations) -> Compartments | None:
    """Return the compartments of the model's [structure] if that is all there is to solve, and else None."""
    named = equations.named
    structure = model.structure
    if not structure or model.states or SATURATION.keys() & equations.roles:
        return None
    read = leaves(node for output in equations.outputs for node in (output.value, *output.terms.values()))
    if any(named[name].dynamic for name in structure.parameters):
        return None
    if any(leaf.label != "central" for leaf in read if leaf.sources == Source.STATE):
        return None
    kinetics = {name: named[name] for name in KINETICS if name in equations.roles}
    depot = named["depot"] if structure.absorption else None
    return Compartments(structure.compartments, named["central"], depot, kinetics)
