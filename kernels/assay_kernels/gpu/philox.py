"""Triton body of `assay_kernels.philox`, and the draws that the fused kernels share."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import launch, locate


@triton.jit
def philox(counter: tl.tensor, key: tl.tensor, stream: tl.tensor) -> tuple[tl.tensor, ...]:
    # A 64-bit first counter would switch tl.philox to another generator.
    first = counter.to(tl.uint32)
    zero = first * 0
    return tl.philox(stream, first, zero, zero + key.to(tl.uint32), zero + (key >> 32).to(tl.uint32))


@triton.jit
def _in_order(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    return tl.interleave(tl.interleave(a, c), tl.interleave(b, d))


@triton.jit
def words(first: tl.tensor, key: tl.tensor, stream: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    a, b, c, d = philox(first // 4 + tl.arange(0, BLOCK // 4), key, stream)
    return _in_order(a, b, c, d)


@triton.jit
def unit(word: tl.tensor) -> tl.tensor:
    return (word >> 8).to(tl.float32) * 2.0**-24


@triton.jit
def _sine(t: tl.tensor) -> tl.tensor:
    """sin(pi t) for |t| <= 1/2, as on a CPU. tl.sin is ready for any angle, with branches and local memory."""
    q = t * t
    return t * (3.14159260 + q * (-5.16770808 + q * (2.55005099 + q * (-0.59816147 + q * 0.07744688))))


@triton.jit
def _box_muller(a: tl.tensor, b: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    radius = tl.sqrt(-2.0 * tl.log((a >> 1).to(tl.float32) * 2.0**-31 + 2.0**-32))
    t = b.to(tl.int32, bitcast=True).to(tl.float32) * 2.0**-31
    folded = 0.5 - tl.abs(t)
    return radius * _sine(folded), tl.where(t < 0, -radius, radius) * _sine(0.5 - tl.abs(folded))


@triton.jit
def normals(first: tl.tensor, key: tl.tensor, stream: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    a, b, c, d = philox(first // 4 + tl.arange(0, BLOCK // 4), key, stream)
    z0, z1 = _box_muller(a, b)
    z2, z3 = _box_muller(c, d)
    return _in_order(z0, z1, z2, z3)


@triton.jit(do_not_specialize=["stream"])
def _draw(
    out: tl.tensor, count: tl.int64, keys: tl.tensor, stream: tl.int64, KIND: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    sample, first = locate(count, BLOCK)
    key = tl.load(keys + sample)
    if KIND == "normal":
        values = normals(first, key, stream, BLOCK)
    elif KIND == "uniform":
        values = unit(words(first, key, stream, BLOCK))
    else:
        values = words(first, key, stream, BLOCK).to(tl.int32, bitcast=True)
    index = first + tl.arange(0, BLOCK)
    tl.store(out + sample * count + index, values, mask=index < count)


def draw(out: torch.Tensor, keys: torch.Tensor, stream: int, kind: str) -> None:
    launch(_draw, out, out.shape[1], keys, stream, kind)
