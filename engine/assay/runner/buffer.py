"""Records on their way from the device to the host."""

import time
from collections.abc import Callable

import numpy as np

from assay.store.parts import Piece
from assay.tasks.records import Pending, as_table

FLUSH_SECONDS = 2.0
_FLUSH_RECORDS, _FLUSH_BYTES = 64, 2**24
"""Records wait on the device, where reading them would stall it, until they are this old, many or large.

On a CPU, each one that waits can keep a freed block of activations from being used again.
"""


class RecordBuffer:
    """Gathers batches' records, and gives them to `sink` as one table for each record of a batch."""

    def __init__(self, sink: Callable[[Piece], None]) -> None:
        self._sink = sink
        self._waiting: list[tuple[np.ndarray, list[Pending]]] = []
        self._due = 0.0  # The first batch is flushed at once, so that a wrong set-up shows at once.

    def add(self, samples: np.ndarray, records: list[Pending]) -> None:
        self._waiting.append((samples, records))
        if time.monotonic() >= self._due or self._is_full():
            self.flush()
            self._due = time.monotonic() + FLUSH_SECONDS

    def _is_full(self) -> bool:
        records = [record for _, own in self._waiting for record in own]
        ready = (column for record in records if isinstance(record, dict) for column in record.values())
        return len(records) >= _FLUSH_RECORDS or sum(column.nbytes for column in ready) >= _FLUSH_BYTES

    def discard(self) -> None:
        self._waiting.clear()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        samples = np.concatenate([indices for indices, _ in waiting])
        conditions = zip(*(records for _, records in waiting), strict=True)
        finished = ([each if isinstance(each, dict) else each.result() for each in pieces] for pieces in conditions)
        self._sink([as_table(samples, pieces) for pieces in finished])
