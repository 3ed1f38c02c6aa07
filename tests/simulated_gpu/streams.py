"""CUDA's streams and events, without the concurrency. Each piece of work gets a number, and waits are counted."""

import itertools
import sys
import threading
from collections import Counter
from contextlib import contextmanager

waits = Counter()
"""How often Assay has waited for the model's stream to run dry, by source line and cause."""

_numbers, _local = itertools.count(1), threading.local()
_refuses_waits = False


class Stream:
    """`latest` is the number of its last work, and `after` says how far it is ordered behind each other stream."""

    def __init__(self, device=None):
        self.latest, self.finished, self.after = 0, 0, Counter()

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.after[event.stream] = max(self.after[event.stream], event.number)

    def wait_stream(self, other):
        self.wait_event(Event(other))

    def synchronize(self):
        wait("stream", self)


class Event:
    """It is over at the second look, so that both answers are met."""

    def __init__(self, stream):
        self.stream, self.number, self._looks = stream, stream.latest, 0

    def query(self):
        self._looks += 1
        if self._looks > 1:
            self.stream.finished = max(self.stream.finished, self.number)
        return self.number <= self.stream.finished

    def synchronize(self):
        if self.stream.finished < self.number == self.stream.latest and not _in_side_thread():
            wait("event", self.stream)
        self.stream.finished = max(self.stream.finished, self.number)


MAIN = Stream()


def _in_side_thread():
    return threading.current_thread().name.startswith("assay-")


def current(device=None):
    return getattr(_local, "stream", MAIN)


@contextmanager
def using(stream):
    before, _local.stream = current(), stream
    try:
        yield
    finally:
        _local.stream = before


def set_device(device):
    _local.has_device = True


def check_device_is_set():
    if _in_side_thread() and not getattr(_local, "has_device", False):
        raise RuntimeError("A thread used the GPU without choosing its device, so it opened a context on device 0.")


def set_debug_mode(mode):
    global _refuses_waits
    _refuses_waits = mode == "error"


def wait(cause, stream=None):
    stream = stream or current()
    stream.finished, frame = stream.latest, sys._getframe()
    if _refuses_waits:
        raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")
    while frame and not frame.f_globals["__name__"].startswith("assay"):
        frame = frame.f_back
    if frame and stream is MAIN:
        waits[f"{frame.f_globals['__name__']}:{frame.f_lineno} {cause}"] += 1


def launch(storages):
    """Queue work on these storages, and return what marks its outputs."""
    check_device_is_set()
    stream = current()
    for maker, number in filter(None, (getattr(storage, "made", None) for storage in storages)):
        if stream is MAIN and maker is not MAIN and number > max(stream.after[maker], maker.finished):
            raise RuntimeError("The model's stream used a tensor without waiting for the stream that makes it.")
    stream.latest = next(_numbers)
    return stream, stream.latest
