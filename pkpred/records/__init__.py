"""Dose records and regimens: what tables mean, checked and held. Nothing here knows of models."""

from pkpred.records.clock import Clock
from pkpred.records.reader import RecordsLike, as_records, read_records
from pkpred.records.records import Records
from pkpred.records.regimen import Regimen, regimen_list

__all__ = ["Clock", "Records", "RecordsLike", "Regimen", "as_records", "read_records", "regimen_list"]
