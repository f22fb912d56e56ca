"""The form in which a plot's numbers are handed over."""

import pandas as pd

Frames = dict[str, pd.DataFrame]


def labels(**texts: str) -> pd.DataFrame:
    """One row of text."""
    return pd.DataFrame([texts])
