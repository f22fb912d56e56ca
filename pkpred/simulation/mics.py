"""Puts each MIC of a question about attainment into its target."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pkpred.dosing.target import Target, as_target
from pkpred.dosing.thresholds import Threshold, read_threshold
from pkpred.errors import PkpredError, hint
from pkpred.simulation.design import Design

# MIC with no value after it, or a multiple of that.
_BARE_MIC = re.compile(r"(?:(?P<times>\d+(?:\.\d+)?) ?[*x×] ?)?\bMIC\b(?!\s*[\d.{])", re.IGNORECASE)


def read_aims(
    design: Design, target: Any, mic: Any
) -> tuple[list[Target], list[float | None], np.ndarray | None]:
    """Return the target at each MIC, those MICs, and their weights if they have any."""
    bare = isinstance(target, str) and _BARE_MIC.search(target)
    if bare and mic is None:
        raise PkpredError(
            "target: MIC has no value; write it, as in 'AUC24/MIC 1 >= 400', or give " + hint("mic")
        )
    # Reading it at two MICs shows whether the text's bare MIC is the target's threshold.
    aim, other = (
        as_target(_with_mic(target, value) if bare else target, design.model, output=design.output)
        for value in (1, 2)
    )
    model = design.model
    mic = model.units.levels(mic, "mic", model.output_named(aim.output or design.output).unit)
    threshold = _threshold(aim) if mic is None else read_threshold(mic, "mic")
    if threshold is None:
        return [aim], [None], None
    if aim.measure == "measured":
        raise PkpredError("target: a measured level takes no " + hint("mic"))
    listed_mics, counts = np.array(_pairs(threshold)).T
    values, positions = np.unique(listed_mics, return_inverse=True)
    weighted = isinstance(threshold, tuple) and (mic is None or counts.min() != 1 or counts.max() != 1)
    lists_isolates = len(values) < len(listed_mics)
    weighted = weighted or isinstance(mic, Mapping) or lists_isolates
    aims = [
        as_target(_with_mic(target, value), design.model, output=design.output) if bare else aim
        for value in values.tolist()
    ]
    if _threshold(aim) == _threshold(other):
        aims = [
            _at_mic(target_at_mic, value) for target_at_mic, value in zip(aims, values.tolist(), strict=True)
        ]
    return aims, values.tolist(), np.bincount(positions, counts) / counts.sum() if weighted else None


def _with_mic(text: str, mic: float) -> str:
    """Return a target's text with this value wherever MIC has none."""

    def valued(match: re.Match[str]) -> str:
        value = repr(mic * float(match["times"] or 1))
        return f"MIC {value}" if text[: match.start()].rstrip().endswith("/") else value

    return _BARE_MIC.sub(valued, text)


def _threshold(target: Target) -> Threshold | None:
    """Return what an MIC takes the place of: the level of a time above or below, or else the target's own MIC."""
    return target.level if target.is_share else target.mic


def _pairs(threshold: Threshold | None) -> Sequence[tuple[Any, float]]:
    """Return each value of a threshold with its weight."""
    return threshold if isinstance(threshold, tuple) else [(threshold, 1.0)]


def _at_mic(target: Target, mic: float | None) -> Target:
    """Return a target with this MIC as its threshold."""
    changes: dict[str, Any] = {"level" if target.is_share else "mic": mic}
    return dataclasses.replace(target, **changes)


@lru_cache(maxsize=256)
def at_each_mic(target: Target) -> list[tuple[Target, float]]:
    """Return a target at each value of its threshold, with that value's share of the weight."""
    pairs = _pairs(_threshold(target))
    total = sum(weight for _, weight in pairs)
    return [(_at_mic(target, mic), weight / total) for mic, weight in pairs]


def event_in_words(events: list[str], mics: Sequence[float | None]) -> str:
    """Return one wording for an event that is worded at each MIC, with "MIC" or a multiple in place of the number."""

    def named(match: re.Match[str]) -> str:
        assert mics[0] is not None
        times = float(match[1]) / mics[0]
        return "MIC" if math.isclose(times, 1) else f"{times:g} × MIC"

    if len(set(events)) == 1:
        return events[0]
    return re.sub(
        r"(?:(?<=/)MIC |(?<=time above )|(?<=time below ))([\d.e+-]+)(?: [^\s<>]+/\S+)?", named, events[0]
    )
