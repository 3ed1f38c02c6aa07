"""Philox and Box-Muller, as short separate loops over one cache-sized block: the form that LLVM vectorises."""

from typing import Any

import numpy as np
import torch
from numba import float32, int32, uint32, uint64

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.threads import spread

BLOCK = 4096
"""Words made at a time."""

_KINDS = ("bits", "uniform", "normal")
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
State = tuple[Any, Any, Any, Any]


@jit
def blocks_in(count: int) -> int:
    return (count + BLOCK - 1) // BLOCK


@jit
def _round(state: State, k0: int, k1: int) -> State:
    # The state stays in 64-bit lanes, whose upper halves hold rubbish until the end: that saves every shuffle.
    c0, c1, c2, c3 = state
    a, b = (c0 & _LOW) * uint64(0xD2511F53), (c2 & _LOW) * uint64(0xCD9E8D57)
    return (b >> _HALF) ^ c1 ^ k0, b, (a >> _HALF) ^ c3 ^ k1, a


@jit
def fill_words(words: np.ndarray, first: int, count: int, key: int, stream: int) -> None:
    """Write `count` words of a key's sequence, from word `first` (a multiple of 4), rounding `count` up to 8."""
    pairs = words.view(np.uint64)
    for i in range((count + 7) // 8):
        # Two counters at a time: one alone would wait on its own multiplications.
        even = uint64(first // 4 + 2 * i), uint64(0), uint64(key), uint64(key) >> _HALF
        odd = even[0] + uint64(1), even[1], even[2], even[3]
        k0, k1 = uint64(stream), uint64(stream) >> _HALF
        for _ in range(10):
            even, odd = _round(even, k0, k1), _round(odd, k0, k1)
            k0, k1 = k0 + uint64(0x9E3779B9), k1 + uint64(0xBB67AE85)
        pairs[4 * i] = (even[0] & _LOW) | (even[1] << _HALF)
        pairs[4 * i + 1] = (even[2] & _LOW) | (even[3] << _HALF)
        pairs[4 * i + 2] = (odd[0] & _LOW) | (odd[1] << _HALF)
        pairs[4 * i + 3] = (odd[2] & _LOW) | (odd[3] << _HALF)


@jit
def unit(word: int) -> float:
    """A word's top 24 bits, as a float32 in [0, 1)."""
    return float32(int32(word >> uint32(8))) * float32(2.0**-24)


@jit
def _log(x: float) -> float:
    """ln x for a positive float32: x = m 2^e with m within sqrt(2) of 1, and ln m = 2 artanh((m - 1) / (m + 1))."""
    raw = int32(np.float32(x).view(np.int32) - int32(0x3F3504F3))
    m = np.int32((raw & int32(0x7FFFFF)) + int32(0x3F3504F3)).view(np.float32)
    s = (m - float32(1)) / (m + float32(1))
    q = s * s
    series = float32(2) + q * (float32(2 / 3) + q * (float32(2 / 5) + q * float32(2 / 7)))
    return s * series + float32(int32(raw >> int32(23))) * float32(0.6931471805599453)


@jit
def _sine(t: float) -> float:
    """sin(pi t) for |t| <= 1/2, by a least-squares odd polynomial; the error is under 2e-7."""
    q = t * t
    high = float32(2.55005099) + q * (float32(-0.59816147) + q * float32(0.07744688))
    return t * (float32(3.14159260) + q * (float32(-5.16770808) + q * high))


@jit
def fill_normals(normals: np.ndarray, words: np.ndarray, count: int) -> None:
    """Each pair of words gives r cos(pi t), r sin(pi t): r = sqrt(-2 ln u), u in (0, 1] and t in [-1, 1)."""
    # In one loop, the chain from logarithm to root to sine is too long for a core to overlap with the next.
    pairs = (count + 1) // 2
    radial, turns = np.empty(pairs, np.float32), np.empty(pairs, np.float32)
    for i in range(pairs):
        radial[i] = float32(int32(words[2 * i] >> uint32(1))) * float32(2.0**-31) + float32(2.0**-32)
        turns[i] = float32(int32(words[2 * i + 1])) * float32(2.0**-31)
    for i in range(pairs):
        radial[i] = _log(radial[i])
    for i in range(pairs):
        r, t = np.sqrt(float32(-2) * radial[i]), turns[i]
        folded = float32(0.5) - abs(t)
        normals[2 * i] = r * _sine(folded)
        normals[2 * i + 1] = r * _sine(np.copysign(float32(0.5) - abs(folded), t))


@jit
def _draw(start: int, stop: int, out: np.ndarray, keys: np.ndarray, stream: int, kind: int) -> None:
    words, values = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.float32)
    drawn = words if kind == 0 else values.view(np.uint32)
    for item in range(start, stop):
        sample, block = divmod(item, blocks_in(out.shape[1]))
        target = out[sample, block * BLOCK : (block + 1) * BLOCK]
        fill_words(words, block * BLOCK, len(target), keys[sample], stream)
        if kind == 1:
            for i in range(len(target)):
                values[i] = unit(words[i])
        elif kind == 2:
            fill_normals(values, words, len(target))
        for i in range(len(target)):
            target[i] = drawn[i]


def draw(out: torch.Tensor, keys: torch.Tensor, stream: int, kind: str) -> None:
    items = len(out) * blocks_in(out.shape[1])
    spread(_draw, items, out.numel(), out.numpy().view(np.uint32), keys.numpy(), stream, _KINDS.index(kind))
