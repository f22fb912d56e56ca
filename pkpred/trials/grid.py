"""A study's [grid]: an arm for every combination of some settings."""

import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from pkpred import arguments, limits
from pkpred.errors import PkpredError, suggest
from pkpred.trials.course import MOST_VALUES

_NESTED = ("start", "adherence")  # a factor may be one of their keys, as start.every


def crossed(
    spec: Mapping[str, Any], arms: Mapping[str, Mapping[str, Any]], keys: Sequence[str]
) -> dict[str, Mapping[str, Any]]:
    """Return by name each of the arms under each combination of the grid's factors, which are among ``keys``."""
    grid = {
        name: _factor_values(name, x, keys) for name, x in arguments.table(spec["grid"], "[grid]").items()
    }
    for name in grid:
        if "." in name and name.partition(".")[0] in grid:
            raise PkpredError(f"[grid] sets both {name} and the whole of its table; leave one out")
    limits.check(max(len(arms), 1) * math.prod(map(len, grid.values())), MOST_VALUES, "arms × grid")
    crossed_arms: dict[str, Mapping[str, Any]] = {}
    for name, arm in (arms or {"": {}}).items():
        for labels in itertools.product(*grid.values()):
            factors = dict(zip(grid, labels, strict=True))
            settings = dict(arm)
            for factor, label in factors.items():
                key, _, part = factor.partition(".")
                if key in arm and not part:
                    raise PkpredError(f"[arms.{name}] and [grid] both set {key}; leave it out of one")
                value = grid[factor][label]
                if part:
                    value = {**arguments.table(settings.get(key, spec.get(key, {})), key), part: value}
                settings[key] = value
            words = [
                f"{factor}={x if isinstance(x, str) else format(x, '.12g')}" for factor, x in factors.items()
            ]
            crossed_arms[", ".join([name, *words] if name else words)] = {**settings, "factors": factors}
    return crossed_arms


def _factor_values(name: str, entry: Any, keys: Sequence[str]) -> dict[Any, Any]:
    """Return a factor's values, by the labels that its column shows."""
    key, _, part = name.partition(".")
    if key not in keys or (part and key not in _NESTED):
        raise PkpredError(f"[grid]: {name!r} is not a key of an arm; {suggest(name, keys)}")
    if isinstance(entry, Mapping):
        choices: dict[Any, Any] = dict(arguments.table(entry, f"[grid] {name}"))
    else:
        values = arguments.listed(entry)
        if not all(isinstance(x, str | Real) for x in values):
            raise PkpredError(
                f"[grid] {name}: values other than numbers and text need names, as in {{ few = ..., many = ... }}"
            )
        label = float if all(isinstance(x, Real) for x in values) else str
        choices = {label(x): x for x in values}
        if len(choices) < len(values):
            raise PkpredError(f"[grid] {name} has the same value twice")
    if not choices:
        raise PkpredError(f"[grid] {name} is empty; give it a value or more")
    return choices


def read_factors(entry: Any, keys: Sequence[str]) -> dict[str, float | str]:
    """Return an arm's label for each factor of the grid, from a study that is written out in full."""
    factors = {}
    for name, label in arguments.table(entry, "factors").items():
        (factors[name],) = _factor_values(name, [label], keys)
    return factors
