"""Models that were written for other programs are translated here, and never run.

Each language has a folder that follows its code in symbolic terms, and `lowering` makes the `Model` from those.
"""

import re
from collections.abc import Callable
from pathlib import Path

from pkpred.model import Model
from pkpred.translate.mrgsolve.model import read_mrgsolve
from pkpred.translate.nonmem.estimates import LISTINGS
from pkpred.translate.nonmem.model import read_control_stream
from pkpred.translate.rxode2.model import read_rxode2
from pkpred.translate.source import about, source_text


def _read_mod(path: Path) -> Model:
    """Read a .mod file as mrgsolve's if it has one of that program's blocks, and otherwise as NONMEM's."""
    with about(path):
        text = source_text(path)
    is_mrgsolve = re.search(r"(?im)^[ \t]*[$\[][ \t]*(CMT|INIT|PKMODEL)\b", text)
    return read_mrgsolve(path) if is_mrgsolve else read_control_stream(path)


# The reader for each suffix of a file, in lower case.
READERS: dict[str, Callable[[Path], Model]] = {
    **dict.fromkeys((".ctl", ".con", ".nmctl", *LISTINGS), read_control_stream),
    ".mod": _read_mod,
    ".r": read_rxode2,
    ".cpp": read_mrgsolve,
}
