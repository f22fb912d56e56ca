"""Files and data frames become tables of cells here, and cells become numbers and dates.

What a column means belongs in `pkpred.reading`. Nothing here knows of doses.
"""

from pkpred.tables.files import read_sheets, read_table
from pkpred.tables.table import Table, frame_table

__all__ = ["Table", "frame_table", "read_sheets", "read_table"]
