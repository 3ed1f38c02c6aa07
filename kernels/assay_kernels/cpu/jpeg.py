"""Numba body of `assay_kernels.jpeg`. Planes are centred on 0 and padded to whole blocks."""

import numpy as np
import torch
from numba import float32, uint64

from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.rounding import as_pixel
from assay_kernels.cpu.threads import spread
from assay_kernels.jpeg import FROM_CHROMA, TIE, TO_YCC

_TO_YCC, _FROM_CHROMA = np.array(TO_YCC, np.float32), np.array(FROM_CHROMA, np.float32)
_LANES = 32
"""Blocks transformed side by side, so that each step of the DCT is one vector operation."""


@jit
def _whole(value: float, bias: float, top: float) -> float:
    return np.floor(value + float32(bias)) if top > 1 else value


@jit
def _transform(blocks: np.ndarray, out: np.ndarray, matrix: np.ndarray) -> None:
    """Multiply along the blocks' first axis, and swap their two axes: twice makes a 2-D transform."""
    for u in range(8):
        m0, m1, m2, m3, m4, m5, m6, m7 = matrix[u]
        for j in range(8):
            at, to = uint64(j * _LANES), uint64((8 * j + u) * _LANES)
            for lane in range(_LANES):
                i, row = at + uint64(lane), uint64(8 * _LANES)
                near = (
                    m0 * blocks[i]
                    + m1 * blocks[i + row]
                    + m2 * blocks[i + uint64(2) * row]
                    + m3 * blocks[i + uint64(3) * row]
                )
                far = m4 * blocks[i + uint64(4) * row] + m5 * blocks[i + uint64(5) * row]
                out[to + uint64(lane)] = (
                    near + far + m6 * blocks[i + uint64(6) * row] + m7 * blocks[i + uint64(7) * row]
                )


@jit
def _quantise(plane: np.ndarray, basis: np.ndarray, table: np.ndarray, top: float) -> None:
    blocks, spare = np.zeros(64 * _LANES, np.float32), np.zeros(64 * _LANES, np.float32)
    inverse, steps = basis.T.copy(), np.repeat(table.ravel(), _LANES)
    for y in range(0, plane.shape[0], 8):
        for left in range(0, plane.shape[1], 8 * _LANES):
            count = min(_LANES, (plane.shape[1] - left) // 8)
            for i in range(8):
                line, lanes = plane[y + i, left:], blocks[8 * i * _LANES :]
                for lane in range(count):
                    for j in range(8):
                        lanes[j * _LANES + lane] = line[8 * lane + j]
            _transform(blocks, spare, basis)
            _transform(spare, blocks, basis)
            for i in range(64 * _LANES):
                kept = np.floor((abs(blocks[i]) + float32(TIE)) / steps[i] + float32(0.5)) * steps[i]
                blocks[i] = np.copysign(kept, blocks[i])
            _transform(blocks, spare, inverse)
            _transform(spare, blocks, inverse)
            for i in range(64 * _LANES):
                blocks[i] = _whole(min(max(blocks[i], float32(-128)), float32(127)), 0.5, top)
            for i in range(8):
                line, lanes = plane[y + i, left:], blocks[8 * i * _LANES :]
                for lane in range(count):
                    for j in range(8):
                        line[8 * lane + j] = lanes[j * _LANES + lane]


@jit
def _component(image: np.ndarray, y: int, component: int, line: np.ndarray, top: float) -> None:
    """One row of Y, Cb or Cr, with the image's last row and column repeated."""
    y, width, last = min(y, image.shape[1] - 1), image.shape[2], len(image) - 1
    red, green, blue = image[0, y], image[last // 2, y], image[last, y]
    r, g, b = _TO_YCC[component][0], _TO_YCC[component][1], _TO_YCC[component][2]
    gain, centre = float32(255 / top), float32(128 if component == 0 else 0)
    for x in range(width):
        line[x] = _whole((r * float32(red[x]) + g * float32(green[x]) + b * float32(blue[x])) * gain - centre, 0.5, top)
    line[width:] = line[width - 1]


@jit
def _enlarge(
    small: np.ndarray, y: int, height: int, width: int, between: np.ndarray, line: np.ndarray, top: float
) -> None:
    """Row `y` of a chroma plane at full size: 3/4 of the nearer sample and 1/4 of the farther, along each axis."""
    columns = (width + 1) // 2
    near, far = small[y // 2], small[min(max(y // 2 + 2 * (y % 2) - 1, 0), (height - 1) // 2)]
    for x in range(columns):
        between[x + 1] = float32(0.75) * near[x] + float32(0.25) * far[x]
    between[0], between[columns + 1] = between[1], between[columns]
    for x in range(columns):
        line[2 * x] = _whole(float32(0.75) * between[x + 1] + float32(0.25) * between[x], 8 / 16, top)
        line[2 * x + 1] = _whole(float32(0.75) * between[x + 1] + float32(0.25) * between[x + 2], 7 / 16, top)


@jit
def _jpeg(start: int, stop: int, pixels: np.ndarray, out: np.ndarray, matrices: np.ndarray, top: float) -> None:
    _, channels, height, width = pixels.shape
    rows, columns = -(-height // 16) * 16, -(-width // 16) * 16
    luma, chroma = np.empty((rows, columns), np.float32), np.empty((2, rows // 2, columns // 2), np.float32)
    first, second, between = np.zeros(columns, np.float32), np.zeros(columns, np.float32), np.zeros(columns, np.float32)
    for sample in range(start, stop):
        image = pixels[sample]
        for y in range(rows):
            _component(image, y, 0, luma[y], top)
        _quantise(luma, matrices[0], matrices[1], top)
        for component in range(channels - 1):
            for y in range(rows // 2):
                upper, line = 2 * min(y, (height - 1) // 2), chroma[component, y]
                _component(image, upper, component + 1, first, top)
                _component(image, upper + 1, component + 1, second, top)
                for x in range(columns // 2):
                    mean = (first[2 * x] + first[2 * x + 1] + second[2 * x] + second[2 * x + 1]) * float32(0.25)
                    line[x] = _whole(mean, float32(0.5) if x & 1 else float32(0.25), top)
            _quantise(chroma[component], matrices[0], matrices[2], top)
        for y in range(height):
            if channels == 3:
                _enlarge(chroma[0], y, height, width, between, first, top)
                _enlarge(chroma[1], y, height, width, between, second, top)
            for channel in range(channels):
                from_blue, from_red, gain = _FROM_CHROMA[channel, 0], _FROM_CHROMA[channel, 1], float32(top / 255)
                for x in range(width):
                    value = luma[y, x] + float32(128) + from_blue * first[x] + from_red * second[x]
                    out[sample, channel, y, x] = as_pixel(value * gain, top)


def jpeg(pixels: torch.Tensor, out: torch.Tensor, matrices: torch.Tensor, top: float) -> None:
    if pixels.shape[1] != 3:
        pixels, out = (each.flatten(0, 1).unsqueeze(1) for each in (pixels, out))
    spread(_jpeg, len(pixels), 2 * pixels.numel(), pixels.numpy(), out.numpy(), matrices.numpy(), top)
