"""Speed-ups for a long job on a GPU: compiled code and CUDA graphs, for the shape of a full batch.

Each is tried on a real batch, and kept only if it gives the same outputs in less time.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from assay.core.behaviour import TOLERANCE, distances
from assay.core.devices import seconds_per_call
from assay.models import probes, speedups
from assay.models.network import Forward
from assay.models.prepare import FixedShape, PreparedModel
from assay_kernels.normalise import normalise

LEAST_CALLS = 64
"""Trying takes about 20 calls, so a job with fewer than this many full batches is left alone."""
COMPILE_SECONDS = 300.0
"""The model's time from which compiling, which takes about a minute and saves about a quarter, repays itself."""
_WORTHWHILE = 0.97
"""The share of the time that a speed-up has to get under. A graph holds memory, so a tie is not enough."""
_ROUNDING = {None: 2 * TOLERANCE, torch.float16: 0.01, torch.bfloat16: 0.05}
"""By the dtype of autocast, how far another order of arithmetic may move the outputs."""


class _HostWatch(TorchDispatchMode):
    """Notices what a graph cannot replay: an operation that reads a value, or that has an operand on the host."""

    def __init__(self, images: torch.Tensor) -> None:
        super().__init__()
        self._images, self.involves_host = images, False

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        reads = torch.Tag.data_dependent_output in function.tags or torch.Tag.dynamic_output_shape in function.tags
        operands = (leaf for leaf in tree_leaves((arguments, options, result)) if torch.is_tensor(leaf))
        self.involves_host |= reads or any(each.device != self._images.device and each.numel() > 1 for each in operands)
        return result


def _graphed(forward: Forward, images: torch.Tensor) -> Forward:
    """`forward` as one launch. It has to have run on this shape before."""
    graph, inputs = torch.cuda.CUDAGraph(), images.clone()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # Other threads may go on using the GPU.
        outputs = forward(inputs)

    def replay(images: torch.Tensor) -> torch.Tensor:
        inputs.copy_(images)
        graph.replay()
        return outputs.clone()

    return replay


def _compiled(model: PreparedModel) -> Forward:
    return replace(model, function=torch.compile(model.function, dynamic=False)).on_normalised


def tuned(model: PreparedModel, pixels: torch.Tensor, calls: float) -> PreparedModel:
    """The fastest form of a model for `calls` calls on batches like `pixels`."""
    module = model.function
    if (
        calls < LEAST_CALLS
        or model.network.wrapper
        or not (isinstance(module, nn.Module) and speedups.can_replicate(module))
    ):
        return model
    images = normalise(pixels, model.input_format(pixels))
    others = images.flip(-1)  # A graph that ignored its input would pass a test on the images that it was made with.
    with _HostWatch(images) as watch:
        expected = model.on_normalised(others)
    if watch.involves_host:
        return model
    reference = probes.summarise(expected, len(images))
    best, least = model, seconds_per_call(lambda: model.on_normalised(images), images.device)

    def attempt(name: str, make: Callable[[], Forward]) -> None:
        nonlocal best, least
        with suppress(RuntimeError):  # Compiling needs a C compiler, and a graph needs memory of its own.
            call = make()
            if distances(probes.summarise(call(others), len(images)), reference).max() > _ROUNDING[model.autocast]:
                return
            if (seconds := seconds_per_call(lambda: call(images), images.device)) < _WORTHWHILE * least:
                best, least = best.faster(name, full_batches=FixedShape(images.shape, images.dtype, call)), seconds

    if least * calls >= COMPILE_SECONDS:
        attempt("compiled", lambda: _compiled(model))
    attempt("CUDA graph", lambda: _graphed(best.on_normalised, images))
    return best
