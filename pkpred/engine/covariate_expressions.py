"""Expressions of a patient's covariates outside a model, such as the amount "15 * WT"."""

from functools import lru_cache

from pkpred.engine.tape import Formula
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Source


@lru_cache(maxsize=256)
def covariate_expression(text: str, place: str) -> Formula:
    """Read an expression in a model's syntax as a function of covariates, which it names in upper case."""
    graph = Graph()
    reader = Reader(graph, lambda name: graph.leaf(name.upper(), Source.DRAW), place)
    return Formula.of([reader.read(text)])
