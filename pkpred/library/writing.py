"""Writes a model as the TOML text that `load_model` reads back."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

from pkpred.errors import PkpredError
from pkpred.files import write_atomically
from pkpred.library import ModelLike, as_model
from pkpred.tables.results import as_path


def _key(key: Any) -> str:
    """Return a key as TOML, in quotes if it needs them."""
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", str(key)) else _value(str(key))


def _value(value: Any) -> str:
    """Return a value as TOML on one line."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def toml_text(spec: Mapping[str, Any]) -> str:
    """Return a model's dict as TOML text, with its plain values first and then each table."""
    tables = {name: table for name, table in spec.items() if isinstance(table, Mapping)}
    lines = [f"{_key(key)} = {_value(value)}" for key, value in spec.items() if key not in tables]
    for name, table in tables.items():
        lines += ["", f"[{_key(name)}]", *(f"{_key(key)} = {_value(item)}" for key, item in table.items())]
    return "\n".join(lines).strip() + "\n"


def check_model_path(path: str | PathLike[str]) -> None:
    """Refuse a name for a model file that `load_model` might take for another program's."""
    if as_path(path).suffix.lower() != ".toml":
        raise PkpredError(f"{path}: a model is written as TOML, so end the name in .toml")


def write_model(model: ModelLike, path: str | PathLike[str]) -> None:
    """Write a model to a TOML file, all or nothing, for `load_model`, a study file or the command line to read."""
    check_model_path(path)
    text = toml_text(as_model(model).to_dict())
    with write_atomically(path) as file:
        file.write(text.encode())
