"""The process-wide state that a run needs, set on the way in and put back exactly on the way out."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from assay.core import rng

_RESERVED_BYTES, _BLOCK_BYTES = 2**29, 2**17 - 2**10
"""Address space only, until it is used. The blocks are just too small for glibc to map them by themselves."""


def _assign(undo: ExitStack, switch: Any, precision: str) -> None:
    undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
    switch.fp32_precision = precision


def _own_precision(switch: Any, parent: Any) -> str:
    """A switch's own value, or ``"none"`` if it follows `parent`. Reading it cannot tell those apart."""
    seen, before = set(), parent.fp32_precision
    for precision in ("tf32", "ieee"):
        parent.fp32_precision = precision
        seen.add(switch.fp32_precision)
    parent.fp32_precision = before
    return seen.pop() if len(seen) == 1 else "none"


@contextmanager
def full_precision(on_gpu: bool) -> Iterator[None]:
    """Turn off TF32, and bfloat16 arithmetic on float32 tensors.

    torch's switches form a tree, in which one that was never set follows its parent. Writing a switch ends that, and
    cuDNN's cannot be unset again. So the root is set first, and then only those switches that do not follow it.
    """
    backends: Any = torch.backends
    switches = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    if on_gpu:
        switches = [backends.cudnn, backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, *switches]
    with ExitStack() as undo:
        if any(switch.fp32_precision not in ("none", "ieee") for switch in switches):
            older = "highest"
            with suppress(RuntimeError):  # torch refuses to read its older flag while that disagrees with the tree.
                older = torch.get_float32_matmul_precision()
            _assign(undo, backends, "ieee")
            if older != "highest":
                for switch in (backends.cuda.matmul, backends.mkldnn.matmul):
                    undo.callback(setattr, switch, "fp32_precision", _own_precision(switch, backends))
                undo.callback(torch.set_float32_matmul_precision, older)
                torch.set_float32_matmul_precision("highest")
            for switch in switches:
                if switch.fp32_precision != "ieee":
                    _assign(undo, switch, "ieee")
        yield


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """Run without gradients, autocast or TF32, whatever the caller has on."""
    with ExitStack() as undo:
        undo.enter_context(rng.preserved(device))
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
            # cuDNN would time its algorithms for every new shape, and might choose others in the next run.
            undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = False
        undo.enter_context(full_precision(device.type == "cuda" or torch.cuda.is_initialized()))
        # Not inference mode: a tensor that the model caches under it could not be trained with afterwards.
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.no_grad())
        undo.enter_context(torch.autocast(device.type, enabled=False))
        yield


@contextmanager
def reserved_heap(device: torch.device) -> Iterator[None]:
    """Leave a stretch of free heap for a CPU model's activations, without changing any of the allocator's settings.

    glibc maps each large block afresh and hands it back when it is freed, and faulting the pages in again costs a
    third of a model's time. But it looks in its heap first, and never shrinks that past a block that is in use.
    """
    if device.type != "cpu" or platform.libc_ver()[0] != "glibc":
        yield
        return
    blocks = []
    with suppress(MemoryError):  # Under a tight limit on address space, the run does without.
        blocks = [np.empty(_BLOCK_BYTES, np.uint8) for _ in range(_RESERVED_BYTES // _BLOCK_BYTES)][-1:]
    try:
        yield
    finally:
        blocks.clear()
        ctypes.CDLL(None).malloc_trim(0)
