"""Dose records and regimens: reading, checking and holding them. Nothing here knows of models."""

from pkpred.records.clock import Clock
from pkpred.records.reader import as_records, read_records
from pkpred.records.records import Records
from pkpred.records.regimen import Regimen, regimen_list
from pkpred.records.table import Table, read_table

__all__ = ["Clock", "Records", "Regimen", "Table", "as_records", "read_records", "read_table", "regimen_list"]
