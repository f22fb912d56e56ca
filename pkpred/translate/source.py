"""The text of a model written for another program, and errors that name its file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pkpred import limits
from pkpred.errors import ModelError, PkpredError
from pkpred.text import read_text


def source_text(path: Path) -> str:
    """Return a file's text, as Latin-1 if it cannot be read otherwise.

    Comments are often in some old encoding, which does no harm to the code.
    """
    try:
        try:
            return read_text(path)
        except UnicodeError:
            return read_text(path, "latin_1")
    except UnicodeError:
        raise ModelError("cannot read it: it is not text") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read it: {getattr(error, 'strerror', None) or error}") from None


def model_text(path: Path) -> str:
    """Return the text of a model's file, with ordinary spaces for non-breaking ones. A very long file is refused."""
    text = source_text(path)
    limits.check(len(text), limits.SOURCE_CHARACTERS, "characters")
    return text.replace("\xa0", " ")  # as in code pasted from a page


@contextmanager
def about(place: object) -> Iterator[None]:
    """Name ``place``, such as a file or a line, in any error that is raised within."""
    try:
        yield
    except PkpredError as error:
        raise error.within(place) from None
