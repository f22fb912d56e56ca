"""Errors raised for bad input or failed inference, and findings that do not stop the work."""

import difflib
import importlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple, Self

_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # C0, DEL and C1
    r"\u2028\u2029"  # line and paragraph separators
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # marks that change the direction of writing
    r"\ufffe\uffff"  # which XML forbids
    r"\ud800-\udfff]"  # lone surrogates, which stand for bytes that could not be decoded
)


def plain_text(text: object) -> str:
    """Return text as one line that a terminal shows and does not obey: control characters become Python escapes.

    A line break is escaped too, so apply this to each line, or use `pkpred.display.plain_table`.
    """
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


class Hint(NamedTuple):
    """An option that would settle a message, with a value to give it; ``...`` leaves the value open.

    The option "supposed" is the argument ``covariates`` of a question, and "covariates" is that of `read_records`.
    Likewise "model_units" is the argument ``units`` of `load_model`.
    """

    option: str
    value: Any = ...

    @property
    def argument(self) -> str:
        """The name of the option in Python and R."""
        return {"supposed": "covariates", "model_units": "units"}.get(self.option, self.option)

    def in_python(self) -> str:
        """Return the hint as a user would type it in Python, such as ``date_order="dmy"``."""
        if self.option == "subject":
            return f"records.subject({_in_python(self.value)})"
        if self.option == "window_from_start":
            return f"window={_in_python(self.value)} with from_start=True"
        return f"{self.argument}={_in_python(self.value)}"


def _in_python(value: Any) -> str:
    """Return a value as Python source. ``...`` gives nothing, except as the value in a dict."""
    if isinstance(value, Mapping):
        items = ", ".join(f"{_in_python(key)}: {_in_python(item) or '...'}" for key, item in value.items())
        return "{" + items + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_in_python, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is ... else str(value)


class Place(NamedTuple):
    """The ``subject`` and ``row`` that a message is about; None for one that it does not name.

    ``detail`` follows the subject in place of "row 7", as "row 7 of doses.csv" and "draw 3" do.
    """

    subject: Any = None
    row: int | None = None
    detail: str = ""

    def __str__(self) -> str:
        subject = "" if self.subject is None else f"subject {self.subject}"
        row = "" if self.row is None else f"row {self.row}"
        return ", ".join(filter(None, [subject, self.detail or row]))


class Message(str):
    """Text that keeps its hints and its place as data, so that no code has to read its words.

    As text the hints are in Python's syntax, and `written` gives them in another. Join a message to other text with +,
    since an f-string keeps only the text.
    """

    parts: tuple[str | Hint | Place, ...]

    def __new__(cls, *pieces: str | Hint | Place) -> "Message":
        parts: tuple[str | Hint | Place, ...] = ()
        for piece in pieces:
            parts += piece.parts if isinstance(piece, Message) else (piece,)
        message = super().__new__(cls, _written(parts, Hint.in_python))
        message.parts = parts
        return message

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.parts

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    @property
    def hints(self) -> tuple[Hint, ...]:
        """The options that the message names."""
        return tuple(part for part in self.parts if isinstance(part, Hint))

    @property
    def place(self) -> Place:
        """The first place that the message names; its ``subject`` and ``row`` are None if there is none."""
        return next((part for part in self.parts if isinstance(part, Place)), Place())

    def written(self, syntax: Callable[[Hint], str]) -> str:
        """Return the message as plain text, with each hint written by ``syntax``, as for R or the command line."""
        return plain_text(_written(self.parts, syntax))


def _written(parts: Iterable[str | Hint | Place], syntax: Callable[[Hint], str]) -> str:
    """Join the parts of a message, with each hint written by ``syntax``."""
    return "".join(syntax(part) if isinstance(part, Hint) else str(part) for part in parts)


def hint(option: str, value: Any = ...) -> Message:
    """Return an option to name in a message, as in ``"pass " + hint("date_order", "dmy")``."""
    return Message(Hint(option, value))


def at(place: Place, cause: str) -> Message:
    """Return the message that begins with a place, such as "subject 12, row 7: AMT is -500"."""
    return Message(place, ": ", cause)


class PkpredError(Exception):
    """The base of every error raised for bad input or failed inference."""

    def __str__(self) -> str:
        return plain_text(super().__str__())

    @property
    def message(self) -> Message:
        """The error's text, with its hints and its place kept as data."""
        return Message(self.args[0] if self.args else "")

    @property
    def hints(self) -> tuple[Hint, ...]:
        """The options that the message names."""
        return self.message.hints

    @property
    def place(self) -> Place:
        """The ``subject`` and ``row`` that the message names; each is None if it names none."""
        return self.message.place

    def within(self, place: object) -> Self:
        """Return a copy of the error whose message begins with the file, table or arm that it arose in."""
        return type(self)(f"{place}: " + self.message)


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


class Mend(NamedTuple):
    """The row that a finding doubts, by its position among the subject's; with the amount that a dose may have been."""

    row: int
    amount: float | None = None


@dataclass(frozen=True)
class Finding:
    """Something the user should know about a result. ``code`` is stable; ``message`` is for people."""

    code: str
    message: str
    mend: Mend | None = field(default=None, compare=False, repr=False)
    # The message without its remedy, if advice applies that remedy itself.
    cause: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        return plain_text(f"[{self.code}] {self.message}")

    @property
    def hints(self) -> tuple[Hint, ...]:
        """The options that the message names."""
        return Message(self.message).hints

    @property
    def place(self) -> Place:
        """The ``subject`` and ``row`` that the message names; each is None if it names none."""
        return Message(self.message).place

    def within(self, place: str | Place) -> "Finding":
        """Return a copy of the finding whose message begins with the subject or the models that it arose in."""
        lead = Message(place, ": ")
        return replace(self, message=lead + self.message, cause=self.cause and lead + self.cause)


# Findings that put the data or the fit in doubt, and then those about the result; each list is worst first.
DOUBTS = (
    "failed_checks",
    "other_patient",
    "units",
    "implausible_dose",
    "changed",
    "implausible_level",
    "high_last_level",
    "absent_drug",
    "unexplained_level",
    "overlap",
    "inconsistent_covariate",
    "far_from_prior",
)
_SEVERITY = (
    *DOUBTS,
    "assumed_covariate",
    "no_candidate",
    "over_limit",
    "too_high",
    "high_at_first",
    "waits",
    "accumulates",
    "no_steady_state",
    "no_dose",
    "covariate_range",
    "fades",
    "no_lower_limit",
    "limited",
    "target_unlikely",
    "edge_of_search",
    "clock_change",
)
_MILD = ("prior", "precision", "near_constraint", "too_close")
# A code that is in neither list ranks as "", between the two.
_RANKS = {code: rank for rank, code in enumerate((*_SEVERITY, "", *_MILD))}


def worst_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort findings by how serious their codes are, the worst first."""
    return tuple(sorted(findings, key=lambda finding: _RANKS.get(finding.code, _RANKS[""])))


class FindingWarning(UserWarning):
    """A finding about a result that is a plain table, and so cannot show it."""


def nearest_name(name: object, valid_names: Iterable[str]) -> str | None:
    """Return the valid name that an unknown one may be a slip for, or None."""
    choices = {choice.lower(): choice for choice in valid_names}
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    return choices[nearest[0]] if nearest else None


def suggest(name: object, valid_names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest valid name, or else the choices."""
    choices = list(dict.fromkeys(valid_names))
    if nearest := nearest_name(name, choices):
        return f"did you mean {nearest!r}?"
    more = ", ..." if len(choices) > 30 else ""
    return f"choose from {', '.join(choices[:30])}{more}" if choices else "there are none"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PkpredError(
            f'this needs {module.partition(".")[0]}; in the pkpred checkout run: pip install ".[{extra}]"'
        ) from error
