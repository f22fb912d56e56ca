"""A model as the TOML text that `load_model` reads back."""

import json
import re
from collections.abc import Mapping
from typing import Any


def _key(key: Any) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _value(str(key))


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def toml_text(spec: Mapping[str, Any]) -> str:
    """Plain values first, and then each table."""
    tables = {name: table for name, table in spec.items() if isinstance(table, Mapping)}
    lines = [f"{_key(key)} = {_value(value)}" for key, value in spec.items() if key not in tables]
    for name, table in tables.items():
        lines += ["", f"[{_key(name)}]", *(f"{_key(key)} = {_value(item)}" for key, item in table.items())]
    return "\n".join(lines).strip() + "\n"
