"""The global random generators of Python, NumPy and torch. Assay draws nothing from them, but users' code may.

Every thread shares them, and setting a generator's state makes another thread repeat its numbers. So a generator is
seeded or put back only once the job's own calls have been seen to draw from it, and no other thread has.
"""

import random
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

_REPEATS = 3
_LONGEST_WATCH = 0.25
"""Seconds for which to watch whether a generator also moves while the job's own thread sleeps."""


@dataclass
class _Users:
    """The generators that a job has been seen to draw from, and those that other threads have."""

    job: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)


_USERS: ContextVar[_Users | None] = ContextVar("generator_users", default=None)


def _torch_generator(name: str) -> torch.Generator:
    return torch.default_generator if name == "cpu" else torch.cuda.default_generators[torch.device(name).index]


def _state(name: str) -> Any:
    """A generator's state, in a form that compares by value."""
    if name == "python":
        return random.getstate()
    if name == "numpy":
        return tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in np.random.get_state())
    return _torch_generator(name).get_state().numpy().tobytes()


def _set_state(name: str, state: Any) -> None:
    if name == "python":
        random.setstate(state)
    elif name == "numpy":
        np.random.set_state(state)
    else:
        _torch_generator(name).set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))


def _states(device: torch.device) -> dict[str, Any]:
    return {name: _state(name) for name in ("python", "numpy", "cpu", *[str(device)] * (device.type == "cuda"))}


def _changed(states: dict[str, Any]) -> set[str]:
    return {name for name, state in states.items() if _state(name) != state}


def _is_alone() -> bool:
    return threading.active_count() == 1


def watched[T](call: Callable[[], T], device: torch.device) -> tuple[T, set[str]]:
    """What `call` returns, and the names of the generators that it draws from.

    If a generator moves while there are other threads, the call is repeated to tell whose draws those were.
    """
    users = _USERS.get() or _Users()
    before, started = _states(device), time.perf_counter()
    result = call()
    seconds, moved = time.perf_counter() - started, _changed(before) - users.others
    for _ in range(_REPEATS):
        if moved <= users.job or _is_alone():
            break
        before = _states(device)
        time.sleep(min(seconds, _LONGEST_WATCH))
        users.others |= _changed(before)
        before = _states(device)
        call()
        moved &= _changed(before) - users.others
    users.job |= moved
    return result, moved


def seed(generators: Iterable[str], value: int) -> None:
    for name in generators:
        if name == "python":
            random.seed(value)
        elif name == "numpy":
            np.random.seed(divmod(value % 2**64, 2**32))
        else:
            _torch_generator(name).manual_seed(value % 2**63)


@contextmanager
def forked(generators: Collection[str], device: torch.device) -> Iterator[Collection[str]]:
    """Yield the generators that may be seeded, and restore them on leaving.

    They are the given ones, or all of them if no other thread is running.
    """
    states = {name: state for name, state in _states(device).items() if name in generators or _is_alone()}
    try:
        yield states.keys()
    finally:
        for name, state in states.items():
            _set_state(name, state)


@contextmanager
def preserved(device: torch.device) -> Iterator[None]:
    """On leaving, put back the generators that `watched` calls drew from; and all, if there is no other thread."""
    states, was_alone = _states(device), _is_alone()
    token = _USERS.set(users := _Users(others=(_USERS.get() or _Users()).others))
    try:
        yield
    finally:
        _USERS.reset(token)
        for name in _changed(states) - users.others:
            if name in users.job or (was_alone and _is_alone()):
                _set_state(name, states[name])
