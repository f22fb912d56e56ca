"""The options that a message names, as R spells them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pkpred.errors import Hint, Message


def spelled(message: str) -> str:
    return Message(message).written(_argument)


def _argument(hint: Hint) -> str:
    name, value = hint
    if name == "subject":
        return f"pk_subject(records, {_in_r(value)})"
    if name == "window_from_start":
        return f"window = {_in_r(value)} with from_start = TRUE"
    return f"{hint.argument} = {_in_r(value)}".rstrip()


def _in_r(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "list("
            + ", ".join(f"{_name(str(key))} = {_in_r(item) or '...'}" for key, item in value.items())
            + ")"
        )
    if isinstance(value, list | tuple):
        return "c(" + ", ".join(map(_in_r, value)) + ")"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return "" if value is ... else "NULL" if value is None else f"{value:.15g}"


def _name(key: str) -> str:
    return (
        key
        if re.fullmatch(r"[A-Z][A-Z0-9_]*", key) and key not in ("NA", "NULL", "TRUE", "FALSE")
        else _in_r(key)
    )
