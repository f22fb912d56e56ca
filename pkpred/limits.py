"""Stated limits, well above real use. Input past one is refused before anything is allocated."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pkpred.errors import LimitError

DOSES = 1_000_000  # per subject, after ADDL is expanded
CYCLE = 400  # doses before a regimen repeats: a year of daily ones
OCCASIONS = 100_000  # per subject
VALUES = 500_000_000  # draws x times: 4 GB of latent values
EXPRESSION_CHARACTERS = 4_000
EXPRESSION_DEPTH = 100
OPERATIONS = 20_000  # in a whole model
STATES = 100
SOURCE_CHARACTERS = 1_000_000  # of a model written for another program
SOURCE_WORDS = 50_000  # names, numbers and signs in one block of its code
SOURCE_NAMES = 2_000
UNCERTAIN_DOSES = 8  # with PTAKEN below 1, before the last level: each doubles the cost of a fit
SPREAD_CELLS = 20_000_000  # tests x rows of a long laboratory table
FITTED_EFFECTS = 10_000  # random effects, counting each occasion's: five a day for five years
SLOPES = 50_000_000  # levels x those effects
MODE_EFFECTS = 500  # the same effects, in a search for the mode, whose cost grows as their cube
_SURE_TO_FIT = 10_000_000  # values


def check(count: float, limit: int, what: str, remedy: str = "") -> None:
    """Refuse ``count`` of ``what`` if it is past ``limit``."""
    if count > limit:
        raise LimitError(what + f": {count:,.0f} is past the limit of {limit:,}" + (remedy and "; " + remedy))


def check_values(count: float, what: str, copies: float = 1, remedy: str = "") -> None:
    """Refuse more than VALUES; or fewer, if the system cannot give the memory for so many ``copies`` of them."""
    check(count, VALUES, what, remedy)
    if count * copies > _SURE_TO_FIT:
        try:
            np.empty(int(count * copies))  # never written to, so it costs no time
        except MemoryError:
            cause = f"{what}: {count:,.0f} would take about {8e-9 * count * copies:.1f} GB, more memory than there is"
            raise LimitError(cause + (remedy and "; " + remedy)) from None


@contextmanager
def within_memory(remedy: str) -> Iterator[None]:
    """Turn a lack of memory, which no estimate can rule out, into an error with a remedy. It is also a decorator."""
    try:
        yield
    except MemoryError:
        raise LimitError("this takes more memory than there is; " + remedy) from None
