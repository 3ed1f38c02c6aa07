"""A segmenter's scores for every pixel, whole or from sliding windows."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from assay.core.errors import InputError
from assay.core.frames import Turn
from assay.core.pixels import to_float
from assay.core.preprocessing import Size, region, sides_text
from assay.models.outputs import MASKED

OVERLAP = 0.25
MOST_CLASSES = 30_000
_SLICE_PIXELS = 32 * 224 * 224
"""The most pixels, over all slices, that go through the model at once."""


def on_grid(scores: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """(n, c, ...) scores, interpolated to cover `shape`."""
    if scores.shape[2:] == shape:
        return scores
    return functional.interpolate(scores.clamp_min(MASKED), shape, mode="bilinear" if len(shape) == 2 else "trilinear")


def _dense(scores: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    if not scores.is_floating_point():
        raise InputError(f"A segmenter must return float scores for each class and pixel, not {scores.dtype}.")
    scores = scores.unsqueeze(1) if scores.shape == (len(pixels), *pixels.shape[2:]) else scores
    if scores.ndim != pixels.ndim or len(scores) != len(pixels) or scores.shape[1] > MOST_CLASSES:
        raise InputError(
            f"For input of shape {tuple(pixels.shape)} the model returned {tuple(scores.shape)}. "
            f"A segmenter returns (n, classes, ...) with as many axes, and up to {MOST_CLASSES:,} classes."
        )
    return scores.float()


def _starts(size: int, window: int) -> list[int]:
    stride = max(1, int(window * (1 - OVERLAP)))
    return [min(step * stride, size - window) for step in range(math.ceil((size - window) / stride) + 1)]


def segment(forward: Callable[[torch.Tensor], Any], patch: Size | None, pixels: torch.Tensor) -> torch.Tensor:
    """(n, classes, ...) scores: on the model's own grid, or each pixel's mean over the windows of size `patch`.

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
        scores = on_grid(_dense(forward(padded[window]), padded[window]), patch)
        total = scores.new_zeros(*scores.shape[:2], *covers.shape) if total is None else total
        total[window] += scores
        covers[window] += 1
    assert total is not None
    return (total / covers)[region((gap // 2 for gap in short), shape)]


@dataclass(frozen=True, kw_only=True)
class Slicing:
    """Runs a model for images over the slices along `axis`, once the `turn` that oriented the volumes is undone."""

    axis: int
    turn: Turn
    is_stated: bool

    def __call__(self, model: Callable[[torch.Tensor], torch.Tensor], volumes: torch.Tensor) -> torch.Tensor:
        order, flips = range(3) if self.turn.is_none else self.turn.order, [2 + axis for axis in self.turn.flips]
        stored = (volumes.flip(flips) if flips else volumes).permute(0, 1, *(2 + np.argsort(order)).tolist())
        slices = stored.movedim(2 + self.axis, 1).flatten(0, 1)
        parts = slices.split(max(1, _SLICE_PIXELS // slices[0, 0].numel()))
        scores = torch.cat([on_grid(model(part.contiguous()), slices.shape[2:]) for part in parts])
        scores = (
            scores.unflatten(0, (len(volumes), -1))
            .movedim(1, 2 + self.axis)
            .permute(0, 1, *(2 + axis for axis in order))
        )
        return scores.flip(flips) if flips else scores


@dataclass(frozen=True, kw_only=True)
class Segmenter:
    """What stands between the pixels and a segmenter, and what its outputs mean.

    Attributes:
        patch: The side, or each side, of a sliding window.
        size: What images are resized to after the perturbation: the shorter side, or both.
        sigmoid: For a head with an output for each structure, the mask's values that each covers; () for 1, 2, 3...
        from_one: Whether it was trained on masks that count its classes from 1, with 0 for unlabelled.
        has_background: Whether its class 0 is background.
    """

    patch: Size | None = None
    size: int | Size | None = None
    slicing: Slicing | None = None
    sigmoid: tuple[tuple[int, ...], ...] | None = None
    from_one: bool = False
    has_background: bool = True

    def _on_images(self, model: Callable[[torch.Tensor], torch.Tensor], pixels: torch.Tensor) -> torch.Tensor:
        if self.size is not None:
            shape = pixels.shape[2:]
            size = tuple(self.size * side // min(shape) for side in shape) if isinstance(self.size, int) else self.size
            pixels = functional.interpolate(to_float(pixels), size, mode="bilinear", antialias=True)
        return segment(model, self.patch, pixels)

    def __call__(self, model: Callable[[torch.Tensor], torch.Tensor], pixels: torch.Tensor) -> torch.Tensor:
        on_images = partial(self._on_images, model)
        return self.slicing(on_images, pixels) if self.slicing else on_images(pixels)

    def describe(self) -> dict[str, str]:
        described = {
            "sliding window": self.patch and f"{sides_text(self.patch)}, overlap {OVERLAP}",
            "resize": self.size
            and (f"shorter side to {self.size}" if isinstance(self.size, int) else sides_text(self.size)),
            "slices": self.slicing
            and f"along axis {self.slicing.axis}" + ", as stored" * (not self.slicing.turn.is_none),
            "sigmoid": self.sigmoid is not None and str(list(map(list, self.sigmoid)) or "an output for each class"),
        }
        return {name: text for name, text in described.items() if text}
