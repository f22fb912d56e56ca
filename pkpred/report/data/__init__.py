"""The numbers behind each plot, as named DataFrames. Nothing here draws, so any plotting package can.

Each function also returns ``labels``: one row of text, which for a plot has at least ``title``, ``x`` and ``y``.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
