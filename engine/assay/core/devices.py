"""Working beside a GPU without waiting for it."""

import time
from collections.abc import Callable

import torch

_SMALLEST_BUCKET = 8
_LONG_CALL = 0.02


def marker(device: torch.device) -> torch.cuda.Event | None:
    """An event that is over once the GPU has done what is now in its queue. None for a CPU, which has no queue."""
    return torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None


def finish(device: torch.device) -> None:
    """Wait for a GPU's queue, so that the host's clock tells its time."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seconds_per_call(call: Callable[[], object], device: torch.device) -> float:
    """The time of a call that has been made before. A short one is repeated, so the host can run ahead of a GPU."""
    for calls in (1, 4):
        finish(device)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        finish(device)
        if (seconds := (time.perf_counter() - start) / calls) > _LONG_CALL:
            break
    return seconds


def bucket(count: int, most: int, device: torch.device) -> int:
    """The batch size at which to run `count` samples. cuDNN and cuFFT plan anew for each, so a GPU gets only a few."""
    if device.type != "cuda" or not count:
        return count
    return min(most, max(_SMALLEST_BUCKET, 1 << (count - 1).bit_length()))
