"""What a job gives the driver: workloads to run, an identity, and a result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from assay.data.batch import Batch
from assay.results.contents import Identifier
from assay.results.result import Result
from assay.store.parts import Parts, Piece
from assay.tasks.records import Pending


@dataclass(kw_only=True)
class Stream:
    """Batches, and what is done with them.

    Attributes:
        step: Gives a batch's `records` records, always in the same order. For a sweep it is `assay.runner.step.Step`.
        sink: Takes the records of a few batches, once they are on the host.
        batch_size: The most that a model gets at once. Running out of memory halves it, for good.
        pooled: How many such batches `step` may get at once.
    """

    batches: Iterable[Batch]
    step: Callable[[Batch], Iterator[Pending]]
    records: int
    sink: Callable[[Piece], None]
    batch_size: int
    pooled: int = 1


class Workload(ABC):
    """Samples to put through a model, and what has come of them: one model's records, or a sum over a set of images.

    Its samples are numbered from 0 to its length. Each rank runs a share, and the first ends up with everything.

    Attributes:
        stage: A workload begins once those of earlier stages have ended.
        per_sample: If each sample has several items of work, how many. It is then the items that are numbered.
        run_length: How many neighbouring samples should go to one rank, because they are read together.
        together: Each so many samples, counted from 0, go to one rank whole, because one call makes them.
        title: Of its progress bar, if that is not the job's name.
    """

    stage, per_sample, run_length, together, title = 0, 1, 1, 1, ""

    def __init__(self) -> None:
        self.parts = Parts()
        self.done = np.empty(0, np.int64)
        """On the first rank, the samples that need not be run again."""

    @abstractmethod
    def __len__(self) -> int: ...

    def rounds(self) -> Iterator[np.ndarray]:
        """On the first rank, the samples that are wanted. Each round has been run before the next is asked for."""
        yield np.arange(len(self))

    @property
    def group(self) -> Hashable:
        """Workloads of one group go through the same samples together."""
        return self

    @abstractmethod
    def streams(self, group: Sequence[Self], indices: np.ndarray) -> AbstractContextManager[Sequence[Stream]]:
        """What runs these samples for this workload and the rest of its `group`. The sinks end in `store`."""

    def store(self, piece: Piece) -> None:
        self.add(piece)
        self.parts.add(piece)

    @abstractmethod
    def add(self, piece: Piece) -> None:
        """Take in new records, or those of an earlier start of the run."""

    def check_unchanged(self) -> None:  # noqa: B027 - some have no files
        """On the first rank, raise `DataChanged` if the files are not those that the run began with."""

    @abstractmethod
    def hand_over(self) -> Sequence[Any]:
        """Give up what this rank has gathered, as host objects for `merge`."""

    @abstractmethod
    def merge(self, item: Any) -> None:
        """On the first rank, take in one of the things that any rank handed over."""


class Job(ABC):
    """Work that ends in one result, and in one run folder if it has a `folder`."""

    name: str
    folder: Path | None
    workloads: Sequence[Workload]

    @abstractmethod
    def identifier(self) -> Identifier:
        """On the first rank, gives what tells this run from any other. It may hash the data, and holds no model."""

    @abstractmethod
    def result(self, identify: Identifier) -> Result:
        """On the first rank, once the workloads have been run."""
