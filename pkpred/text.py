"""The text of a file, as editors and spreadsheets save it."""

import os
from pathlib import Path


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Return a file's text with every line ending in a plain newline.

    Raises OSError, or UnicodeError if it is not text.
    """
    data = Path(path).read_bytes()
    text: str | None
    try:
        text = data.decode(encoding or "utf_8")  # valid UTF-8 is UTF-8, however odd its characters
    except UnicodeError:
        if encoding:
            raise
        from charset_normalizer import from_bytes

        best_match = from_bytes(data, cp_isolation=["utf_16", "cp1252"]).best()
        text = None if best_match is None else str(best_match)
    if text is None or "\0" in text:
        raise UnicodeError(f"it is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
