"""Records on their way from the device to the host. The loop never waits for the batch that a GPU is working on."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from assay.core.devices import marker
from assay.store.parts import Piece
from assay.tasks.records import Pending, as_table

FLUSH_SECONDS = 2.0
_FLUSH_RECORDS, _FLUSH_BYTES = 64, 2**24
"""Records stay on the device until they are this old, many or large.

On a CPU, each one that waits can keep a freed block of activations from being used again.
"""


class _Shipment(NamedTuple):
    """Each condition's records for some samples. They may be read once the GPU has come to `copied`."""

    samples: np.ndarray
    conditions: list[list[Pending]]
    copied: torch.cuda.Event | None

    def has_arrived(self) -> bool:
        futures = (each for records in self.conditions for each in records if not isinstance(each, dict))
        return self.copied is None or (self.copied.query() and all(future.done() for future in futures))


def _sent(records: Sequence[Pending]) -> list[Pending]:
    """Start copying one condition's records to the host."""
    ready = [record for record in records if isinstance(record, dict)]
    if len(ready) < len(records):
        return list(records)
    return [{name: column.to("cpu", non_blocking=True) for name, column in record.items()} for record in ready]


class RecordBuffer:
    """Gathers batches' records, and gives them to `sink` as one table for each record of a batch."""

    def __init__(self, sink: Callable[[Piece], None]) -> None:
        self._sink, self._device = sink, torch.device("cpu")
        self._waiting: list[tuple[np.ndarray, list[Pending]]] = []
        self._shipped = deque[_Shipment]()
        self._due: float | None = None

    def add(self, samples: np.ndarray, records: list[Pending], device: torch.device) -> None:
        self._waiting.append((samples, records))
        self._device = device
        if self._due is None:  # The first batch is read at once, so that a wrong set-up shows at once.
            self.flush()
        elif time.monotonic() >= self._due or self._is_full():
            self._ship()
            self.deliver(most_left=1)

    def _is_full(self) -> bool:
        records = [record for _, own in self._waiting for record in own]
        ready = (column for record in records if isinstance(record, dict) for column in record.values())
        return len(records) >= _FLUSH_RECORDS or sum(column.nbytes for column in ready) >= _FLUSH_BYTES

    def _ship(self) -> None:
        waiting, self._waiting, self._due = self._waiting, [], time.monotonic() + FLUSH_SECONDS
        if waiting:
            samples = np.concatenate([indices for indices, _ in waiting])
            conditions = [_sent(own) for own in zip(*(records for _, records in waiting), strict=True)]
            self._shipped.append(_Shipment(samples, conditions, marker(self._device)))

    def deliver(self, most_left: int = 1) -> None:
        """Give the sink what has arrived, and wait for older shipments while more than `most_left` are under way."""
        while self._shipped and (len(self._shipped) > most_left or self._shipped[0].has_arrived()):
            samples, conditions, copied = self._shipped.popleft()
            if copied:
                copied.synchronize()
            finished = ([each if isinstance(each, dict) else each.result() for each in own] for own in conditions)
            self._sink([as_table(samples, records) for records in finished])

    def discard(self) -> None:
        self._waiting.clear()
        self._shipped.clear()

    def flush(self) -> None:
        self._ship()
        self.deliver(most_left=0)
