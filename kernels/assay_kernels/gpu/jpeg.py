"""Triton body of `assay_kernels.jpeg`: one kernel quantises planes, and another puts the image together again.

Levels are centred on 0. For 8-bit pixels they are rounded wherever libjpeg rounds them.
"""

import torch
import triton
import triton.language as tl

from assay_kernels import jpeg as standard
from assay_kernels.gpu.launch import Fusion, launch, locate, store_plane

TIE = tl.constexpr(standard.TIE)
_GREY, _LUMA, _CHROMA = range(3)


@triton.jit
def _whole(values: tl.tensor, bias: tl.tensor, top: tl.tensor) -> tl.tensor:
    return tl.where(top > 1, tl.floor(values + bias), values)


@triton.jit
def _mixed(image: tl.tensor, at: tl.tensor, plane: tl.tensor, mix: tl.tensor, top: tl.tensor) -> tl.tensor:
    total = mix[0] * (tl.load(image + at).to(tl.float32) * (255 / top) - 128)
    total += mix[1] * (tl.load(image + plane + at).to(tl.float32) * (255 / top) - 128)
    total += mix[2] * (tl.load(image + 2 * plane + at).to(tl.float32) * (255 / top) - 128)
    return _whole(total, 0.5, top)


@triton.jit(do_not_specialize=["height", "width", "rows", "columns"])
def _quantise(
    out: tl.tensor,
    count: tl.int64,
    pixels: tl.tensor,
    matrices: tl.tensor,
    top: tl.float32,
    height: tl.int32,
    width: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    mixes: tl.tensor,
    KIND: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`out` has planes of `rows` x `columns`, which take `count` blocks of 8 x 8. The last row and column repeat."""
    plane, first = locate(count, BLOCK)
    block, cell = tl.minimum(first + tl.arange(0, BLOCK), count - 1).to(tl.int32)[:, None], tl.arange(0, 64)
    y, x = block // tl.cdiv(columns, 8) * 8 + cell[None, :] // 8, block % tl.cdiv(columns, 8) * 8 + cell[None, :] % 8
    size, row = height.to(tl.int64) * width, tl.minimum(y, rows - 1)
    if KIND == 0:
        levels = tl.load(pixels + plane * size + (row * width + tl.minimum(x, width - 1))).to(tl.float32)
        levels = levels * (255 / top) - 128
    elif KIND == 1:
        levels = _mixed(pixels + plane * 3 * size, row * width + tl.minimum(x, width - 1), size, mixes[0], top)
    else:
        blue, levels = plane % 2 == 0, tl.zeros((BLOCK, 64), tl.float32)
        mix = (
            tl.where(blue, mixes[1][0], mixes[2][0]),
            tl.where(blue, mixes[1][1], mixes[2][1]),
            tl.where(blue, mixes[1][2], mixes[2][2]),
        )
        for corner in tl.static_range(4):
            at = tl.minimum(2 * row + corner // 2, height - 1) * width + tl.minimum(2 * x + corner % 2, width - 1)
            levels += _mixed(pixels + plane // 2 * 3 * size, at, size, mix, top)
        levels = _whole(levels / 4, 0.25 + 0.25 * (x % 2), top)
    frequency, place = cell[None, :], cell[:, None]
    basis = tl.load(matrices + frequency // 8 * 8 + place // 8) * tl.load(matrices + frequency % 8 * 8 + place % 8)
    coefficients = tl.dot(levels, basis, input_precision="ieee")
    steps = tl.load(matrices + (128 if KIND == 2 else 64) + frequency)
    kept = tl.floor(tl.div_rn(tl.abs(coefficients) + TIE, steps) + 0.5) * steps
    restored = tl.dot(tl.where(coefficients < 0, -kept, kept), tl.trans(basis), input_precision="ieee")
    restored = _whole(tl.minimum(tl.maximum(restored, -128.0), 127.0), 0.5, top)
    tl.store(out + plane * rows * columns + (y * columns + x), restored, mask=(y < rows) & (x < columns))


@triton.jit
def _enlarged(
    small: tl.tensor, y: tl.tensor, x: tl.tensor, rows: tl.tensor, columns: tl.tensor, top: tl.tensor
) -> tl.tensor:
    """Triangular upsampling: three quarters of the nearest sample along each axis, and a quarter of the next."""
    near_y, near_x = y // 2, x // 2
    far_y = tl.minimum(tl.maximum(near_y + 2 * (y % 2) - 1, 0), rows - 1)
    far_x = tl.minimum(tl.maximum(near_x + 2 * (x % 2) - 1, 0), columns - 1)
    near = 3 * tl.load(small + (near_y * columns + near_x)) + tl.load(small + (near_y * columns + far_x))
    far = 3 * tl.load(small + (far_y * columns + near_x)) + tl.load(small + (far_y * columns + far_x))
    return _whole((3 * near + far) / 16, 0.5 - (x % 2) / 16, top)


@triton.jit(do_not_specialize=["channels", "height", "width"])
def _restore(
    out: tl.tensor,
    count: tl.int64,
    luma: tl.tensor,
    chroma: tl.tensor,
    top: tl.float32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    mixes: tl.tensor,
    input_format: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    levels = tl.load(luma + image * count + index, mask=index < count, other=0.0)
    if chroma is None:
        store_plane(out, image, channels, count, index, (levels + 128) * (top / 255), top, input_format)
    else:
        y, x, rows, columns = tl.minimum(index // width, height - 1), index % width, (height + 1) // 2, (width + 1) // 2
        blue = _enlarged(chroma + 2 * image * rows * columns, y, x, rows, columns, top)
        red = _enlarged(chroma + (2 * image + 1) * rows * columns, y, x, rows, columns, top)
        for channel in tl.static_range(3):
            values = (levels + (mixes[channel][0] * blue + mixes[channel][1] * red) + 128) * (top / 255)
            store_plane(out, 3 * image + channel, channels, count, index, values, top, input_format)


def _quantised(pixels: torch.Tensor, matrices: torch.Tensor, top: float, kind: int) -> torch.Tensor:
    count, channels, height, width = pixels.shape
    size = ((height + 1) // 2, (width + 1) // 2) if kind == _CHROMA else (height, width)
    out = matrices.new_empty((count * (channels, 1, 2)[kind], *size))
    blocks = triton.cdiv(size[0], 8) * triton.cdiv(size[1], 8)
    launch(_quantise, out, blocks, pixels, matrices, top, height, width, *size, standard.TO_YCC, kind, block=16)
    return out


def jpeg(
    pixels: torch.Tensor, out: torch.Tensor, matrices: torch.Tensor, top: float, input_format: Fusion = None
) -> None:
    in_colour = pixels.shape[1] == 3
    luma = _quantised(pixels, matrices, top, _LUMA if in_colour else _GREY)
    chroma = _quantised(pixels, matrices, top, _CHROMA) if in_colour else None
    arguments = luma, chroma, top, *pixels.shape[1:], standard.FROM_CHROMA, input_format
    launch(_restore, out, pixels.shape[2:].numel(), *arguments, rows=len(luma), block=512)
