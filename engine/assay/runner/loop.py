"""The loop: every batch goes through one step, and the step's records go to one sink."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch

from assay.core.errors import InputError
from assay.data.batch import Batch
from assay.models.network import out_of_memory
from assay.tasks.records import Pending, as_table

Step = Callable[[Batch], Iterable[Pending]]
"""Gives a batch's record for each condition, always in the same order."""

Sink = Callable[[Sequence[pa.Table]], None]
"""Takes a table for each condition, all about the same samples."""

FLUSH_SECONDS = 2.0
_FLUSH_RECORDS, _FLUSH_BYTES = 64, 2**24
"""Records wait on the device, where reading them would stall it, until they are this old, many or large.

On a CPU, each one that waits can keep a freed block of activations from being used again.
"""

_BATCH_PIXELS = {"cpu": 32 * 224 * 224, "cuda": 256 * 224 * 224}
"""A CPU is fastest while activations fit its cache; a GPU needs enough work for each launch."""


def default_batch_size(pixels_per_image: int, device: torch.device) -> int:
    return int(np.clip(_BATCH_PIXELS[device.type] // pixels_per_image, 1, 256 if device.type == "cpu" else 2048))


class Loop:
    """Runs `step`, which gives `conditions` records per batch. Out of memory halves `batch_size`, for good."""

    def __init__(
        self, step: Step, conditions: int, batch_size: int, sink: Sink, advance: Callable[[float], None]
    ) -> None:
        self.batch_size = batch_size
        self._step, self._conditions, self._sink, self._advance = step, conditions, sink, advance
        self._waiting: list[tuple[np.ndarray, list[Pending]]] = []

    def run(self, batches: Iterable[Batch]) -> None:
        for _ in self.steps(batches):
            pass

    def steps(self, batches: Iterable[Batch]) -> Iterator[int]:
        """Run batch by batch, yielding each one's length."""
        due = 0.0  # The first batch is flushed at once, so that a wrong set-up shows at once.
        try:
            for batch in batches:
                for finished in self._stepped(batch):
                    self._waiting.append(finished)
                    if time.monotonic() >= due or self._full():
                        self._flush()
                        due = time.monotonic() + FLUSH_SECONDS
                yield len(batch)
        except InputError:
            self._waiting.clear()
            raise
        finally:
            self._flush()

    def _full(self) -> bool:
        records = [record for _, own in self._waiting for record in own]
        return (
            len(records) >= _FLUSH_RECORDS
            or sum(column.nbytes for record in records if isinstance(record, dict) for column in record.values())
            >= _FLUSH_BYTES
        )

    def _stepped(self, batch: Batch) -> Iterator[tuple[np.ndarray, list[Pending]]]:
        while len(batch):
            part, records = batch[: self.batch_size], []
            try:
                for record in self._step(part):
                    records.append(record)
                    self._advance(len(part) / self._conditions)
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error) or self.batch_size == 1:
                    raise
                self._advance(-len(records) * len(part) / self._conditions)
                self.batch_size = max(1, len(part) // 2)
                continue
            yield part.indices, records
            batch = batch[len(part) :]

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        samples, conditions = (
            np.concatenate([indices for indices, _ in waiting]),
            zip(*(each for _, each in waiting), strict=True),
        )
        finished = ([each if isinstance(each, dict) else each.result() for each in pieces] for pieces in conditions)
        self._sink([as_table(samples, pieces) for pieces in finished])
