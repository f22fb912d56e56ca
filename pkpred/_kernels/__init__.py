"""The compiled kernels, in the fastest build that this processor runs.

The environment variable PKPRED_KERNELS names another: baseline, avx2 or avx512.
"""

import importlib
import os
from typing import TYPE_CHECKING

try:
    from pkpred._kernels import baseline
except ImportError as error:
    raise ImportError(
        "pkpred's kernels are not built in this folder: work outside the checkout, or run pip install -e ."
    ) from error

RUNNABLE = baseline.runnable_builds()
BUILD = os.environ.get("PKPRED_KERNELS") or RUNNABLE[-1]
if BUILD not in RUNNABLE:
    raise ImportError(f"PKPRED_KERNELS is {BUILD!r}; this machine runs {', '.join(RUNNABLE)}")

if TYPE_CHECKING:
    from pkpred._kernels import baseline as kernels
else:
    kernels = importlib.import_module(f"{__name__}.{BUILD}")

__all__ = ["BUILD", "RUNNABLE", "kernels"]
