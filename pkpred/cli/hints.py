"""The options that a message names, as the command line spells them."""

import shlex
from collections.abc import Mapping
from typing import Any

from pkpred.errors import Hint, Message

_OPTIONS = {
    "columns": "column",
    "units": "unit",
    "model_units": "model-unit",
    "codes": "code",
    "output": "model-output",
    "covariates": "covariate",
    "supposed": "suppose",
    "doses": "dose",
}


def spelled(message: object) -> str:
    return message.written(_option) if isinstance(message, Message) else str(message)


def _option(hint: Hint) -> str:
    name, value = hint
    if name in ("window", "window_from_start"):
        return f'"over {value[0]}-{value[1]}{" from start" if name != "window" else ""}" in --target'
    option = "--" + _OPTIONS.get(name, name).replace("_", "-")
    if value is ... or value is True:
        return option
    if not isinstance(value, Mapping):
        return " ".join(f"{option} {shlex.quote(_word(item))}" for item in _items(value))
    pairs = []
    for key, given in value.items():
        nested = (
            {f"{key}:{cell}": x for cell, x in given.items()} if isinstance(given, Mapping) else {key: given}
        )
        pairs += [(left, _word(item)) for left, right in nested.items() for item in _items(right)]
    return " ".join(f"{option} {shlex.quote(f'{left}={right}')}" for left, right in pairs)


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _word(value: Any) -> str:
    if value is None:
        return ""
    return "..." if value is ... else f"{value:g}" if isinstance(value, float) else str(value)
