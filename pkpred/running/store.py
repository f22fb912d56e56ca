"""A folder of results, which an interrupted run can resume.

manifest.json says whose the results are, parts/ has a Parquet file for each batch, and checksums/ has the
SHA-256 of each part.
"""

import dataclasses
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkpred.engine import random
from pkpred.errors import PkpredError, require, suggest
from pkpred.files import write_atomically
from pkpred.model import Model
from pkpred.records import Records
from pkpred.running.execution import Execution, Job, Span
from pkpred.version import VERSION

FORMAT = 1
Folder = str | os.PathLike[str]
_MANIFEST = "manifest.json"
_LOCK = ".lock"
_PART = re.compile(r"(\d{10})-(\d{10})\.parquet")


def digest(pieces: Any) -> str:
    """Return a fingerprint of some pieces of bytes or text."""
    fingerprint = hashlib.sha256()
    for piece in pieces:
        fingerprint.update(hashlib.sha256(piece.encode() if isinstance(piece, str) else piece).digest())
    return fingerprint.hexdigest()


def records_digest(records: Records, models: Iterable[Model]) -> str:
    """Return a fingerprint of everything in some records that a result of these models can depend on."""
    records = records.only(name for model in models for name in model.columns)

    def content(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return repr(value)
        return repr(value.tolist()) if value.dtype == object else np.ascontiguousarray(value)

    fields = {field.name: getattr(records, field.name) for field in dataclasses.fields(records)}
    fields |= {"others": None, "position": None, "clock": None}
    del fields["account"], fields["held"]
    if np.isnan(records.bound).all():  # as in the fingerprints of format 1
        del fields["bound"]
    groups = (fields, records.others, vars(records.clock) if records.clock else {})

    def pieces() -> Iterator[Any]:
        for group in groups:
            for name, value in group.items():
                yield name
                yield content(value)

    return digest(pieces())


def folder_seed(folder: Folder | None, seed: Any) -> int:
    """Return the seed as given; or else that of the run that the folder holds; or else a fresh one."""
    manifest = None if folder is None else read_manifest(folder)
    return random.resolve_seed(manifest["definition"].get("seed") if manifest and seed is None else seed)


def read_manifest(folder: Folder) -> dict[str, Any] | None:
    """Return the checked manifest of a folder, or None if it has none."""
    if not isinstance(folder, str | os.PathLike):
        raise PkpredError(f"folder is {type(folder).__name__}; it must be a path")
    path = Path(folder) / _MANIFEST
    if not path.is_file():
        return None
    try:
        manifest = json.loads(path.read_text("utf-8"))
    except (OSError, ValueError, RecursionError) as error:
        raise PkpredError(f"{path}: cannot read it: {error}") from None
    if not isinstance(manifest, dict) or not {"format", "pkpred"} <= manifest.keys():
        raise PkpredError(f"{path}: this is not the manifest of a pkpred study")
    if manifest["format"] != FORMAT:
        raise PkpredError(f"{path}: it has format {manifest['format']!r}; this pkpred reads format {FORMAT}")
    for key, kind in {"kind": str, "subjects": int, "definition": dict}.items():
        if not isinstance(manifest.get(key), kind):
            raise PkpredError(f"{path}: it is damaged; {key} is missing or wrong")
    return manifest


@dataclass(frozen=True)
class Store:
    """A results folder. A part is there whole or not at all, so the parts say how far a run has come."""

    folder: Path
    manifest: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Folder) -> "Store":
        """Open a folder that holds results, to read them."""
        manifest = read_manifest(folder)
        if manifest is None:
            raise PkpredError(f"{folder}: there is no {_MANIFEST}, so this is not a folder of results")
        return cls(Path(folder).absolute(), manifest)

    @classmethod
    @contextmanager
    def claim(cls, folder: Folder, manifest: Mapping[str, Any]) -> Iterator["Store"]:
        """Hold a new or empty folder, or one that this same work began. Any other is refused, untouched."""
        require("pyarrow.parquet", "studies")
        filelock = require("filelock", "studies")
        store = cls(Path(folder).absolute(), manifest)
        with ExitStack() as stack:
            try:
                store._check_folder()
                store.folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(store.folder / _LOCK, blocking=False))
                store._check_folder()  # another run may have come and gone before the lock was taken
                store._prepare()
            except filelock.Timeout:
                raise PkpredError(
                    f"{folder}: another run is writing to it; wait for that to end, or choose another folder"
                ) from None
            except OSError as error:
                raise PkpredError(f"{folder}: cannot use it as a folder: {error.strerror or error}") from None
            yield store

    def _check_folder(self) -> None:
        """Refuse a folder that is neither empty nor begun by this same work."""
        # Listed first, since a run that is starting writes its manifest before anything else.
        entries = [entry for entry in self.folder.glob("*") if entry.name != _LOCK]
        stored = read_manifest(self.folder)
        if stored is None:
            if any(not entry.match(f".{_MANIFEST}.*.partial") for entry in entries):
                raise PkpredError(
                    f"{self.folder} is not empty, and holds no study; choose a new or empty folder"
                )
            return
        if changed := _differences(stored, self.manifest):
            raise PkpredError(
                f"{self.folder} holds the results of a different study "
                f"(they differ in {', '.join(changed[:6])}); choose another folder"
            )

    def _prepare(self) -> None:
        """Lay the folder out, and clear away what an interrupted run left."""
        if not (self.folder / _MANIFEST).exists():
            with write_atomically(self.folder / _MANIFEST) as file:
                file.write(json.dumps(self.manifest, indent=1).encode())
        for name in ("parts", "checksums"):
            (self.folder / name).mkdir(exist_ok=True)
        for pattern in (f".{_MANIFEST}.*", "parts/.*.parquet.*", "checksums/.*.sha256.*"):
            for leftover in self.folder.glob(f"{pattern}.partial"):
                leftover.unlink()
        checksums = set(self.folder.glob("checksums/*.sha256"))
        for checksum in checksums - set(map(self._checksum_path, self.finished())):
            checksum.unlink()

    def path(self, span: Span) -> Path:
        """Return the path of the part that holds a span of subjects."""
        return self.folder / "parts" / f"{span[0]:010}-{span[1]:010}.parquet"

    def _checksum_path(self, span: Span) -> Path:
        return self.folder / "checksums" / f"{self.path(span).stem}.sha256"

    def _checksum_line(self, span: Span, content: bytes) -> bytes:
        """Return a part's checksum as the program sha256sum writes and checks it."""
        return f"{hashlib.sha256(content).hexdigest()}  parts/{self.path(span).name}\n".encode()

    def is_intact(self) -> bool:
        """Say whether the folder still holds the work that it held when it was opened."""
        stored = read_manifest(self.folder)
        return stored is not None and not _differences(stored, self.manifest)

    def finished(self) -> list[Span]:
        """Return the spans of subjects that have a part, in order. Parts that overlap are refused."""
        if not self.is_intact():
            raise PkpredError(f"{self.folder} is gone, or now holds the results of a different study")
        matches = (_PART.fullmatch(path.name) for path in self.folder.glob("parts/*.parquet"))
        spans = sorted((int(match[1]), int(match[2])) for match in matches if match)
        for span, following in zip(spans, [*spans[1:], (self.manifest["subjects"], 0)], strict=False):
            if not span[0] < span[1] <= following[0]:
                raise PkpredError(
                    f"{self.path(span)} overlaps the next part or the study's end, as if two runs wrote here "
                    "at once; delete it and run again"
                )
        return spans

    def missing(self) -> list[Span]:
        """Return the spans of subjects that no part holds yet."""
        edges = [0, *(edge for span in self.finished() for edge in span), self.manifest["subjects"]]
        return [(first, last) for first, last in zip(edges[::2], edges[1::2], strict=True) if first < last]

    def fill(self, job: Job, execution: Execution) -> None:
        """Run the subjects that no part holds yet."""
        arrow = require("pyarrow", "studies")
        parquet = require("pyarrow.parquet", "studies")
        for span, frame in execution.run(job, self.missing()):
            part = io.BytesIO()
            parquet.write_table(arrow.Table.from_pandas(frame, preserve_index=False, nthreads=1), part)
            with write_atomically(
                self._checksum_path(span)
            ) as file:  # first, so that no part is ever without it
                file.write(self._checksum_line(span, part.getvalue()))
            with write_atomically(self.path(span)) as file:
                file.write(part.getvalue())

    def _content(self, span: Span) -> bytes:
        """Return the bytes of a part, checked against its checksum if it has one."""
        content = self.path(span).read_bytes()
        checksum = self._checksum_path(span)
        if checksum.exists() and checksum.read_bytes() != self._checksum_line(span, content):
            raise ValueError("it does not match its checksum")
        return content

    def columns(self) -> list[str]:
        """Return the names of the columns, as the first part has them."""
        return list(self.read(self.finished()[:1]).columns)

    def read(self, spans: Sequence[Span], columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the rows of these parts as one table, with all columns or only those named."""
        arrow = require("pyarrow", "studies")
        parquet = require("pyarrow.parquet", "studies")
        if not spans:
            raise PkpredError(f"{self.folder}: no subject is finished yet; run the study again to resume it")
        tables = []
        for span in spans:
            try:
                with parquet.ParquetFile(arrow.BufferReader(self._content(span))) as file:
                    names = file.schema_arrow.names
                    for name in columns or ():
                        if name not in names:
                            raise PkpredError(f"the results have no column {name!r}; {suggest(name, names)}")
                    tables.append(file.read(columns, use_threads=False))
            except (OSError, ValueError, arrow.ArrowException) as error:
                raise PkpredError(
                    f"{self.path(span)}: cannot read it ({error}); delete it and run again to replace it"
                ) from None
        return arrow.concat_tables(tables, promote_options="default").to_pandas()


def _differences(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> list[str]:
    """Return the keys in which two manifests, or their definitions, differ."""
    theirs, ours = ({**manifest, **manifest["definition"], "definition": None} for manifest in (theirs, ours))
    return [key for key in {**ours, **theirs} if json.dumps(ours.get(key)) != json.dumps(theirs.get(key))]


def make_manifest(kind: str, subjects: int, definition: Mapping[str, Any]) -> dict[str, Any]:
    """Return everything that the results depend on, as plain data."""
    return {"format": FORMAT, "pkpred": VERSION, "kind": kind, "subjects": subjects, "definition": definition}
