"""Numba bodies of `assay_kernels.noise`."""

import math

import numpy as np
import torch
from numba import float32, int32, uint32

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.philox import BLOCK, blocks_in, fill_normals, fill_words, unit
from assay_kernels.cpu.rounding import as_pixel
from assay_kernels.cpu.threads import spread


@jit
def _next_block(
    item: int, pixels: np.ndarray, out: np.ndarray, words: np.ndarray, keys: np.ndarray, stream: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a word for each value of one block, and return the block's source and target."""
    sample, block = divmod(item, blocks_in(pixels.shape[1]))
    first = block * BLOCK
    fill_words(words, first, min(BLOCK, pixels.shape[1] - first), keys[sample], stream)
    return pixels[sample, first : first + BLOCK], out[sample, first : first + BLOCK]


@jit
def _normal_noise(
    start: int,
    stop: int,
    pixels: np.ndarray,
    out: np.ndarray,
    keys: np.ndarray,
    stream: int,
    sigma: float,
    gain: float,
    top: float,
) -> None:
    words, normals = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.float32)
    for item in range(start, stop):
        source, target = _next_block(item, pixels, out, words, keys, stream)
        fill_normals(normals, words, len(source))
        for i in range(len(source)):
            value = float32(source[i])
            target[i] = as_pixel(value + (float32(sigma) + float32(gain) * value) * normals[i], top)


def normal_noise(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, sigma: float, gain: float, top: float
) -> None:
    items = len(pixels) * blocks_in(pixels.shape[1])
    spread(_normal_noise, items, pixels.numel(), pixels.numpy(), out.numpy(), keys.numpy(), stream, sigma, gain, top)


@jit
def _shot_noise(
    start: int, stop: int, pixels: np.ndarray, out: np.ndarray, keys: np.ndarray, stream: int, counts: float, top: float
) -> None:
    words = np.empty(BLOCK, np.uint32)
    rate, mass, left, drawn = np.empty((4, BLOCK), np.float32)
    per_level = float32(counts) / float32(top)
    none_at_level = np.exp(-per_level * np.arange(256).astype(np.float32))
    for item in range(start, stop):
        source, target = _next_block(item, pixels, out, words, keys, stream)
        for i in range(len(source)):
            rate[i], left[i], drawn[i] = float32(source[i]) * per_level, unit(words[i]), 0
        for i in range(len(source)):
            mass[i] = none_at_level[int(source[i])] if top > 1 else np.exp(-rate[i])
        # Take each count's probability from the draw in turn. From `counts` on, the pixel is white anyway.
        for count in range(1, math.ceil(counts) + 1):
            step = float32(1) / float32(count)
            for i in range(len(source)):
                rest = left[i] - mass[i]
                left[i], drawn[i] = rest, drawn[i] + (float32(1) if rest >= float32(0) else float32(0))
                mass[i] = mass[i] * rate[i] * step if rest >= float32(0) else float32(0)
        for i in range(len(source)):
            target[i] = as_pixel(drawn[i] / per_level, top)


def shot_noise(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, counts: float, top: float
) -> None:
    items = len(pixels) * blocks_in(pixels.shape[1])
    spread(_shot_noise, items, 4 * pixels.numel(), pixels.numpy(), out.numpy(), keys.numpy(), stream, counts, top)


@jit
def _salt_and_pepper(
    start: int, stop: int, pixels: np.ndarray, out: np.ndarray, keys: np.ndarray, stream: int, below: int, top: float
) -> None:
    # Clamping to [floor, ceiling] leaves a pixel alone, or pins it to black or white, without a branch.
    words, floor, ceiling = np.empty(BLOCK, np.uint32), np.empty(BLOCK, out.dtype), np.empty(BLOCK, out.dtype)
    black, white = out.dtype.type(0), out.dtype.type(top)
    for item in range(start, stop):
        sample, block = divmod(item, blocks_in(pixels.shape[2]))
        first = block * BLOCK
        count = min(BLOCK, pixels.shape[2] - first)
        fill_words(words, first, count, keys[sample], stream)
        for i in range(count):
            hit, salt = int32(words[i] >> uint32(2)) < int32(below), uint32(words[i] & uint32(1)) != uint32(0)
            floor[i] = white if hit & salt else black
            ceiling[i] = black if hit & ~salt else white
        for channel in range(pixels.shape[1]):
            source, target = pixels[sample, channel, first : first + count], out[sample, channel, first : first + count]
            for i in range(count):
                target[i] = min(max(source[i], floor[i]), ceiling[i])


def salt_and_pepper(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, below: int, top: float
) -> None:
    items = len(pixels) * blocks_in(pixels.shape[2])
    spread(_salt_and_pepper, items, pixels.numel() / 3, pixels.numpy(), out.numpy(), keys.numpy(), stream, below, top)
