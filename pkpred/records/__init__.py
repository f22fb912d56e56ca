"""The data types of dosing: checked records, their clock, and regimens.

What belongs here holds, slices, converts or stores such data, and finds a covariate among its usual names. Working out
what a table means belongs in `pkpred.reading`. Nothing here knows of models.
"""

from pkpred.records.clock import Clock
from pkpred.records.records import Records
from pkpred.records.regimen import Regimen, regimen_list

__all__ = ["Clock", "Records", "Regimen", "regimen_list"]
