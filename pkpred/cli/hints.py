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
    """Return a message's text, with its hints spelled as options of the command line."""
    return message.written(_option) if isinstance(message, Message) else str(message)


def _option(hint: Hint) -> str:
    """Return a hint as the words that one would type, such as ``--unit DV=ng/mL``."""
    name, value = hint
    if name in ("window", "window_from_start"):
        origin = "" if name == "window" else " from start"
        return f'"over {value[0]}-{value[1]}{origin}" in --target'
    option = "--" + _OPTIONS.get(name, name).replace("_", "-")
    if value is ... or value is True:
        return option
    if not isinstance(value, Mapping):
        return " ".join(f"{option} {shlex.quote(_word(item))}" for item in _items(value))
    pairs = []
    for key, setting in value.items():
        if isinstance(setting, Mapping):  # as in --code ADM:1=depot
            settings = {f"{key}:{cell}": meaning for cell, meaning in setting.items()}
        else:
            settings = {key: setting}
        for left, right in settings.items():
            pairs += [(left, _word(item)) for item in _items(right)]
    return " ".join(f"{option} {shlex.quote(f'{left}={right}')}" for left, right in pairs)


def _items(value: Any) -> list[Any]:
    """Return a list or tuple as a list, and any other value as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _word(value: Any) -> str:
    """Return a hint's value as one word of a command line.

    An ellipsis stands for a value that the user must supply.
    """
    if value is None:
        return ""
    if value is ...:
        return "..."
    return f"{value:g}" if isinstance(value, float) else str(value)
