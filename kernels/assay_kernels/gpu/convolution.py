"""Triton body of `assay_kernels.convolution.convolve`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import Fusion, launch, locate, locate_planes, store_plane


@triton.jit(do_not_specialize=["plane_count", "sharing", "channels", "height", "width", "taps", "reach"])
def _convolve(
    out: tl.tensor,
    count: tl.int64,
    planes: tl.tensor,
    shifts: tl.tensor,
    weights: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    gain: tl.float32,
    top: tl.float32,
    plane_count: tl.int32,
    sharing: tl.int32,
    channels: tl.int32,
    height: tl.int32,
    width: tl.int32,
    taps: tl.int32,
    reach: tl.int32,
    input_format: tl.tensor,
    REPEATS_EDGE: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    plane, index = locate_planes(count, plane_count, GROUP, BLOCK)
    y, x = tl.minimum(index // width, height - 1), index % width
    own, source = shifts + locate(count, BLOCK)[0] * GROUP // sharing * 2 * taps, planes + plane * count
    total = tl.zeros((GROUP, BLOCK), tl.float32)
    for tap in range(taps):
        row, column = y + tl.load(own + tap), x + tl.load(own + taps + tap)
        if REPEATS_EDGE:  # Arithmetic spares two of a tap's three loads.
            row, column = tl.minimum(tl.maximum(row, 0), height - 1), tl.minimum(tl.maximum(column, 0), width - 1)
        else:
            row, column = tl.load(rows + reach + row), tl.load(columns + reach + column)
        total += tl.load(weights + tap) * tl.load(source + (row * width + column)).to(tl.float32)
    store_plane(out, plane, channels, count, index, total * gain, top, input_format)


def convolve(
    planes: torch.Tensor,
    out: torch.Tensor,
    shifts: torch.Tensor,
    weights: torch.Tensor,
    rows: torch.Tensor,
    columns: torch.Tensor,
    repeats_edge: bool,
    gain: float,
    top: float,
    input_format: Fusion = None,
) -> None:
    height, width = planes.shape[1:]
    sizes = len(planes) // len(shifts), len(planes) // len(out), height, width, len(weights), (len(rows) - height) // 2
    group = 8 if len(shifts) == 1 else 1  # The planes of a group have to share their shifts.
    arguments = (
        planes,
        shifts,
        weights,
        rows,
        columns,
        gain,
        top,
        len(planes),
        *sizes,
        input_format,
        repeats_edge,
        group,
    )
    launch(_convolve, out, height * width, *arguments, rows=triton.cdiv(len(planes), group), block=1024 // group)
