"""Sharing one job between the ranks of torch.distributed. Only host objects are exchanged, over a gloo side group."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from torch import distributed

from assay.core.behaviour import differences
from assay.core.errors import InputError, listing

_PATIENCE = timedelta(days=7)
"""One rank may wait long for another's share. A rank that dies closes its connections, which ends the wait."""
_POLL_SECONDS = 1.0
_SIDE_GROUPS: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_OWN_WORLDS: WeakSet[Any] = WeakSet()
"""The default group, if Assay began it."""


class Ranks:
    """One process on its own. In a group, every rank must make the same calls in the same order."""

    rank, size = 0, 1

    def share(self, indices: np.ndarray, run_length: int = 1) -> np.ndarray:
        """This rank's samples. The ranks take equally many turns, of `run_length` neighbours if there are enough."""
        if run_length == 1:
            return indices[self.rank :: self.size]
        runs = self.size * max(1, len(indices) // (run_length * self.size))
        return indices[np.arange(len(indices)) * runs // max(1, len(indices)) % self.size == self.rank]

    def first[T](self, make: Callable[[], T]) -> T:
        """What `make` gives on the first rank, on every rank."""
        return make()

    def gather[T](self, items: Sequence[T]) -> list[T]:
        """Every rank's items, on the first; nothing on the others."""
        return list(items)

    def agree(self, facts: Mapping[str, Any]) -> None:
        """Refuse ranks that were given different jobs."""

    def meet(self, facts: Mapping[str, Any]) -> None:
        """`agree`, and go on only once it is known that no rank has failed. Collectives of other groups need that."""
        self.agree(facts)
        self.first(lambda: None)

    def all_equal(self, value: Any) -> bool:
        """Whether every rank has the same `value`."""
        values = self.gather([value])
        return self.first(lambda: all(other == value for other in values))

    def check(self) -> None:
        """Raise another rank's failure, if there has been one. Cheap, and free to call at any time."""


CURRENT: ContextVar[Ranks] = ContextVar("ranks", default=Ranks())  # noqa: B039 - it has no state
"""Those of the job that is running."""


class _Group(Ranks):
    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._store = distributed.PrefixStore("assay", distributed.distributed_c10d._get_default_store())
        self._flag, self._checked, self.over = f"failed/{self._arrive()}", time.monotonic(), False
        world = distributed.group.WORLD
        if world not in _SIDE_GROUPS:
            _SIDE_GROUPS[world] = distributed.new_group(backend="gloo", timeout=_PATIENCE)

    @property
    def _group(self) -> Any:
        return _SIDE_GROUPS[distributed.group.WORLD]

    def _arrive(self) -> int:
        """Wait for the others in the store, which a rank can leave unharmed. Returns the job's number."""
        job = (self._store.add("arrivals", 1) - 1) // self.size
        deadline = time.monotonic() + (seconds := float(os.environ.get("ASSAY_RANK_TIMEOUT", 120)))
        while (absent := (job + 1) * self.size - self._store.add("arrivals", 0)) > 0:
            if time.monotonic() > deadline:
                self._store.add("arrivals", -1)
                raise InputError(
                    f"{absent} of the {self.size} ranks did not join within {seconds:g} s (ASSAY_RANK_TIMEOUT). "
                    "With distributed=True every rank must make the call; leave it False to work on one alone."
                )
            time.sleep(0.005)
        return job

    def sync(self, error: BaseException | None = None, *, then_over: bool = False) -> None:
        """Every exchange starts here, so a rank that has failed meets the others at whichever comes next."""
        failure = None
        if error is not None:
            self._store.set(self._flag, "1")
            failure = isinstance(error, InputError), str(error) if isinstance(error, InputError) else repr(error)
        failures: list[Any] = [None] * self.size
        self.over = True
        distributed.all_gather_object(failures, failure, self._group)
        self.over = then_over or any(failures)
        if any(failures) and error is None:
            rank, (bad_input, text) = next((rank, each) for rank, each in enumerate(failures) if each)
            raise InputError(text) if bad_input else RuntimeError(f"rank {rank} failed: {text}")

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """A rank that is stopped halfway is out of step with the others, so it must start no further exchange."""
        self.sync(then_over=True)
        yield
        self.over = False

    def first[T](self, make: Callable[[], T]) -> T:
        made: list[Any] = [make() if self.rank == 0 else None]
        with self._exchange():
            distributed.broadcast_object_list(shared := made.copy(), 0, self._group)
        return (shared if self.rank else made)[0]

    def gather[T](self, items: Sequence[T]) -> list[T]:
        """One item at a time, since sending pickles it."""
        counts: list[Any] = [None] * self.size
        gathered = [] if self.rank else list(items)
        with self._exchange():
            distributed.all_gather_object(counts, len(items), self._group)
            for item in items if self.rank else ():
                distributed.send_object_list([item], 0, self._group)
            for rank in () if self.rank else np.repeat(np.arange(1, self.size), counts[1:]).tolist():
                box: list[Any] = [None]
                distributed.recv_object_list(box, rank, self._group)
                gathered += box
        return gathered

    def agree(self, facts: Mapping[str, Any]) -> None:
        theirs = self.first(lambda: facts)
        if differing := differences(facts, theirs):
            raise InputError(f"Rank {self.rank} was given another job than rank 0: it differs in {listing(differing)}.")

    def check(self) -> None:
        if time.monotonic() - self._checked > _POLL_SECONDS:
            self._checked = time.monotonic()
            if self._store.check([self._flag]):
                self.sync()


@atexit.register
def leave() -> None:
    """End the groups that Assay began. A group's thread that frees a tensor as Python shuts down aborts the process."""
    world = distributed.group.WORLD if distributed.is_initialized() else None
    if world is not None and world in _OWN_WORLDS:
        distributed.destroy_process_group()
    elif world is not None and world in _SIDE_GROUPS:
        distributed.destroy_process_group(_SIDE_GROUPS[world])
    _SIDE_GROUPS.clear()


def _join() -> None:
    if distributed.is_initialized():
        return
    if "WORLD_SIZE" not in os.environ:
        raise InputError("distributed=True needs a process group: start under torchrun, or call init_process_group.")
    distributed.init_process_group("gloo")
    _OWN_WORLDS.add(distributed.group.WORLD)


@contextmanager
def together(shared: bool) -> Iterator[Ranks]:
    """One job, on every rank if it is `shared`. An error on any rank then ends the block on all, with its message."""
    if not shared:
        yield Ranks()
        return
    _join()
    token = CURRENT.set(group := _Group())
    try:
        yield group
    except BaseException as error:
        if not group.over:
            with suppress(RuntimeError):  # The others may be gone.
                group.sync(error)
        raise
    finally:
        CURRENT.reset(token)
    group.sync()


def on_first_rank[T](shared: bool, work: Callable[[], T]) -> T:
    """For what only writes files."""
    with together(shared) as ranks:
        return ranks.first(work)
