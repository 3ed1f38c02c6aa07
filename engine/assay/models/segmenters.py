"""A segmenter's scores for every pixel, whole or from sliding windows."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from assay.core.errors import InputError
from assay.core.preprocessing import Size, region, sides_text
from assay.models.outputs import MASKED

OVERLAP = 0.25


def on_grid(scores: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """(n, c, ...) scores, interpolated to cover `shape`."""
    if scores.shape[2:] == shape:
        return scores
    return functional.interpolate(scores.clamp_min(MASKED), shape, mode="bilinear" if len(shape) == 2 else "trilinear")


def _dense(scores: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    if not scores.is_floating_point():
        raise InputError(f"A segmenter must return float scores for each class and pixel, not {scores.dtype}.")
    scores = scores.unsqueeze(1) if scores.shape == (len(pixels), *pixels.shape[2:]) else scores
    if scores.ndim != pixels.ndim or len(scores) != len(pixels) or scores.shape[1] > 256:
        raise InputError(
            f"For input of shape {tuple(pixels.shape)} the model returned {tuple(scores.shape)}. "
            "A segmenter returns (n, classes, ...) with as many axes, and up to 256 classes."
        )
    return on_grid(scores.float(), pixels.shape[2:])


def _starts(size: int, window: int) -> list[int]:
    stride = max(1, int(window * (1 - OVERLAP)))
    return [min(step * stride, size - window) for step in range(math.ceil((size - window) / stride) + 1)]


def segment(forward: Callable[[torch.Tensor], Any], patch: Size | None, pixels: torch.Tensor) -> torch.Tensor:
    """(n, classes, ...) scores on the pixels' grid: the mean over the windows of size `patch` that cover each one.

    An image that is smaller than a window is padded with black on both sides.
    """
    if patch is None:
        return _dense(forward(pixels), pixels)
    shape = pixels.shape[2:]
    patch = patch[:1] * len(shape) if len(patch) == 1 else patch
    if len(patch) != len(shape):
        raise InputError(f"The patch is {sides_text(patch)}, but a sample is {sides_text(shape)}.")
    short = [max(0, window - size) for window, size in zip(patch, shape, strict=True)]
    padded = functional.pad(pixels, [part for gap in short[::-1] for part in (gap // 2, gap - gap // 2)])
    total, covers = None, torch.zeros(padded.shape[2:], device=pixels.device)
    for corner in itertools.product(*map(_starts, padded.shape[2:], patch)):
        window = region(corner, patch)
        scores = _dense(forward(padded[window]), padded[window])
        total = scores.new_zeros(*scores.shape[:2], *covers.shape) if total is None else total
        total[window] += scores
        covers[window] += 1
    assert total is not None
    return (total / covers)[region((gap // 2 for gap in short), shape)]


@dataclass(frozen=True)
class Segmenter:
    """Runs a model over whole images, or over a sliding window `patch`: one side, or each."""

    patch: Size | None = None

    def __call__(self, model: Callable[[torch.Tensor], torch.Tensor], pixels: torch.Tensor) -> torch.Tensor:
        return segment(model, self.patch, pixels)

    def describe(self) -> dict[str, str]:
        return {"sliding window": f"{sides_text(self.patch)}, overlap {OVERLAP}"} if self.patch else {}
