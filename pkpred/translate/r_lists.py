"""A model written as a list in R: dotted names, expressions in R's syntax, and omega as a lower triangle."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.model.expressions import Reader
from pkpred.model.graph import Graph, Node, Source
from pkpred.translate.lowering import covariance_of
from pkpred.translate.r_code import CONSTANTS, RScope
from pkpred.translate.source import about
from pkpred.translate.syntax import R, Syntax, parse
from pkpred.translate.terms import Term, apply, check_expressible, leaf
from pkpred.translate.writer import written

# An expression may mix R's signs with pkpred's own: and, or, not, "a if condition else b" and 1 < x < 2.
# It assigns nothing, so x<-1 is a comparison.
_COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_GRAMMAR = dataclasses.replace(
    R,
    signs=R.signs.removeprefix("<<-|<-|"),
    infix={**R.infix, "if": R.infix["~"], "or": R.infix["|"], "and": R.infix["&"]}
    | dict.fromkeys(_COMPARISONS, R.infix["=="]),
    prefix={**R.prefix, "not": R.prefix["!"]},
    lines=False,
    chained=_COMPARISONS,
)
_DOTTED = re.compile(r"(?<![\w.])[A-Za-z]\w*(?:\.\w+)+")
_OF_NAMES = ("covariates", "derived", "random", "occasion", "drift", "support")
_OF_EXPRESSIONS = ("parameters", "states", "equations", "outputs", "concentration", "error", "variables")
_PROSE = ("unit", "description", "combine", "refused")


def from_r_syntax(spec: Any) -> Any:
    """Return the tables in pkpred's own syntax, where a dot in a name is an underscore. A path is left as it is."""
    if not isinstance(spec, Mapping):
        return spec
    spec = dict(spec)
    tables = [spec.get(key) for key in ("covariates", "parameters", "states", "variables")]
    declared = {name for table in tables if isinstance(table, Mapping) for name in table}
    translate = partial(_expression, constants=frozenset(CONSTANTS.keys() - declared - {"pi"}))
    for key, table in spec.items():
        if key in _OF_NAMES:
            spec[key] = _rewritten(table, f"[{key}]", lambda text, place: _undotted(text))
        elif key in _OF_EXPRESSIONS:
            spec[key] = _rewritten(table, f"[{key}]", translate)
    for key in ("random", "occasion"):
        table = spec.get(key)
        if isinstance(table, dict) and "omega" in table and isinstance(table.get("names"), list):
            table["omega"] = _whole_matrix(table["omega"], len(table["names"]))
    return spec


def _undotted(text: str) -> str:
    """Return a text with an underscore for each dot within a name."""
    return _DOTTED.sub(lambda name: name[0].replace(".", "_"), text)


def _rewritten(value: Any, place: str, rewrite: Callable[[str, str], str], depth: int = 0) -> Any:
    """Return a table with its keys undotted, and ``rewrite(text, place)`` applied to each text that is not prose."""
    limits.check(depth, 10, "depth of the model's tables")
    if isinstance(value, Mapping):
        names = [_undotted(key) for key in value]
        for key, name in zip(value, names, strict=True):
            if name != key and names.count(name) > 1:
                raise ModelError(f"{key} and {name} are one name, since a dot becomes an underscore")
        table = {}
        for name, item in zip(names, value.values(), strict=True):
            is_prose = depth and name in _PROSE
            table[name] = item if is_prose else _rewritten(item, f"{place} {name}", rewrite, depth + 1)
        return table
    if isinstance(value, list):
        return [_rewritten(item, place, rewrite, depth + 1) for item in value]
    return rewrite(value, place) if isinstance(value, str) else value


@lru_cache(maxsize=1024)
def _expression(text: str, place: str, constants: frozenset[str]) -> str:
    """Return an expression in pkpred's syntax. One that is in it already stays as it was typed."""
    limits.check(len(text), limits.EXPRESSION_CHARACTERS, f"{place}: characters")
    text = _undotted(text)
    if _is_pkpred_syntax(text, constants):
        return text
    with about(place):
        statements = parse(text, _GRAMMAR, line=0).parts
        if len(statements) != 1:
            raise ModelError(f"cannot read {text[:200]!r}: it must be one expression")
        return _ListScope(constants).written(statements[0])


def _is_pkpred_syntax(text: str, constants: frozenset[str]) -> bool:
    """Return whether pkpred can read an expression as it stands, and it uses none of R's ``constants``."""
    graph = Graph()

    def look_up(name: str) -> Node:
        if name in constants:
            raise ModelError(name)
        return graph.leaf(name, Source.DRAW)

    try:
        Reader(graph, look_up, "").read(text)
    except ModelError:
        return False
    return True


class _ListScope(RScope):
    """The scope of one expression in a list. Names, and functions that R lacks, are left for the model to look up."""

    def __init__(self, constants: frozenset[str]) -> None:
        super().__init__()
        self._constants = constants
        self._names: set[Term] = set()

    def written(self, node: Syntax) -> str:
        """Return an expression as text. Names that fold away stay in a branch never taken, for the model to check."""
        term = self.value(node)
        folded = sorted(name.name for name in self._names - term.leaves)
        return f"({written(term)}) if 1 else {' + '.join(folded)}" if folded else written(term)

    def free(self, name: str, line: int) -> Term:
        if name in self._constants:
            return super().free(name, line)
        term = leaf("builtin", name)
        self._names.add(term)
        return term

    def call(self, node: Syntax) -> Term:
        if node.text in self.functions:
            return super().call(node)
        return self.free(f"{node.text}({', '.join(map(self._argument, node.parts))})", node.line)

    def _argument(self, node: Syntax) -> str:
        """Return as text an argument of a function that only the model knows."""
        if node.is_sign("="):
            return f"{node.parts[0].text}={self._argument(node.parts[1])}"
        return _ListScope(self._constants).written(node)

    def value(self, node: Syntax) -> Term:
        if node.is_sign("if"):
            yes, test, no = map(self.value, node.parts)
            return apply("if", test, yes, no)
        if node.is_sign("and", "or") or (node.kind, node.text) == ("prefix", "not"):
            return apply(node.text, *map(self.value, node.parts))
        term = super().value(node)
        check_expressible(term)
        return term


def _whole_matrix(omega: Any, size: int) -> Any:
    """Return omega as a whole matrix if it is the lower triangle for ``size`` effects, and otherwise as it is."""
    try:
        values = np.concatenate([np.ravel(row) for row in omega]).astype(float)
    except (TypeError, ValueError):
        return omega
    return covariance_of(values.tolist(), size, ()) if len(values) == size * (size + 1) // 2 > size else omega
