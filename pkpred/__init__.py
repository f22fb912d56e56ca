"""Posterior predictive forecasts of drug concentration."""

import lazy_loader

from pkpred import _kernels  # noqa: F401 (so that a broken build is reported at once)
from pkpred.version import VERSION

__version__ = VERSION
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# Without the subpackages, since `from pkpred import *` would otherwise hide Python's own io.
__all__ = ["__version__", *(name for name in _names if name not in ("io", "report"))]
