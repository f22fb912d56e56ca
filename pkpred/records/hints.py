"""The hints that many messages about records give."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from pkpred.errors import RecordsError, hint

A_ZONE = hint("timezone", "Europe/Paris")


def read_as(role: str, header: str | list[str] = "its name") -> str:
    """Return the hint to read the column with this header in this role."""
    return hint("columns", {role: header})


def set_aside(role: str) -> str:
    """Return the hint to read no column in this role."""
    return hint("columns", {role: None})


def either(hints: Iterable[str]) -> str:
    """Join hints with "or". Unlike `str.join`, adding them keeps their options for R and the command line."""
    return reduce(lambda first, second: first + " or " + second, hints)


OTHER_SUBJECT = "name the column that tells them apart, as in " + read_as("ID")


@contextmanager
def taking_no_options(table: str) -> Iterator[None]:
    """Add to an error that names options of the reader that this kind of table cannot be given them."""
    try:
        yield
    except RecordsError as error:
        if not any(remedy.option != "model_units" for remedy in error.hints):
            raise
        remedy = f". {table} takes no such options, so rename, remove or mend the column instead"
        raise RecordsError(error.message + remedy) from None
