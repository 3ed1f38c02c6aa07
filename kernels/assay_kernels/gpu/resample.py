"""Triton body of `assay_kernels.resample`."""

import torch
import triton
import triton.language as tl

from assay_kernels.gpu.launch import as_pixels, launch, locate


@triton.jit(do_not_specialize=["plane_size", "pitch", "height", "width", "layers", "row_taps", "column_taps"])
def _resample(
    out: tl.tensor,
    count: tl.int64,
    planes: tl.tensor,
    row_index: tl.tensor,
    row_weight: tl.tensor,
    column_index: tl.tensor,
    column_weight: tl.tensor,
    top: tl.float32,
    plane_size: tl.int32,
    pitch: tl.int32,
    height: tl.int32,
    width: tl.int32,
    layers: tl.int32,
    row_taps: tl.int32,
    column_taps: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    plane, first = locate(count, BLOCK)
    index = first.to(tl.int32) + tl.arange(0, BLOCK)
    y, x = tl.minimum(index // width, height - 1), index % width
    total = tl.zeros((BLOCK,), tl.float32)
    for layer in range(layers):
        for down in range(row_taps):
            at_row = (layer * row_taps + down) * height + y
            row, weight = tl.load(row_index + at_row) * pitch, tl.load(row_weight + at_row)
            for across in range(column_taps):
                at_column = (layer * column_taps + across) * width + x
                value = tl.load(planes + plane * plane_size + (row + tl.load(column_index + at_column)))
                total += weight * tl.load(column_weight + at_column) * value.to(tl.float32)
    tl.store(out + plane * count + index, as_pixels(total, top, out.dtype.element_ty), mask=index < count)


def resample(
    planes: torch.Tensor,
    out: torch.Tensor,
    row_index: torch.Tensor,
    row_weight: torch.Tensor,
    column_index: torch.Tensor,
    column_weight: torch.Tensor,
    top: float,
) -> None:
    sizes = planes.shape[1:].numel(), planes.shape[2], *out.shape[1:], *row_index.shape[:2], column_index.shape[1]
    launch(
        _resample, out, out.shape[1:].numel(), planes, row_index, row_weight, column_index, column_weight, top, *sizes
    )
