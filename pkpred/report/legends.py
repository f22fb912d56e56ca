"""Fits the names of a legend into a few lines, so that it leaves its panel room. R's plots use this too."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

_KEY = 0.4  # inches: the width of an entry's line or marker
_LETTER = 0.06  # inches, in small type
_MOST_COLUMNS = 5
_LEAST_LETTERS = 24  # of a name that is cut to make way for a further column
_GAP = "…"


class LegendLayout(NamedTuple):
    """The ``labels`` of the first entries, in so many ``columns``, and the number of entries ``left_out``."""

    labels: list[str]
    columns: int
    left_out: int


def legend_layout(names: Sequence[str], inches: float = 6.0, lines: int = 8) -> LegendLayout:
    """Lay out a legend of this width in no more than so many lines. Names are wrapped, and cut only if they must be."""
    lengths = [len(name) for name in names]

    def letters(columns: int) -> int:
        """Return how many letters fit in each of so many columns."""
        return max(int(((inches + 0.3) / columns - _KEY) / _LETTER), 8)

    def fits(columns: int) -> bool:
        """Say whether the names fit in so many columns with none wrapped or cut."""
        return sum(_KEY + _LETTER * part.max() for part in np.array_split(lengths, columns)) <= inches + 0.3

    counts = range(1, min(len(names), _MOST_COLUMNS) + 1)
    uncut_columns = max(filter(fits, counts), default=0)
    if len(names) <= uncut_columns * lines:
        return LegendLayout(list(names), uncut_columns, 0)
    legible_columns = max((count for count in counts if letters(count) >= _LEAST_LETTERS), default=1)
    most_columns = max(uncut_columns, legible_columns)
    columns = min(-(-len(names) // lines), most_columns)
    shown_count = len(names) if len(names) <= columns * lines else columns * lines - 1
    if columns <= uncut_columns:
        return LegendLayout(list(names[:shown_count]), columns, len(names) - shown_count)
    width = letters(columns)
    entries_in_a_column = -(-shown_count // columns)
    height = max(lines // entries_in_a_column, 1)
    wrapped = [textwrap.wrap(name, width) for name in names]
    if max(map(len, wrapped)) <= height:
        return LegendLayout(
            ["\n".join(parts) for parts in wrapped[:shown_count]], columns, len(names) - shown_count
        )
    if (shorter := short_names(names, width)) != list(names):
        return legend_layout(shorter, inches, lines)
    return LegendLayout(shorter[:shown_count], columns, len(names) - shown_count)


def short_names(names: Sequence[str], width: int) -> list[str]:
    """Return names that still differ, and are no longer than ``width``. What all of them share is left out first."""
    if max(map(len, names)) <= width:
        return list(names)
    labels = [_cut(name, width) for name in _without_shared_words(names)]
    if len(set(labels)) < len(labels):
        labels = [_cut(f"{number}. {label}", width) for number, label in enumerate(labels, 1)]
    return labels


def _without_shared_words(names: Sequence[str]) -> list[str]:
    """Return the names with a mark for each run of words that all of them have, less its first word, such as a unit."""
    counts = Counter(word for name in names for word in set(name.split()))
    shortened = []
    for name in names:
        words: list[str] = []
        for is_shared, run in groupby(name.split(), lambda word: counts[word] == len(names) > 1):
            run_words = list(run)
            words += [*run_words[: bool(words)], _GAP] if is_shared and len(run_words) > 2 else run_words
        shortened.append(" ".join(words))
    return shortened


def _cut(name: str, width: int) -> str:
    """Return a name with its middle left out, if it is longer than ``width``."""
    half = (width - 1) // 2
    return name if len(name) <= width else name[:half] + _GAP + name[-half:]
