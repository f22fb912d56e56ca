"""What a model file says of its patients: who can exist, and which doses are usual for them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pkpred import arguments
from pkpred.errors import ModelError, suggest
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Node, Source
from pkpred.model.residual import expression

LISTS = ("amounts", "intervals", "durations", "continuous", "loading")
LIMITS = ("max_dose", "max_daily", "max_rate", "max_exposure")
_RANGE = ("from", "to", "step")


def _covariate_nodes(expressions: Mapping[str, Any], covariates: Collection[str]) -> list[Node]:
    """Return the nodes of numbers or expressions of covariates, which are keyed by their places in the file."""
    graph = Graph()
    nodes = []
    for place, text in expressions.items():

        def look_up(name: str, place: str = place) -> Node:
            if name not in covariates:
                raise ModelError(f"{place}: {name!r} is not a covariate; {suggest(name, covariates)}")
            return graph.leaf(name, Source.COVARIATE)

        nodes.append(Reader(graph, look_up, place).read(expression(text, place)))
    return nodes


def read_conditions(table: Mapping[str, Any], covariates: Collection[str]) -> dict[str, Node]:
    """Return the node of each condition in [possible], by what the condition says."""
    places = {f"[possible] {says}": condition for says, condition in table.items()}
    return dict(zip(table, _covariate_nodes(places, covariates), strict=True))


@dataclass(frozen=True, eq=False)
class Setting:
    """One key of [search]: its values, or if ``ranged`` the two ends and the step of which they are multiples.

    Where some values are cycles, ``lengths`` has how many nodes each takes.
    The limit on exposure has no values, but the ``text`` of its constraints.
    """

    nodes: tuple[Node, ...] = ()
    ranged: bool = False
    text: str = ""
    lengths: tuple[int, ...] = ()


def read_search(table: Any, place: str, covariates: Collection[str]) -> dict[str, Setting]:
    """Check a [search] table, and return the setting of each of its keys."""
    settings = {}
    keys = (*LISTS, *LIMITS, "usual_interval", "course")
    for key, stated in arguments.table(table, place, keys, error=ModelError).items():
        if key == "max_exposure":
            if not isinstance(stated, str):
                raise ModelError(f'{place} {key} must be text, such as "P(AUC24 > 700) <= 0.4"')
            settings[key] = Setting(text=stated)
            continue
        ranged = key in LISTS and isinstance(stated, Mapping)
        lengths: tuple[int, ...] = ()
        if key in ("amounts", "intervals") and isinstance(stated, list) and list in map(type, stated):
            cycles = list(map(arguments.listed, stated))
            lengths = tuple(map(len, cycles))
            stated = [value for cycle in cycles for value in cycle]
        if ranged:
            if set(stated) != set(_RANGE):
                raise ModelError(f"{place} {key} has {', '.join(stated)}; a range needs from, to and step")
            parts = {f"{place} {key} {end}": stated[end] for end in _RANGE}
        elif key in LISTS and isinstance(stated, list):
            parts = {f"{place} {key}, value {number}": entry for number, entry in enumerate(stated, 1)}
        else:
            parts = {f"{place} {key}": stated}
        settings[key] = Setting(tuple(_covariate_nodes(parts, covariates)), ranged, lengths=lengths)
    return settings
