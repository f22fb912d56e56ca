"""What a regimen should achieve: an aim, and constraints on probabilities."""

import dataclasses
import datetime as dt
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from pkpred import arguments
from pkpred.dosing.target_text import COURSE, SHARES, STEADY, parse_target, write_event, write_target
from pkpred.dosing.target_units import Wording, in_numbers, in_words, units_apart
from pkpred.dosing.thresholds import read_threshold
from pkpred.errors import PkpredError, hint, plain_text, suggest
from pkpred.model import Model
from pkpred.quantities import quantity_of

FORMAT = 1
_ENOUGH = 0.9  # for a one-sided aim that states no probability
LEVELS = ("latent", "measured")
MEASURES = ("auc", "average", "peak", "trough", *SHARES, *LEVELS)


@dataclass(frozen=True, repr=False)
class Target:
    """A range for one measure of exposure, with constraints.

    A number is in the model's units. A level, an area or a time may be text with its own, such as "78 mg*h/L".

    ``Target.parse("AUC24 in 400-600, P(trough > 20) <= 0.1")`` is
    ``Target("auc", per=24, above=400, below=600, constraints=[Target("trough", above=20, at_most=0.1)])``.

    Parameters
    ----------
    measure
        "auc", "average", "peak" or "trough" of the latent curve; "time_above", "time_below" or "time_within", a
        share of the window from 0 to 1; or a level at one time, "latent" or "measured".
    above, below, unit
        The range, of which give one end or both; and their unit.
    per
        Scales an AUC to this length of time. Without it the AUC is that of the window, which must be stated.
    level, upper, level_unit
        What a time is above or below: a number, a list of equally likely values, ``{value: weight}``, or
        ``{"values": [...], "weights": [...]}``. "time_within" is from ``level`` to ``upper``. Their unit is also
        that of ``mic``.
    mic, free
        Any other measure is divided by ``mic``, given like ``level``. ``free`` is the unbound share.
    at, after
        When a level is taken: ``at`` a time of the records or at the "end" of the window, or a length of
        time ``after`` the window starts. At steady state the window runs from one dose to the next.
    window, from_start
        (start, end), with the real dose history; "steady state"; or "course", from the first dose until the last is
        eliminated. With ``from_start`` the two times count from the start of the regimens. An aim's default is the
        steady state, and a constraint's the aim's.
    from_first_dose
        The numbers of ``window`` or ``at`` count from the first recorded dose.
    output
        Which output, for a model that has several. A constraint's default is the aim's.
    at_least, at_most
        Bounds on the probability of the range; a constraint needs one. An aim with ``at_least`` asks for
        the lowest dose that reaches this probability, in place of the highest probability. A one-sided aim
        without it asks for the lowest dose that reaches 0.9, or that comes nearest.
    shortest_interval, longest_interval
        Keep to the shortest interval at which some regimen meets the constraints; or to the longest at which one
        meets the aim too.
    constraints
        Targets, or their dicts or text.
    """

    measure: str
    _: dataclasses.KW_ONLY
    # Each end of the range and of the levels is a float once it is checked, and its unit stands apart.
    above: Any = None
    below: Any = None
    unit: str | None = None
    per: Any = None
    level: Any = None
    upper: Any = None
    mic: Any = None
    level_unit: str | None = None
    free: float = 1.0
    at: Any = None
    after: Any = None
    window: Any = None
    from_start: bool = False
    from_first_dose: bool = False
    output: str | None = None
    at_least: float | None = None
    at_most: float | None = None
    shortest_interval: bool = False
    longest_interval: bool = False
    constraints: Any = ()
    description: str = ""
    _wording: Wording | None = dataclasses.field(default=None, compare=False)

    def __post_init__(self) -> None:
        arguments.choice(self.measure, "target: measure", MEASURES)
        vars(self).update(units_apart(vars(self), ("above", "below"), "unit"))
        vars(self).update(units_apart(vars(self), ("level", "upper", "mic"), "level_unit"))
        most = 1 if self.is_share and self.unit is None else float("inf")
        ranges = {"above": (0, most), "below": (0, most), "upper": (0,), "per": (1e-9,), "after": (0,)}
        for name, bounds in (ranges | {"free": (1e-9, 1), "at_least": (0, 1), "at_most": (0, 1)}).items():
            if (value := getattr(self, name)) is not None:
                quantity = quantity_of(value) if name in ("per", "after") else None
                value = arguments.between(quantity.value if quantity else value, f"target: {name}", *bounds)
                vars(self)[name] = str(quantity) if quantity else value
        for name in ("from_start", "from_first_dose", "shortest_interval", "longest_interval"):
            vars(self)[name] = arguments.flag(getattr(self, name), f"target: {name}")
        vars(self).update(
            level=None if self.level is None else read_threshold(self.level, "target: level"),
            mic=None if self.mic is None else read_threshold(self.mic, "target: mic"),
            at=None if self.at is None else _time(self.at, "at"),
            window=_window(self.window),
            constraints=tuple(map(_constraint, arguments.listed(self.constraints))),
        )
        for broken, rule in self._rules():
            if broken:
                raise PkpredError(f"target: {rule}")

    def _rules(self) -> list[tuple[bool, str]]:
        """Return for each rule of a valid target whether this one breaks it, and what to say if so."""
        times = (self.at is not None) + (self.after is not None)
        return [
            (self.above is None and self.below is None, "give a range: above, below or both"),
            (
                self.above is not None and self.below is not None and self.above >= self.below,
                f"no value lies above {self.above} and below {self.below}",
            ),
            (
                not all(isinstance(text, str) for text in (self.output or "", self.description)),
                "output and description must be text",
            ),
            (self.per is not None and self.measure != "auc", "per is only for an AUC"),
            (self.is_share and self.level is None, f"{self.measure} needs a level"),
            (
                not self.is_share and self.level is not None,
                "level is only for time_above, time_below and time_within",
            ),
            (self.is_share and self.mic is not None, f"give {self.measure} its MIC as level"),
            (
                (self.measure == "time_within") != (self.upper is not None),
                "a second level, upper, is for time_within, which needs it, as in 'time within 2-3 > 70%'",
            ),
            (
                self.upper is not None and not (isinstance(self.level, float) and self.level < self.upper),
                "time_within needs one level that is below upper",
            ),
            (
                self.level_unit is not None and not (self.level or self.mic),
                "level_unit is for a level or an MIC",
            ),
            (
                self.shortest_interval and self.longest_interval,
                "seek the shortest interval or the longest, not both",
            ),
            (self.measure == "measured" and self.mic is not None, "a measured level takes no mic"),
            (self.measure in LEVELS and times != 1, f"a {self.measure} level needs one of at and after"),
            (self.measure not in LEVELS and times > 0, "at and after are for a latent or measured level"),
            (self.at_least is not None and self.at_most is not None, "give at_least or at_most, not both"),
            (
                self.from_start
                and not (isinstance(self.window, tuple) and all(map(_is_elapsed, self.window))),
                "from_start needs a window of two numbers",
            ),
            (
                self.from_start and self.from_first_dose,
                "times count from the start or from the first dose, not both",
            ),
            (
                self.from_first_dose
                and not all(map(_is_elapsed, self.window if isinstance(self.window, tuple) else [self.at])),
                "from_first_dose needs numbers, as a window or as at",
            ),
        ]

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Read a target from text such as "AUC24 in 400-600 over 72-96, P(trough > 20) <= 0.1"."""
        if not isinstance(text, str):
            raise PkpredError(f"Target.parse takes text, not {type(text).__name__}")
        return _parsed(text)

    @classmethod
    def from_dict(cls, spec: Mapping[str, Any]) -> "Target":
        """Make a target from a dict of its arguments, as in a model's [targets] table."""
        table = arguments.table(spec, "target", ("format", *_DEFAULTS))
        fields = {key: value for key, value in table.items() if value is not None}
        if fields.pop("format", FORMAT) != FORMAT:
            raise PkpredError(f"the target has format {spec['format']!r}; this pkpred reads format {FORMAT}")
        return cls(fields.pop("measure", None), **fields)

    def to_dict(self) -> dict[str, Any]:
        """Return the dict that `from_dict` takes, fit for JSON and TOML. Defaults are left out."""
        return {"format": FORMAT, **self._as_dict()}

    def _as_dict(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as plain values."""
        plain = {name: getattr(self, name) for name in _DEFAULTS if getattr(self, name) != _DEFAULTS[name]}
        for name in plain.keys() & {"level", "mic"}:
            if isinstance(plain[name], tuple):
                values, weights = map(list, zip(*plain[name], strict=True))
                plain[name] = {"values": values, "weights": weights}
        if isinstance(self.window, tuple):
            plain["window"] = list(self.window)
        if self.constraints:
            plain["constraints"] = [constraint._as_dict() for constraint in self.constraints]
        return plain

    @property
    def is_share(self) -> bool:
        """Whether the measure is a share of the window."""
        return self.measure in SHARES

    @property
    def is_random(self) -> bool:
        """Whether a level or an MIC of the aim or of a constraint is a distribution."""
        return any(isinstance(part.level or part.mic, tuple) for part in (self, *self.constraints))

    @property
    def is_steady(self) -> bool:
        """Whether the aim and all the constraints are judged at steady state."""
        return all(
            part.window in (None, STEADY) and part.at in (None, "end") for part in (self, *self.constraints)
        )

    @property
    def enough(self) -> float | None:
        """The probability that the lowest dose is sought for; None if the aim is the likeliest dose in a range."""
        if self.at_least is None and None in (self.above, self.below):
            return _ENOUGH
        return self.at_least

    @property
    def counts_from_doses(self) -> bool:
        """Whether a time of the aim or of a constraint counts from the subject's first dose."""
        return any(part.from_first_dose or part.window == COURSE for part in (self, *self.constraints))

    @property
    def event(self) -> str:
        """The measure and its range, in words: "trough > 20"; with their units, once it has met a model."""
        return _event(self, self._wording)

    def __str__(self) -> str:
        """Return the text that `parse` reads."""
        return plain_text(write_target(self._as_dict()))

    def __repr__(self) -> str:
        return f"Target.parse({str(self)!r})"


_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Target) if field.name != "_wording"}
TargetLike: TypeAlias = Target | str | Mapping[str, Any]
"""A target, its text, its dict, or the name of one of the model's."""


@lru_cache(maxsize=64)
def _parsed(text: str) -> Target:
    return Target.from_dict(parse_target(text))


@lru_cache(maxsize=256)
def _event(target: Target, wording: Wording | None) -> str:
    """Word a target's event. Equal targets may differ in their ``wording``, which is therefore part of the key."""
    return write_event(worded(target)._as_dict())


def _is_elapsed(time: Any) -> bool:
    return type(time) is float or quantity_of(time) is not None


def _time(value: Any, name: str) -> float | str:
    """Return a time that a target states as a number, or as the text of a quantity or a date."""
    if quantity := quantity_of(value):
        return str(quantity)
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, dt.date):
        return value.isoformat()
    if not isinstance(value, str):
        return arguments.number(value, f"target: {name}")
    try:
        return arguments.number(float(value), f"target: {name}")
    except ValueError:
        return value


def _window(stated: Any) -> Any:
    """Return a stated window as None, STEADY, COURSE or a pair of times."""
    if stated is None or (isinstance(stated, str) and stated in (STEADY, COURSE)):
        return stated
    ends = arguments.listed(stated)
    if len(ends) != 2:
        raise PkpredError(
            f"target: window is {stated!r}; it must be a start and an end, {STEADY!r} or {COURSE!r}"
        )
    return tuple(_time(end, "window") for end in ends)


def read_target(stated: Any) -> Target:
    """Return a `Target` from one that is stated as such, as text or as a dict."""
    if isinstance(stated, Target):
        return stated
    return Target.parse(stated) if isinstance(stated, str) else Target.from_dict(stated)


def _constraint(stated: Any) -> Target:
    """Read a target, and refuse it if it cannot be a constraint."""
    constraint = read_target(stated)
    if constraint.constraints:
        raise PkpredError("target: a constraint cannot have constraints of its own")
    if constraint.shortest_interval or constraint.longest_interval:
        raise PkpredError("target: the shortest or longest interval is for the aim, not for a constraint")
    if constraint.at_least is None and constraint.at_most is None:
        raise PkpredError(
            f"target: the constraint {constraint.event!r} needs a probability (at_most or at_least), "
            f"as in 'P({constraint.event}) <= 0.1' or '>= 0.9'"
        )
    return constraint


def as_target(
    stated: Any,
    model: Model,
    window: Any = None,
    from_start: bool = False,
    output: str | None = None,
    *,
    default_output: str | None = None,
) -> Target:
    """Return a target in the model's units, from itself, its dict, its text or its name in the model.

    A ``window`` replaces the aim's. An ``output`` or a ``window`` that the target would pass over is an error.
    The ``default_output`` is only for a target that names none.
    """
    if isinstance(stated, str) and stated in model.targets:
        stated = model.targets[stated]
    elif isinstance(stated, str) and stated.isidentifier():
        raise PkpredError(
            f"model {model.name} has no target {stated!r} ({suggest(stated, model.targets)}); "
            "or state one, such as 'AUC24 in 400-600'"
        )
    target = read_target(stated)
    if target.at_most is not None:
        raise PkpredError(
            "target: at_most is for a constraint; state the aim first, as in 'AUC24 in 400-600'"
        )
    if output is not None and target.output not in (None, output):
        raise PkpredError(
            f"the target is of {target.output}, and not of {output}; give " + hint("output", target.output)
        )
    if window is not None or from_start:
        target = _with_window(worded(target), window, from_start)
    return in_model_units(target, model, output or default_output)


def _with_window(target: Target, window: Any, from_start: bool) -> Target:
    """Return a target with another window, or refuse one that would change nothing."""
    constraints = [part for part in target.constraints if part.window is None]
    if all(part.at not in (None, "end") for part in (target, *constraints)):
        raise PkpredError(f"target: {target.event!r} has its own time, so a window would change nothing")
    return dataclasses.replace(
        target,
        window=target.window if window is None else window,
        from_start=from_start,
        from_first_dose=False,
    )


def in_model_units(
    target: Target, model: Model, output: str | None = None, aim: Target | None = None
) -> Target:
    """Return a target, or a constraint of an ``aim``, with numbers in a model's units. It keeps how to word them."""
    target = worded(target)
    output = target.output or output
    is_output_open = output is None and len(model.outputs) > 1 and not (target.unit or target.level_unit)
    unit = "" if is_output_open else model.output_named(output).unit
    window = aim.window if aim and target.window is None else target.window
    suits_course = target.measure in ("auc", "peak") and not target.per
    if window == COURSE and not suits_course and target.at in (None, "end"):
        raise PkpredError(
            f"target: a course runs until the drug is gone, so it has a whole AUC and a peak, but no {target.event!r}; "
            "give that a window of its own, or 'at steady state'"
        )
    numbers, wording = in_numbers(vars(target), model.units, unit, window)
    constraints = [in_model_units(constraint, model, output, target) for constraint in target.constraints]
    return dataclasses.replace(target, **numbers, constraints=constraints, _wording=wording)


def worded(target: Target) -> Target:
    """Return a target with the units that it was stated in, or else those of the model that it has met."""
    if target._wording is None:
        return target
    constraints = list(map(worded, target.constraints))
    return dataclasses.replace(
        target, **in_words(vars(target), target._wording), constraints=constraints, _wording=None
    )


def direction(target: Target) -> int:
    """Return 1 if a target's measure rises with its output, -1 if it falls, and 0 if it may do either."""
    return {"time_below": -1, "time_within": 0}.get(target.measure, 1)
