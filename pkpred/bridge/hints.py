"""The options that a message names, as R spells them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pkpred.errors import Hint, Message


def spelled(message: str) -> str:
    """Return a message's text, with its hints spelled as arguments in R."""
    return Message(message).written(_argument)


def _argument(hint: Hint) -> str:
    """Return a hint as the R code that one would type."""
    name, value = hint
    if name == "subject":
        return f"pk_subject(records, {_in_r(value)})"
    if name == "window_from_start":
        return f"window = {_in_r(value)} with from_start = TRUE"
    return f"{hint.argument} = {_in_r(value)}".rstrip()


def _in_r(value: Any) -> str:
    """Return a value as R code. An ellipsis, which stands for a value that the user must supply, gives empty text."""
    if isinstance(value, Mapping):
        entries = (f"{_name(str(key))} = {_in_r(item) or '...'}" for key, item in value.items())
        return "list(" + ", ".join(entries) + ")"
    if isinstance(value, list | tuple):
        return "c(" + ", ".join(map(_in_r, value)) + ")"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if value is ...:
        return ""
    return "NULL" if value is None else f"{value:.15g}"


def _name(key: str) -> str:
    """Return a key of a list as R code: bare if it is a name in capitals that R allows, and else in quotes."""
    is_bare = re.fullmatch(r"[A-Z][A-Z0-9_]*", key) and key not in ("NA", "NULL", "TRUE", "FALSE")
    return key if is_bare else _in_r(key)
