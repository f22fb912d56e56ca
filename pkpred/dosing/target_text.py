"""The text form of a target, to and from its dict."""

import re
from collections.abc import Mapping
from typing import Any

from pkpred import limits
from pkpred.errors import PkpredError

STEADY = "steady state"
COURSE = "course"
SHARES = ("time_above", "time_below", "time_within")  # the measures that are a share of the window
_PREFERENCES = {"shortest interval": "shortest_interval", "longest interval": "longest_interval"}

# Atomic, or "AUC24/MIC 400-600" would be read as an MIC of 40 and a range of 0-600.
_NUMBER = r"(?>(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:e[-+]?\d+)?)"
_NO_KEYWORD = r"(?!(?:in|to|of|at|over|from|above|below|steady)(?![a-z]))"
_UNIT = rf"(?: ?(?:{_NO_KEYWORD}[^\W\d_](?:(?!\.\.)[\w*·⋅×./^]|-(?=[hm]))*+|[*·⋅×]))++"
_LENGTH = rf"{_NUMBER}(?: ?{_NO_KEYWORD}[a-z]++)?"
_SHARE = rf"{_NUMBER}(?: ?%)?"
_VALUE = rf"{_NUMBER}(?: ?%|{_UNIT})?"
_TIME = rf"\d{{4}}-\d\d-\d\d[T ]\d\d?:\d\d(?::[\d.]+)?(?:Z|[-+]\d\d:\d\d)?|{_LENGTH}"
_TO = r" ?(?:-|to|\.\.) ?"
_LEVELS = rf"{_NUMBER}|\{{[^{{}}]*\}}"
_WINDOW = (
    r"(?P<steady>(?:at )?steady[ -]state)|(?P<course>over (?:the )?(?:whole )?course)"
    rf"|over (?P<first>{_TIME}){_TO}(?P<last>{_TIME})(?P<from_start> from (?:the )?start)?"
    r"(?P<from_first_dose> from (?:the )?first dose)?"
)
_EVENT = re.compile(
    rf"(?:free (?P<free>{_SHARE}) )?"
    rf"(?:(?:latent )?(?:(?P<auc>auc) ?(?P<per>{_LENGTH})?|(?P<extreme>average|peak|trough)"
    rf"|time[ _](?P<side>above|below|within) (?P<level>{_LEVELS})(?P<level_unit>{_UNIT})?"
    rf"(?:{_TO}(?P<upper>{_NUMBER}(?:{_UNIT})?))?)"
    rf"|(?P<kind>latent|measured)(?: level)? (?:at (?P<at>end|{_TIME})"
    rf"(?P<at_from_dose> from (?:the )?first dose)?|after (?P<after>{_LENGTH})))"
    rf"(?: ?/ ?mic (?P<mic>{_LEVELS})(?P<mic_unit>{_UNIT})?)?(?: of (?P<output>[\w.]++))? ?"
    rf"(?:(?:in )?(?P<low>{_VALUE}){_TO}(?P<high>{_VALUE})"
    rf"|(?:>=?|above|at least) ?(?P<above>{_VALUE})|(?:<=?|below|at most) ?(?P<below>{_VALUE}))"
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
    "write, for example, 'AUC24 in 400-600 mg*h/L over 72-96 h, P(trough > 20) <= 0.1'. "
    "An MIC needs its value, as in 'AUC24/MIC 1 in 400-600', and a time its share, as in 'time below 1 < 10%'. "
    "The measures are AUC, average, peak, trough, 'time above 2', 'time below 1', 'time within 2-3', and a level that "
    "says which it is and when: 'latent at 71.5', 'measured after 1', 'measured at end'"
)


def parse_target(text: str) -> dict[str, Any]:
    """Return the dict of a target from its text.

    The aim comes first, then constraints and perhaps the aim's window, between commas.
    """
    limits.check(len(text), limits.EXPRESSION_CHARACTERS, "characters of a target")
    first, *others = _SEPARATOR.split(" ".join(text.translate(_SYMBOLS).split()))
    aim = _clause(first)
    constraints = []
    for clause in others:
        window = re.fullmatch(_WINDOW, clause, re.IGNORECASE)
        if window and "window" in aim:
            raise PkpredError(f"target: {clause!r} gives the aim a second window")
        if window:
            aim |= _window(window)
        elif preference := _PREFERENCES.get(clause.lower().removeprefix("the ")):
            aim[preference] = True
        else:
            constraints.append(_clause(clause))
    return {**aim, "constraints": constraints}


def _clause(text: str) -> dict[str, Any]:
    """Return the dict of an aim or a constraint, from text such as "P(trough > 20) <= 0.1"."""
    chance = _PROBABILITY.fullmatch(text)
    event = _EVENT.fullmatch(chance["event"] if chance else text)
    if event is None:
        raise PkpredError(f"target: cannot read {text[:200]!r}; {_HELP}")
    parts = event.groupdict() | (chance.groupdict() if chance else {})
    if parts["low"]:
        parts["above"], parts["below"] = _with_one_unit(parts["low"], parts["high"])
    measure = (parts["auc"] or parts["extreme"] or parts["kind"] or f"time_{parts['side']}").lower()
    if measure not in SHARES and "%" in f"{parts['above']}{parts['below']}":
        raise PkpredError(f"target: in {text!r} the range is in %, which only a share of the time can be")
    numbers = ("above", "below", "upper", "per", "free", "after", "at_most", "at_least")
    return {
        "measure": measure,
        **{name: _value(parts[name]) for name in numbers if parts.get(name)},
        **{name: _levels(parts[name]) for name in ("level", "mic") if parts[name]},
        "level_unit": (parts["level_unit"] or parts["mic_unit"] or "").strip() or None,
        "at": "end" if str(parts["at"]).lower() == "end" else parts["at"],
        "output": parts["output"],
        "from_first_dose": bool(parts["at_from_dose"]),
        **_window(event),
    }


def _with_one_unit(low: str, high: str) -> tuple[str, str]:
    """Return the ends of a range such as "40-60%" or "2-3 days", where the unit of the second is that of both."""
    unit = re.fullmatch(rf"{_NUMBER}( ?%|{_UNIT})", high, re.IGNORECASE)
    if unit and re.fullmatch(_NUMBER, low, re.IGNORECASE):
        return low + unit[1], high
    return low, high


def _value(text: str) -> float | str:
    """Return a number, a percentage as a share, or a quantity as its text."""
    if text.endswith("%"):
        return float(text[:-1]) / 100
    return float(text) if re.fullmatch(_NUMBER, text, re.IGNORECASE) else text


def _levels(text: str) -> Any:
    """Return the values and weights of a threshold, from a number, "{1, 2}" or "{1: 0.7, 2: 0.3}"."""
    pairs = [item.partition(":") for item in text.strip("{}").split(",")]
    return {"values": [pair[0] for pair in pairs], "weights": [pair[2] or 1 for pair in pairs]}


def _window(match: re.Match[str]) -> dict[str, Any]:
    if match["first"]:
        origins = {name: True for name in ("from_start", "from_first_dose") if match[name]}
        return {"window": list(_with_one_unit(match["first"], match["last"])), **origins}
    if match["steady"]:
        return {"window": STEADY}
    return {"window": COURSE} if match["course"] else {}


def _value_text(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = zip(value["values"], value["weights"], strict=True)
        return (
            "{" + ", ".join(f"{_value_text(level)}: {_value_text(weight)}" for level, weight in pairs) + "}"
        )
    return value if isinstance(value, str) else f"{value:.12g}"


def write_event(plain: Mapping[str, Any]) -> str:
    """Return the measure, range and window of a target's dict in words."""

    def part(name: str, before: str, after: str = "") -> str:
        return before + _value_text(plain[name]) + after if name in plain else ""

    measure = "AUC" if plain["measure"] == "auc" else plain["measure"].replace("_", " ")
    is_two_sided = "above" in plain and "below" in plain
    window = plain.get("window")
    since = " from first dose" if plain.get("from_first_dose") else ""
    above_sign = " >= " if plain["measure"] in SHARES else " > "
    window_origin = since if window else ""
    words = [
        part("free", "free ", " ") + measure + part("per", "").replace(" ", ""),
        part("level", " ") + part("upper", "-"),
        part("at", " at ") + ("" if window else since) + part("after", " after "),
        part("mic", "/MIC ") + part("level_unit", " ") + part("output", " of "),
        part("above", " in " if is_two_sided else above_sign),
        part("below", "-" if is_two_sided else " < ") + part("unit", "" if plain.get("unit") == "%" else " "),
        _window_text(window),
        " from start" if plain.get("from_start") else window_origin,
    ]
    return "".join(words)


def _window_text(window: Any) -> str:
    if window is None or isinstance(window, str):
        return {None: "", STEADY: f" at {STEADY}", COURSE: " over the course"}[window]
    first, last = map(_value_text, window)
    unit = re.fullmatch(rf"{_NUMBER}( [a-z]+)", last)
    return f" over {first.removesuffix(unit[1]) if unit else first} to {last}"


def write_target(plain: Mapping[str, Any]) -> str:
    """Return a target's dict as the text that `parse_target` reads."""
    text = write_event(plain)
    for name, sign in (("at_most", "<="), ("at_least", ">=")):
        if name in plain:
            text = f"P({text}) {sign} {_value_text(plain[name])}"
    preferences = [words for words, name in _PREFERENCES.items() if plain.get(name)]
    return ", ".join([text, *map(write_target, plain.get("constraints", ())), *preferences])
