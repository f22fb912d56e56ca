"""Errors raised for bad input or failed inference, and findings that do not stop the work."""

import difflib
import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any


class PkpredError(Exception):
    """The base of every error raised for bad input or failed inference."""


class ModelError(PkpredError):
    """A model is malformed, or gives an impossible value."""


class RecordsError(PkpredError):
    """Records or a regimen cannot be read as written."""


class LimitError(PkpredError):
    """The input is past a stated limit."""


class SolverError(PkpredError):
    """The equations could not be solved, or have no steady state, for some draws."""


class FitError(PkpredError):
    """No posterior passed the checks. ``best`` is the best attempt, or None if there was none."""

    def __init__(self, message: str, best: Any = None) -> None:
        super().__init__(message)
        self.best = best


@dataclass(frozen=True)
class Finding:
    """Something the user should know about a result. ``code`` is stable; ``message`` is for people."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"


def suggest(name: object, known: Iterable[str]) -> str:
    """The tail of an "unknown name" message: the nearest known name, or else the choices."""
    choices = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return f"did you mean {choices[nearest[0]]!r}?"
    return f"choose from {', '.join(list(choices.values())[:30])}" if choices else "there are none"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PkpredError(
            f'this needs {module.partition(".")[0]}; in the pkpred checkout run: pip install ".[{extra}]"'
        ) from error
