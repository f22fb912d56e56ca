"""The progress bar of long work."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pkpred.errors import require

_LONG = 2.0  # seconds before a bar appears


def _is_watched() -> bool:
    """Say whether a bar can be shown: tqdm is installed, and output goes to a terminal or a notebook."""
    at_a_screen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return at_a_screen and importlib.util.find_spec("tqdm") is not None


@contextmanager
def progress(wanted: bool | None, unit: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function that is told how much is done, and of what total if that is known.

    If ``wanted`` is None, a bar appears only on long work that somebody is watching.
    """
    due = time.monotonic() + _LONG
    bars: list[Any] = []  # the one bar, once it has appeared

    def is_wanted() -> bool:
        if wanted is None:
            return time.monotonic() >= due and _is_watched()
        return wanted

    def show(done: int, total: int | None) -> None:
        if not bars and is_wanted():
            bars.append(require("tqdm.auto", "studies").tqdm(total=total, initial=done, unit=unit))
        for bar in bars:
            bar.total = total
            bar.update(done - bar.n)

    try:
        yield show
    finally:
        for bar in bars:
            bar.close()
