"""A job from start to finish on every rank: its folder, its work, and its one Result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from assay.results.contents import Identifier
from assay.results.result import Result, load, write_result
from assay.runner.isolation import isolated
from assay.runner.ranks import Ranks, together
from assay.runner.settings import Settings
from assay.store.array_parts import ArrayParts
from assay.store.lock import PARTS, SUMMARY, check_usable, lock_folder
from assay.store.samples import SavedSamples

Share = TypeVar("Share")


@dataclass(frozen=True)
class Session:
    """The first rank alone holds and writes run folders."""

    ranks: Ranks
    _held: ExitStack

    def check(self, *folders: Path | None) -> None:
        """Refuse folders that cannot be used, before any work is done."""
        for folder in filter(None, folders if self.ranks.rank == 0 else ()):
            check_usable(folder)

    def take(self, folder: Path | None, identify: Identifier) -> Result | None:
        """Hold `folder` until the session ends. Returns its result, if that run has finished already."""

        def taken() -> Result | None:
            assert folder is not None
            self._held.enter_context(lock_folder(folder, identify()))
            return load(folder) if (folder / SUMMARY).exists() else None

        return self.ranks.first(taken) if folder else None

    def publish(self, folder: Path | None, make: Callable[[], Result]) -> Result:
        """Make the result on the first rank, save it, and give it to every rank."""

        def made() -> Result:
            result = make()
            if self.ranks.size > 1:
                result.settings["ranks"] = self.ranks.size
                _ = result.pictures, result.identity  # Made now, while a failure can still reach the others.
            if folder:
                write_result(folder, result)
            if folder and self.ranks.size > 1:  # The others read the samples from there, if they want them.
                result.sample_store = SavedSamples(folder.resolve() / "samples.parquet")
            return result

        return self.ranks.first(made)


@contextmanager
def session(settings: Settings) -> Iterator[Session]:
    """Run as a guest, with the other ranks."""
    with ExitStack() as held, together(settings.distributed) as ranks, isolated(settings.device, settings.seed):
        yield Session(ranks, held)


class Summing(Protocol[Share]):
    """A job whose samples add up to a small `Share`, however they are split."""

    @property
    def identity(self) -> dict[str, Any]: ...

    def __len__(self) -> int: ...

    def restore(self, parts: Iterable[dict[str, np.ndarray]]) -> Share: ...

    def collect(self, indices: np.ndarray, parts: ArrayParts) -> Share: ...

    def result(self, shares: Sequence[Share]) -> Result: ...


def run_summing(open_job: Callable[[], Summing[Any]], out: str | Path | None, settings: Settings) -> Result:
    """Run the job, or what is left of it in its folder."""
    folder = None if out is None else Path(out).expanduser()
    with session(settings) as shared:
        shared.check(folder)
        job, ranks, parts = open_job(), shared.ranks, ArrayParts(folder and folder / PARTS)
        ranks.agree({"samples": len(job), "seed": settings.seed})
        if finished := shared.take(folder, lambda: job.identity):
            return finished
        done = np.zeros(len(job), bool)
        earlier = [job.restore(parts.read(done))] if ranks.rank == 0 else []
        remaining = ranks.first(lambda: np.flatnonzero(~done))
        shares = earlier * bool(done.any()) + ranks.gather([job.collect(ranks.share(remaining), parts)])
        return shared.publish(folder, lambda: job.result(shares))


def on_first_rank(settings: Settings, work: Callable[[], Share]) -> Share:
    """For what only writes files."""
    with together(settings.distributed) as ranks:
        return ranks.first(work)
