"""Speed-ups for a long job on a GPU: fused convolutions, compiled code and CUDA graphs, for a full batch's shape.

Each is tried on a real batch, and kept only if it gives the same outputs in less time.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from assay.core.behaviour import TOLERANCE, distances
from assay.core.devices import seconds_per_call
from assay.models import probes, speedups
from assay.models.fusion import fuse_convolutions
from assay.models.network import Forward
from assay.models.prepare import FixedShape, PreparedModel
from assay.models.tracing import trace
from assay_kernels.normalise import normalise

LEAST_CALLS = 64
"""Trying takes about 20 calls, so a job with fewer than this many full batches is left alone."""
COMPILE_SECONDS = 300.0
"""The model's time from which compiling, which takes about a minute and saves about a quarter, repays itself."""
_WORTHWHILE = 0.97
"""The share of the time that a speed-up has to get under. A graph holds memory, so a tie is not enough."""
_BUSY_SECONDS = 0.04
"""A call that takes this long keeps the GPU busy while the host launches its kernels, so a graph would save nothing."""
_ROUNDING = {None: 2 * TOLERANCE, torch.float16: 0.01, torch.bfloat16: 0.05}
"""By the dtype of autocast, how far another order of arithmetic may move the outputs."""


def graphed(forward: Forward, images: torch.Tensor) -> Forward:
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
    reference = probes.summarise(model.on_normalised(others), len(images))
    if (traced := trace(model.on_normalised, images)) is None:
        return model
    best, least = model, seconds_per_call(lambda: model.on_normalised(images), images.device)

    def attempt(name: str, base: PreparedModel, make: Callable[[], Forward]) -> None:
        nonlocal best, least
        with suppress(RuntimeError):  # Compiling needs a C compiler, and a graph needs memory of its own.
            call = make()
            if not distances(probes.summarise(call(others), len(images)), reference).max() <= _ROUNDING[model.autocast]:
                return
            if (seconds := seconds_per_call(lambda: call(images), images.device)) < _WORTHWHILE * least:
                best, least = base.faster(name, full_batches=FixedShape(images.shape, images.dtype, call)), seconds

    if fuse_convolutions(traced):
        attempt("convolutions fused", model, lambda: traced.forward)
    if least * calls >= COMPILE_SECONDS:
        attempt("compiled", model, lambda: _compiled(model))
    if least < _BUSY_SECONDS:
        attempt("CUDA graph", best, lambda: graphed(best.on_normalised, images))
    return best
