"""The form in which a plot's numbers are handed over."""

import pandas as pd

Frames = dict[str, pd.DataFrame]


def labels(**texts: str) -> pd.DataFrame:
    """Return the texts of a plot, such as its title, as a frame of one row."""
    return pd.DataFrame([texts])
