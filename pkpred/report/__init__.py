"""Plots and the HTML report belong here. They show results, and decide nothing.

matplotlib and Jinja2 are imported only when something is drawn or written.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
