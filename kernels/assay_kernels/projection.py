"""Sums of interpolated lines: the one operation under both projection and back-projection."""

import torch
from torch.nn import functional

from assay_kernels.backend import LANES, bodies


def project_lines(lines: torch.Tensor, start: torch.Tensor, step: torch.Tensor, width: int) -> torch.Tensor:
    """out[n, i, j] = the sum over k of lines[n, k] at the position start[i, k] + j step[i, k].

    Positions are interpolated linearly, and a line is 0 beyond its ends. All are float32 on one device:
    `lines` is (n, k, length), `start` and `step` are (i, k), and the result is (n, i, width).
    """
    groups = -(-len(lines) // LANES)
    padded = functional.pad(lines, (1, 2, 0, 0, 0, groups * LANES - len(lines)))
    abreast = padded.unflatten(0, (groups, LANES)).movedim(1, 3).contiguous()
    sums = lines.new_empty((groups, len(start), width, LANES))
    bodies("projection", lines).project_lines(abreast, sums, start.contiguous(), step.contiguous())
    return sums.movedim(3, 1).flatten(0, 1)[: len(lines)].contiguous()
