"""Which doses go by ``transit(n, mtt)``, and what the kernels need of each chain (src/simulation/history.pxi)."""

from pkpred.model import Model
from pkpred.model.equations import Equations, Transit
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Node, Source


def shut_states(model: Model, equations: Equations) -> list[int]:
    """Return the states with an F of 0, which is how other programs say that a dose goes by transit alone."""
    fractions = [equations.named.get(f"F_{state}") for state in model.state_names]
    return [i for i, fraction in enumerate(fractions) if fraction and fraction.constant == 0]


def transit_states(model: Model, equations: Equations) -> tuple[int, ...]:
    """Return the state whose doses go by transit, and then those for which a dose would be ambiguous."""
    if not any(node.sources & Source.TRANSIT for node in equations.roots):
        return ()
    fed = [i for i, node in enumerate(equations.derivatives) if node.sources & Source.TRANSIT]
    shut = shut_states(model, equations)
    if not shut:
        return tuple(fed) or (0,)
    source = next((i for i in fed if i in shut), shut[0])
    return (source, *(i for i in fed if i in shut and i != source))


def chain_nodes(graph: Graph, transit: Transit) -> list[Node]:
    """Return the nodes for the fields of the kernels' Transit."""
    read = Reader(graph, {"n": transit.n, "mtt": transit.mtt}.__getitem__, "transit").read
    return [transit.value, transit.n, read("(n + 1) / mtt"), read("lgamma(n + 1)")]
