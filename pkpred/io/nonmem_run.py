"""A whole NONMEM run: its model, its records, and a check against its own results."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.engine.predict import predict
from pkpred.errors import FindingWarning, PkpredError, hint, plain_text
from pkpred.io.nonmem_etas import eta_errors
from pkpred.io.nonmem_records import run_records
from pkpred.model import Model
from pkpred.model.stated_units import with_units
from pkpred.records import Records
from pkpred.tables.nonmem import read_nonmem
from pkpred.tables.results import File, as_path
from pkpred.translate.nonmem.data import Data, read_data
from pkpred.translate.nonmem.model import Translation, translate
from pkpred.translate.nonmem.stream import Stream, first_file
from pkpred.translate.source import about

_PREDICTIONS_WITHIN = 1e-3
_ETAS_WITHIN = 0.01
_SHARE_OF_SUBJECTS = 0.95
_NEGLIGIBLE = 1e-6  # of the largest prediction; below that, NONMEM's integration has no relative accuracy


def read_nonmem_run(
    control: File,
    data: File | None = None,
    results: File | None = None,
    *,
    units: Mapping[str, str] | None = None,
) -> "NonmemRun":
    """Read the model and the records of a NONMEM run.

    Parameters
    ----------
    control
        The control stream, or a listing that begins with it.
    data
        The data file, if it is not where $DATA says or beside the control stream.
    results
        The .ext file or the listing, if it is not beside the control stream and of the same name.
    units
        The units that the run does not state, as in ``{"time": "day"}``. No number is converted.
    """
    path = as_path(control)
    with about(path):
        stream = Stream.read(path)
        rows = read_data(stream, None if data is None else as_path(data))
        translation = translate(stream, rows, None if results is None else as_path(results))
        model = with_units(translation.model, units)
        return NonmemRun(model, run_records(rows, translation), stream, rows, translation)


@dataclass(frozen=True, eq=False, repr=False)
class NonmemRun:
    """The model and the records of a NONMEM run, as `read_nonmem_run` reads them.

    Attributes
    ----------
    model : with the final estimates; its description says so if there are only initial ones.
    records : the rows that $INPUT and $DATA keep, in order, with levels on the natural scale.
    """

    model: Model
    records: Records
    _stream: Stream
    _data: Data
    _translation: Translation

    def __repr__(self) -> str:
        counts = (
            f"{len(self.records.ids):,} subjects and {len(self.records):,} rows of {self._data.path.name}"
        )
        return plain_text(f"NONMEM run with {counts}") + f"\n{self.model!r}"

    def check(self, *, table: File | None = None, phi: File | None = None) -> pd.DataFrame:
        """Compare the model with the run's own PRED and ETAs.

        Parameters
        ----------
        table, phi
            The $TABLE file and the .phi file, if they are not with the run.

        Returns
        -------
        A row for each ``quantity`` that the run has results for, with their ``file``; how many levels or subjects
        were ``compared``; the ``largest`` difference, which is relative for predictions; the ``tolerance``; the
        share ``within`` it; and whether the model ``agrees``, which takes every level, or 95% of the subjects.
        A subject's ETAs are compared with the mode that lies uphill from them, since NONMEM's search is local.
        """
        with warnings.catch_warnings(action="ignore", category=FindingWarning):
            rows = [*self._check_predictions(table), *self._check_etas(phi)]
        if not rows:
            raise PkpredError(
                f"{self._stream.path}: found no table with PRED on every row, and no .phi file of a conditional "
                "method; say where they are with " + hint("table") + " or " + hint("phi")
            )
        return pd.DataFrame(rows)

    def _find(self, name: str) -> Path | None:
        """Return the file ``name`` if it is with the control stream or with the results, and else None."""
        results = self._translation.results
        folders = [*([results.parent] if results else []), self._stream.path.parent]
        return self._stream.beside(name) or first_file(*(folder / Path(name).name for folder in folders))

    def _check_predictions(self, table: File | None) -> Iterator[dict[str, Any]]:
        """Yield the row of the check that compares PRED, if the run has a table with PRED on every row."""
        model = self.model
        records = self.records
        table_paths = map(self._find, self._stream.files("TABLE"))
        # Without variability, as in a simulation of the typical subject, an individual prediction is PRED too.
        varies = model.random.omega.any() or model.occasion.omega.any()
        usable = ["PRED", *(() if varies else self._translation.predictions)]
        for path in [as_path(table)] if table else filter(None, table_paths):
            try:
                nonmem_table = read_nonmem(path)
            except PkpredError:
                if table:
                    raise
                continue
            names = [name for name in usable if name in nonmem_table]
            if names and len(nonmem_table) == len(self._data.lines) and not model.support.names:
                rows = records.is_level & (records.censor == 0)
                if not records.is_level.any():  # a simulation, whose times may be marked by EVID 2
                    rows = np.isin(records.evid, (0, 2) if len(model.outputs) == 1 else 0)
                values = nonmem_table[names[0]].to_numpy()[
                    np.searchsorted(self._data.lines, records.row[rows])
                ]
                errors = self._errors(predict(model, records)["latent"].to_numpy()[rows], values, rows)
                yield _row(names[0], path, errors, _PREDICTIONS_WITHIN, 1)
                return
            if table:
                raise PkpredError(f"{path} needs PRED on each of the run's {len(self._data.lines)} rows")

    def _errors(self, ours: np.ndarray, theirs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the relative difference of each of our predictions from NONMEM's, on the chosen ``rows``."""
        errors = np.zeros(len(ours))
        for name, output in self._translation.outputs.items():
            of_output = (self.records.output[rows] == name.lower()) | (len(self.model.outputs) == 1)
            values = theirs[of_output]
            if base := output.measured.log_base:
                values = np.where(
                    (values == 0) & (ours[of_output] == 0), 0, np.exp(np.minimum(values * base, 700))
                )
            floor = max(_NEGLIGIBLE * np.abs(values).max(initial=0), 1e-300)
            errors[of_output] = np.abs(ours[of_output] - values) / np.maximum(np.abs(values), floor)
        return errors

    def _check_etas(self, phi: File | None) -> Iterator[dict[str, Any]]:
        """Yield the row of the check that compares ETAs, if the run has a .phi file that holds modes."""
        results = self._translation.results or self._stream.path
        path = as_path(phi) if phi else self._find(f"{results.stem}.phi")
        errors = eta_errors(path, self._stream, self._translation, self.records) if path else None
        if path and errors is not None:
            yield _row("ETA", path, errors, _ETAS_WITHIN, _SHARE_OF_SUBJECTS)


def _row(quantity: str, path: Path, errors: np.ndarray, tolerance: float, share: float) -> dict[str, Any]:
    """Return one row of a check's table. The model agrees if ``share`` of the errors are within the tolerance."""
    within = float(np.mean(errors <= tolerance)) if len(errors) else 0.0
    return {
        "quantity": quantity,
        "file": path.name,
        "compared": len(errors),
        "largest": errors.max(initial=0),
        "tolerance": tolerance,
        "within": within,
        "agrees": within >= share,
    }
