"""The process-wide state that a run needs, set on the way in and put back on the way out."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from assay.core.rng import own_generators, seed_generators

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _full_precision(undo: ExitStack) -> None:
    """Turn TF32 off. torch has an older and a newer set of flags, and refuses to read the older while they disagree."""
    backends: Any = torch.backends
    switches = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    for switch in switches:
        undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    with suppress(RuntimeError):
        undo.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        backends.cudnn.allow_tf32 = False
    for switch in switches:
        switch.fp32_precision = "ieee"


def _keep_freed_memory(undo: ExitStack) -> None:
    """glibc hands large freed blocks back to the system, and faulting them in again can take half a CPU's time.

    Its thresholds cannot be read, so they are left at the values to which it raises them by itself.
    """
    tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if tuned or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    undo.callback(libc.malloc_trim, 0)
    for option, afterwards in ((_M_TRIM_THRESHOLD, 2**26), (_M_MMAP_THRESHOLD, 2**25)):
        undo.callback(libc.mallopt, option, afterwards)
        libc.mallopt(option, 2**29)


@contextmanager
def isolated(device: torch.device, seed: int) -> Iterator[None]:
    """Run without gradients, autocast or TF32, whatever the caller has on.

    The global generators are seeded meanwhile, so that a model or Dataset that uses them does the same on each run.
    """
    with ExitStack() as undo:
        undo.enter_context(own_generators(device))
        seed_generators(seed, device)
        if device.type == "cuda":
            undo.enter_context(torch.cuda.device(device))
        else:
            _keep_freed_memory(undo)
        _full_precision(undo)
        # Not inference mode: a tensor that the model caches under it could not be trained with afterwards.
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.no_grad())
        undo.enter_context(torch.autocast(device.type, enabled=False))
        yield
