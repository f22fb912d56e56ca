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
    """Users of NONMEM and of mrgsolve both end their files in .mod."""
    with about(path):
        text = source_text(path)
    is_mrgsolve = re.search(r"(?im)^[ \t]*[$\[][ \t]*(CMT|INIT|PKMODEL)\b", text)
    return read_mrgsolve(path) if is_mrgsolve else read_control_stream(path)


# By a file's suffix, in lower case.
READERS: dict[str, Callable[[Path], Model]] = {
    **dict.fromkeys((".ctl", ".con", ".nmctl", *LISTINGS), read_control_stream),
    ".mod": _read_mod,
    ".r": read_rxode2,
    ".cpp": read_mrgsolve,
}
