"""Numba body of `assay_kernels.projection`."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import float32, uint64, void
from numba.extending import intrinsic

from assay_kernels.backend import LANES
from assay_kernels.cpu.jit import jit
from assay_kernels.cpu.threads import spread


@intrinsic
def _accumulate(_context: Any, total: Any, at: Any, line: Any, place: Any, share: Any) -> Any:
    """total[at:][:8] += the blend of line[place:][:8] and the 8 after. Numba leaves so short a loop unvectorised."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def lanes(array: int, offset: int = 0) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            return builder.gep(
                builder.bitcast(builder.gep(data, [values[array + 1]]), vector.as_pointer()), [ir.IntType(32)(offset)]
            )

        before, left, right = (builder.load(pointer, align=4) for pointer in (lanes(0), lanes(2), lanes(2, 1)))
        shares = builder.insert_element(vector(ir.Undefined), values[4], ir.IntType(32)(0))
        shares = builder.shuffle_vector(shares, shares, ir.VectorType(ir.IntType(32), LANES)(None))
        blend = builder.fadd(left, builder.fmul(shares, builder.fsub(right, left)))
        builder.store(builder.fadd(before, blend), lanes(0), align=4)

    return void(total, at, line, place, share), generate


@jit
def _project_lines(
    first: int, stop: int, lines: np.ndarray, out: np.ndarray, start: np.ndarray, step: np.ndarray
) -> None:
    """`lines` is (groups, k, (length + 3) * lanes), with a zero before each line and two after."""
    rows, width = start.shape[0], out.shape[2] // LANES
    last = float32(lines.shape[2] // LANES - 2)
    places, shares = np.empty(width, np.int32), np.empty(width, np.float32)
    for item in range(first, stop):
        group, row = divmod(item, rows)
        total = out[group, row]
        total[:] = 0
        for k in range(lines.shape[1]):
            line, origin, stride = lines[group, k], start[row, k] + float32(1), step[row, k]
            for j in range(width):
                position = min(max(origin + float32(j) * stride, float32(0)), last)
                places[j] = np.int32(position)
                shares[j] = position - float32(places[j])
            for j in range(width):
                _accumulate(total, uint64(j * LANES), line, uint64(places[j] * LANES), shares[j])


def project_lines(lines: torch.Tensor, out: torch.Tensor, start: torch.Tensor, step: torch.Tensor) -> None:
    arrays = (tensor.numpy() for tensor in (lines.flatten(2), out.flatten(2), start, step))
    spread(_project_lines, len(lines) * len(start), out.numel() * lines.shape[1] / 4, *arrays)
