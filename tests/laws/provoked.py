"""A pytest plugin that notes each refusal of files that some tests provoke, for law 5 to try its remedies."""

import os
import pickle
from pathlib import Path

import pkpred as pk

_refusals = []
_read_records = pk.read_records


def _noting(source, **options):
    try:
        return _read_records(source, **options)
    except pk.RecordsError as error:
        if error.hints and not isinstance(source, pk.Records):
            _refusals.append((source, options))
        raise


def pytest_configure():
    pk.read_records = _noting


def pytest_unconfigure():
    Path(os.environ["PKPRED_REFUSALS"]).write_bytes(pickle.dumps(_refusals))
