"""Numba bodies of `assay_kernels.noise`."""

import numpy as np
import torch
from numba import float32, int32, uint32

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.philox import BLOCK, blocks_in, fill_normals, fill_words
from assay_kernels.cpu.threads import spread


@jit
def _gaussian_noise(
    start: int, stop: int, pixels: np.ndarray, out: np.ndarray, keys: np.ndarray, stream: int, sigma: float, top: float
) -> None:
    words, normals = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.float32)
    rounding = float32(0.5 if top > 1 else 0)  # Storing to uint8 truncates.
    for item in range(start, stop):
        sample, block = divmod(item, blocks_in(pixels.shape[1]))
        first = block * BLOCK
        source, target = pixels[sample, first : first + BLOCK], out[sample, first : first + BLOCK]
        fill_words(words, first, len(source), keys[sample], stream)
        fill_normals(normals, words, len(source))
        for i in range(len(source)):
            value = float32(source[i]) + float32(sigma) * normals[i]
            target[i] = min(max(value, float32(0)), float32(top)) + rounding


def gaussian_noise(
    pixels: torch.Tensor, out: torch.Tensor, keys: torch.Tensor, stream: int, sigma: float, top: float
) -> None:
    items = len(pixels) * blocks_in(pixels.shape[1])
    spread(_gaussian_noise, items, pixels.numel(), pixels.numpy(), out.numpy(), keys.numpy(), stream, sigma, top)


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
