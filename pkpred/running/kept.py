"""Posterior draws that are kept, so that later questions about the same subjects need no new fit."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pkpred.errors import PkpredError
from pkpred.inference.batch import Batch
from pkpred.inference.fit import GroupResult
from pkpred.records import Records

MOST_KEPT_BYTES = 256_000_000


class KeptDraws:
    """The posteriors of the subjects of one data set, by ID, for as many as fit in `MOST_KEPT_BYTES`.

    A subject that is not here is fitted again, which gives the same draws. So a pickle holds none of them.
    """

    def __init__(self) -> None:
        self.bytes = 0
        self._places: dict[Any, tuple[Batch, int]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptDraws, ()

    def batches(
        self, records: Records, fit: Callable[[Records], Iterator[GroupResult[Batch]]]
    ) -> Iterator[GroupResult[Batch]]:
        """Yield what ``fit`` would yield for these records, and call it only for the subjects that are not kept."""
        groups: dict[Batch | None, list[tuple[int, int]]] = {}
        for subject, id in enumerate(records.ids):
            kept_batch, position = self._places.get(id, (None, 0))
            groups.setdefault(kept_batch, []).append((subject, position))
        for kept_batch, members in groups.items():
            subjects, positions = np.array(members).T
            if kept_batch is not None:
                yield subjects, kept_batch.pick(positions)
                continue
            for fitted, batch in fit(records.pick(subjects)):
                if not isinstance(batch, PkpredError):
                    self._keep(batch)
                yield subjects[fitted], batch

    def _keep(self, batch: Batch) -> None:
        """Keep a batch's draws if there is room for them."""
        arrays = []
        for draws in batch.members:
            arrays += [draws.values, draws.weighting.weights, draws.occasions]
            arrays += [*draws.taken.values(), *draws.unseen.values()]
        size = sum(array.nbytes for array in arrays)
        with self._lock:
            if self.bytes + size <= MOST_KEPT_BYTES:
                self.bytes += size
                self._places |= {id: (batch, position) for position, id in enumerate(batch.records.ids)}
