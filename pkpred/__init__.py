"""Posterior predictive forecasts of drug concentration."""

from pkpred.records import Records, Regimen, read_records

__all__ = ["Records", "Regimen", "read_records"]
