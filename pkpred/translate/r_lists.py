"""R's syntax in a model written as a list: ^, ifelse(), & and |, dotted names, and omega as a lower triangle."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from pkpred import limits
from pkpred.errors import ModelError
from pkpred.translate.lowering import covariance_of

_DOTTED = re.compile(r"(?<![\w.])[A-Za-z]\w*(?:\.\w+)+")
_SIGNS = {
    "^": "**",
    "&&": " and ",
    "&": " and ",
    "||": " or ",
    "|": " or ",
    "!": " not ",
    "TRUE": "1",
    "FALSE": "0",
}
_FUNCTIONS = {"plogis": "expit", "qlogis": "logit", "pnorm": "normal_cdf", "pmin": "min", "pmax": "max"}
_CALL = re.compile(rf"\b({'|'.join(_FUNCTIONS)})(?=\s*\()")
_SIGN = re.compile(r"\^|&&?|\|\|?|!(?!=)|\b(?:TRUE|FALSE)\b")
_NAMING = ("covariates", "derived", "parameters", "states", "equations", "outputs")
_WORDS = ("unit", "description", "combine")


def from_r_syntax(spec: Any) -> Any:
    """The tables in pkpred's own syntax, where a dot in a name is an underscore. A path is left as it is."""
    if not isinstance(spec, Mapping):
        return spec
    spec = dict(spec)
    for key in (*_NAMING, "concentration", "error", "random", "occasion", "support"):
        if key in spec:
            spec[key] = _rewritten(spec[key], 0)
    for key in ("random", "occasion"):
        if (
            isinstance(table := spec.get(key), dict)
            and "omega" in table
            and isinstance(table.get("names"), list)
        ):
            table["omega"] = _whole_matrix(table["omega"], len(table["names"]))
    return spec


def _undotted(text: str) -> str:
    return _DOTTED.sub(lambda name: name[0].replace(".", "_"), text)


def _rewritten(value: Any, depth: int) -> Any:
    limits.check(depth, 10, "depth of the model's tables")
    if isinstance(value, Mapping):
        names = [_undotted(key) for key in value]
        for key, name in zip(value, names, strict=True):
            if name != key and names.count(name) > 1:
                raise ModelError(f"{key} and {name} are one name, since a dot becomes an underscore")
        items = zip(names, value.values(), strict=True)
        return {name: x if depth and name in _WORDS else _rewritten(x, depth + 1) for name, x in items}
    if isinstance(value, list):
        return [_rewritten(item, depth + 1) for item in value]
    return _expression(value) if isinstance(value, str) else value


class _Choices(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "ifelse":
            if len(node.args) != 3 or node.keywords:
                raise ModelError("ifelse takes a condition and two values, without names")
            return ast.IfExp(*node.args)
        return node


def _expression(text: str) -> str:
    limits.check(len(text), limits.EXPRESSION_CHARACTERS, "characters of an expression")
    text = _SIGN.sub(lambda sign: _SIGNS[sign[0]], _undotted(text))
    text = _CALL.sub(lambda call: _FUNCTIONS[call[0]], text)
    if "ifelse" not in text or "#" in text:
        return text
    try:
        return ast.unparse(_Choices().visit(ast.parse(" ".join(text.split()), mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text  # the model's own reader says what is wrong, and where


def _whole_matrix(omega: Any, size: int) -> Any:
    try:
        values = np.concatenate([np.ravel(row) for row in omega]).astype(float)
    except (TypeError, ValueError):
        return omega
    return covariance_of(values.tolist(), size, ()) if len(values) == size * (size + 1) // 2 > size else omega
