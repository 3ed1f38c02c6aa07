"""Triton body of `assay_kernels.resample`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import Fusion, launch, locate_planes, store_plane

_GROUP = 8


@triton.jit(
    do_not_specialize=[
        "plane_count",
        "plane_size",
        "pitch",
        "height",
        "width",
        "layers",
        "row_taps",
        "column_taps",
        "channels",
    ]
)
def _resample(
    out: tl.tensor,
    count: tl.int64,
    planes: tl.tensor,
    row_index: tl.tensor,
    row_weight: tl.tensor,
    column_index: tl.tensor,
    column_weight: tl.tensor,
    top: tl.float32,
    plane_count: tl.int32,
    plane_size: tl.int32,
    pitch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    layers: tl.int32,
    row_taps: tl.int32,
    column_taps: tl.int32,
    channels: tl.int32,
    input_format: tl.tensor,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    plane, index = locate_planes(count, plane_count, GROUP, BLOCK)
    y, x = tl.minimum(index // width, height - 1), index % width
    total = tl.zeros((GROUP, BLOCK), tl.float32)
    for layer in range(layers):
        for down in range(row_taps):
            at_row = (layer * row_taps + down) * height + y
            row, weight = tl.load(row_index + at_row) * pitch, tl.load(row_weight + at_row)
            for across in range(column_taps):
                at_column = (layer * column_taps + across) * width + x
                value = tl.load(planes + plane * plane_size + (row + tl.load(column_index + at_column)))
                total += weight * tl.load(column_weight + at_column) * value.to(tl.float32)
    store_plane(out, plane, channels, count, index, total, top, input_format)


def resample(
    planes: torch.Tensor,
    out: torch.Tensor,
    row_index: torch.Tensor,
    row_weight: torch.Tensor,
    column_index: torch.Tensor,
    column_weight: torch.Tensor,
    top: float,
    input_format: Fusion = None,
) -> None:
    taps = row_index, row_weight, column_index, column_weight
    sizes = planes.shape[1:].numel(), planes.shape[2], *out.shape[-2:], *row_index.shape[:2], column_index.shape[1]
    count, channels = out.shape[-2:].numel(), len(planes) // max(1, len(out))
    arguments = planes, *taps, top, len(planes), *sizes, channels, input_format, _GROUP
    launch(_resample, out, count, *arguments, rows=triton.cdiv(len(planes), _GROUP), block=256)
