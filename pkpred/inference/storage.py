"""Posteriors as plain data, and as one file: a NumPy .npz archive of a JSON header and arrays, with no pickle."""

import dataclasses
import hashlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from pkpred.engine.cohort import join
from pkpred.engine.model_units import one_subject
from pkpred.engine.privacy import stored_names
from pkpred.errors import Finding, Hint, Message, PkpredError, Place
from pkpred.files import write_atomically
from pkpred.inference.accepted import as_accepted
from pkpred.inference.averaging import AnyPosterior, ModelAverage, batch_of, check_posterior
from pkpred.inference.draws import Draws
from pkpred.inference.posterior import Posterior
from pkpred.inference.quality import Quality
from pkpred.inference.weighting import Weighting
from pkpred.records import Records
from pkpred.version import VERSION

FORMAT = 1
_KIND = "pkpred posterior"
_PARTS = ("occasions", "taken", "unseen")
_CHECKSUM = 64  # hexadecimal digits of SHA-256


def without_birth_date(posterior: AnyPosterior) -> AnyPosterior:
    """Return the posterior with the ages of its records as they are stored."""
    if isinstance(posterior, ModelAverage):
        members = tuple((weight, _with_rounded_ages(member)) for weight, member in posterior.members)
        return dataclasses.replace(posterior, members=members)
    return _with_rounded_ages(posterior)


def _with_rounded_ages(posterior: Posterior) -> Posterior:
    cohort = posterior.cohort.with_rounded_ages()
    return (
        posterior
        if cohort is posterior.cohort
        else Posterior(dataclasses.replace(posterior.sample, cohort=cohort))
    )


def _plain_part(part: str | Hint | Place) -> Any:
    """Return a part of a message as JSON takes it. A hint whose value is open has only its option."""
    return part if isinstance(part, str) else {key: x for key, x in part._asdict().items() if x is not ...}


def _part_from_plain(plain: Any) -> str | Hint | Place:
    return plain if isinstance(plain, str) else (Hint if "option" in plain else Place)(**plain)


def to_plain(posterior: AnyPosterior) -> tuple[str, list[np.ndarray]]:
    """Return a JSON header, and for each model an array (1 + rows, draws) of the weights and then the draws."""
    members = []
    arrays = []
    for weight, member in without_birth_date(check_posterior(posterior)).members:
        sample = member.sample
        weighting = member.sample.weighting
        parts: list[Mapping[Any, np.ndarray]] = [sample.by_occasion(), sample.taken, sample.unseen]
        arrays.append(
            np.vstack([weighting.weights, sample.values[0], *(x for part in parts for x in part.values())])
        )
        members.append(
            {
                "weight": weight,
                "model": member.model.to_dict(),
                "records": member.records.only(stored_names(member.model, member.records.others)).to_plain(),
                "names": sample.names,
                **{name: list(part) for name, part in zip(_PARTS, parts, strict=True)},
                "batches": [weighting.bounds.tolist(), weighting.labels.tolist()],
                "exact": weighting.exact,
                "chains": weighting.chains,
                "quality": dataclasses.asdict(member.quality),
                "seed": str(member.seed),
                "notes": [[note.code, note.message] for note in sample.notes[0]],
                "note_parts": [
                    list(map(_plain_part, Message(note.message).parts)) for note in sample.notes[0]
                ],
            }
        )
    header = {
        "kind": _KIND,
        "format": FORMAT,
        "written_by": VERSION,
        "average": isinstance(posterior, ModelAverage),
        "estimated": batch_of(posterior).estimated,
    }
    return json.dumps({**header, "members": members}), arrays


def from_plain(header: str, arrays: list[np.ndarray]) -> AnyPosterior:
    """Return the posterior that `to_plain` took apart."""
    try:
        stored = json.loads(header)
        if stored["kind"] != _KIND:
            raise ValueError("it is of another kind")
        if stored["format"] != FORMAT:
            raise PkpredError(
                f"the posterior has format {stored['format']}, from pkpred {stored['written_by']}; "
                f"this pkpred reads format {FORMAT}, so upgrade it"
            )
        members = tuple(
            (float(m["weight"]), _member_from_plain(m, a))
            for m, a in zip(stored["members"], arrays, strict=True)
        )
        return ModelAverage(members, bool(stored.get("estimated"))) if stored["average"] else members[0][1]
    except (LookupError, TypeError, ValueError) as error:
        raise PkpredError(f"this is not a whole pkpred posterior: {error!r}") from None


def _member_from_plain(stored: Mapping[str, Any], array: np.ndarray) -> Posterior:
    """Return one model's posterior from its part of the header and its array, or raise a ValueError if they are
    damaged.
    """
    array = np.ascontiguousarray(array, np.float64)
    names = tuple(stored["names"])
    bounds, labels = (np.array(part, np.int64) for part in stored["batches"])
    draws = array.shape[1]
    runs_fit = (
        len(bounds) == len(labels) + 1
        and bounds[0] == 0
        and bounds[-1] == draws
        and (np.diff(bounds) >= 0).all()
    )
    batches_fit = not len(labels) or (runs_fit and 0 <= labels.min() <= labels.max() < len(labels))
    if not batches_fit or not np.isfinite(array).all():
        raise ValueError("its draws or batches are damaged")
    if (
        len(array) != 1 + len(names) + sum(len(stored[part]) for part in _PARTS)
        or array[0].min() < 0
        or abs(array[0].sum() - 1) > 1e-9
    ):
        raise ValueError("its draws or weights are damaged")
    quality = Quality(**stored["quality"])
    rows = iter(array[1 + len(names) :])
    equal = bool(array[0].min() == array[0].max())
    weighting = Weighting(
        array[:1],
        np.array([quality.ess], float),
        bounds,
        labels,
        equal,
        bool(stored["exact"]),
        int(stored["chains"]),
    )
    occasions = {(occasion, name): next(rows) for occasion, name in stored["occasions"]}
    taken = {row: next(rows) for row in stored["taken"]}
    unseen = {row: next(rows) for row in stored["unseen"]}
    model, records = as_accepted(stored["model"], Records.from_plain(stored["records"]), names)
    cohort = join(model, one_subject(model, records), names, is_stored=True)
    # Files from 0.2.0 have only the text of each note.
    parts = stored.get("note_parts") or [[message] for _, message in stored["notes"]]
    notes = tuple(
        Finding(code, Message(*map(_part_from_plain, message)))
        for (code, _), message in zip(stored["notes"], parts, strict=True)
    )
    return Posterior(
        Draws.named(
            cohort, array[1 : 1 + len(names)], occasions, weighting=weighting, qualities=[quality], notes=[notes],
            seed=int(stored["seed"]), taken=taken, unseen=unseen,
        )
    )  # fmt: skip


def save(posterior: AnyPosterior, path: str | os.PathLike[str]) -> None:
    """Write a posterior or model average, with its models and records, to one file, all or nothing.

    Columns of the records that a model does not read are left out, and ages are rounded as far as it allows.
    """
    header, arrays = to_plain(posterior)
    with write_atomically(path) as file:
        buffer = io.BytesIO()
        np.savez(buffer, *arrays, header=np.frombuffer(header.encode(), np.uint8))
        with zipfile.ZipFile(buffer, "a") as archive:
            archive.comment = bytes(_CHECKSUM)  # room for it: the comment ends a ZIP archive
        content = buffer.getbuffer()[:-_CHECKSUM]
        file.write(content)
        file.write(hashlib.sha256(content).hexdigest().encode())


def _is_intact(file: BinaryIO) -> bool:
    """Say whether a stored file matches its checksum."""
    file.seek(0)
    content = file.read()
    if content.endswith(b"\0\0"):  # a comment of length 0: the file has only the CRC of each array
        with zipfile.ZipFile(file) as archive:
            return archive.testzip() is None
    return hashlib.sha256(content[:-_CHECKSUM]).hexdigest().encode() == content[-_CHECKSUM:]


def load(path: str | os.PathLike[str]) -> AnyPosterior:
    """Read what `save` wrote."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if not _is_intact(file):
                raise ValueError("it does not match its checksum")
            arrays = [archive[f"arr_{i}"] for i in range(len(archive.files) - 1)]
            return from_plain(archive["header"].tobytes().decode(), arrays)
    except OSError as error:
        raise PkpredError(f"{path}: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        EOFError,
        RuntimeError,
        MemoryError,
    ) as error:
        raise PkpredError(f"{path}: this is not a whole pkpred posterior: {error}") from None
    except PkpredError as error:
        raise error.within(path) from None
