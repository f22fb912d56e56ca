"""The text form of a target, to and from its dict."""

import re
from collections.abc import Mapping
from typing import Any

from pkpred import limits
from pkpred.errors import PkpredError

STEADY = "steady state"
_SHORTEST = "shortest interval"

# Atomic, or "AUC24/MIC 400-600" would be read as an MIC of 40 and a range of 0-600.
_NUMBER = r"(?>(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:e[-+]?\d+)?)"
_SHARE = rf"{_NUMBER}(?: ?%)?"
_TIME = rf"\d{{4}}-\d\d-\d\d[T ]\d\d?:\d\d(?::[\d.]+)?(?:Z|[-+]\d\d:\d\d)?|{_NUMBER}"
_TO = r" ?(?:-|to|\.\.) ?"
_LEVELS = rf"{_NUMBER}|\{{[^{{}}]*\}}"
_WINDOW = (
    r"(?P<steady>(?:at )?steady[ -]state)"
    rf"|over (?P<first>{_TIME}){_TO}(?P<last>{_TIME})(?P<from_start> from (?:the )?start)?"
    r"(?P<from_first_dose> from (?:the )?first dose)?"
)
_EVENT = re.compile(
    rf"(?:free (?P<free>{_SHARE}) )?"
    rf"(?:(?:latent )?(?:(?P<auc>auc) ?(?P<per>{_NUMBER})?|(?P<extreme>average|peak|trough)"
    rf"|time[ _]above (?P<level>{_LEVELS}))"
    rf"|(?P<kind>latent|measured)(?: level)? (?:at (?P<at>end|{_TIME})"
    rf"(?P<at_from_dose> from (?:the )?first dose)?|after (?P<after>{_NUMBER})))"
    rf"(?: ?/ ?mic (?P<mic>{_LEVELS}))?(?: of (?P<output>\w++))? ?"
    rf"(?:(?:in )?(?P<low>{_SHARE}){_TO}(?P<high>{_SHARE})"
    rf"|(?:>=?|above|at least) ?(?P<above>{_SHARE})|(?:<=?|below|at most) ?(?P<below>{_SHARE}))"
    rf"(?: (?:{_WINDOW}))?",
    re.IGNORECASE,
)
_PROBABILITY = re.compile(
    r"P ?\( ?(?P<event>.*?) ?\) ?"
    rf"(?:(?:<=?|at most) ?(?P<at_most>{_SHARE})|(?:>=?|at least) ?(?P<at_least>{_SHARE}))",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r" ?[,;](?![^{]*\}) ?(?:with |and )?| with | and ", re.IGNORECASE)
_SYMBOLS = str.maketrans({"–": "-", "≤": "<=", "≥": ">="})
_HELP = (
    "write, for example, 'AUC24 in 400-600 over 72-96, P(trough > 20) <= 0.1', with no units. "
    "An MIC needs its value, as in 'AUC24/MIC 1 in 400-600'. "
    "The measures are AUC, average, peak, trough, 'time above 2', and a level that says which it is and "
    "when: 'latent at 71.5', 'measured after 1', 'measured at end'"
)


def parse_target(text: str) -> dict[str, Any]:
    """The dict of a target: its aim, then constraints and perhaps the aim's window, between commas."""
    limits.check(len(text), limits.EXPRESSION_CHARACTERS, "characters of a target")
    first, *others = _SEPARATOR.split(" ".join(text.translate(_SYMBOLS).split()))
    aim, constraints = _clause(first), []
    for clause in others:
        window = re.fullmatch(_WINDOW, clause, re.IGNORECASE)
        if window and "window" in aim:
            raise PkpredError(f"target: {clause!r} gives the aim a second window")
        if window:
            aim |= _window(window)
        elif clause.lower() == _SHORTEST:
            aim["shortest_interval"] = True
        else:
            constraints.append(_clause(clause))
    return {**aim, "constraints": constraints}


def _clause(text: str) -> dict[str, Any]:
    chance = _PROBABILITY.fullmatch(text)
    event = _EVENT.fullmatch(chance["event"] if chance else text)
    if event is None:
        raise PkpredError(f"target: cannot read {text[:200]!r}; {_HELP}")
    found = event.groupdict() | (chance.groupdict() if chance else {})
    if found["low"]:  # "40-60%" is two percentages
        percent = "%" if found["high"].endswith("%") and not found["low"].endswith("%") else ""
        found["above"], found["below"] = found["low"] + percent, found["high"]
    measure = (found["auc"] or found["extreme"] or found["kind"] or "time_above").lower()
    if measure != "time_above" and "%" in f"{found['above']}{found['below']}":
        raise PkpredError(f"target: in {text!r} the range is in %, which only a time above can be")
    numbers = ("above", "below", "per", "free", "after", "at_most", "at_least")
    return {
        "measure": measure,
        **{name: _number(found[name]) for name in numbers if found.get(name)},
        **{name: _levels(found[name]) for name in ("level", "mic") if found[name]},
        "at": "end" if str(found["at"]).lower() == "end" else found["at"],
        "output": found["output"],
        "from_first_dose": bool(found["at_from_dose"]),
        **_window(event),
    }


def _number(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _levels(text: str) -> Any:
    """A number, "{1, 2}" or "{1: 0.7, 2: 0.3}"."""
    pairs = [item.partition(":") for item in text.strip("{}").split(",")]
    return {"values": [pair[0] for pair in pairs], "weights": [pair[2] or 1 for pair in pairs]}


def _window(match: re.Match[str]) -> dict[str, Any]:
    if match["first"]:
        origins = {name: True for name in ("from_start", "from_first_dose") if match[name]}
        return {"window": [match["first"], match["last"]], **origins}
    return {"window": STEADY} if match["steady"] else {}


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = zip(value["values"], value["weights"], strict=True)
        return "{" + ", ".join(f"{_shown(x)}: {_shown(weight)}" for x, weight in pairs) + "}"
    return value if isinstance(value, str) else f"{value:.12g}"


def write_event(plain: Mapping[str, Any]) -> str:
    """The measure, range and window of a target's dict."""

    def part(name: str, before: str) -> str:
        return before + _shown(plain[name]) if name in plain else ""

    measure = {"auc": "AUC", "time_above": "time above"}.get(plain["measure"], plain["measure"])
    both, window = "above" in plain and "below" in plain, plain.get("window")
    since = " from first dose" if plain.get("from_first_dose") else ""
    words = [
        part("free", "free ")
        + (" " if "free" in plain else "")
        + measure
        + part("per", "")
        + part("level", " "),
        part("at", " at ")
        + ("" if window else since)
        + part("after", " after ")
        + part("mic", "/MIC ")
        + part("output", " of "),
        part("above", " in " if both else " >= " if measure == "time above" else " > ")
        + part("below", "-" if both else " < "),
        f" at {STEADY}"
        if window == STEADY
        else f" over {' to '.join(map(_shown, window))}"
        if window
        else "",
        " from start" if plain.get("from_start") else since if window else "",
    ]
    return "".join(words)


def write_target(plain: Mapping[str, Any]) -> str:
    """The text that `parse_target` reads."""
    text = write_event(plain)
    for name, sign in (("at_most", "<="), ("at_least", ">=")):
        if name in plain:
            text = f"P({text}) {sign} {_shown(plain[name])}"
    preference = [_SHORTEST] if plain.get("shortest_interval") else []
    return ", ".join([text, *map(write_target, plain.get("constraints", ())), *preference])
