"""Sums of interpolated lines: the one operation under both projection and back-projection."""

import torch

from assay_kernels.backend import bodies


def project_lines(lines: torch.Tensor, start: torch.Tensor, step: torch.Tensor, width: int) -> torch.Tensor:
    """out[n, i, j] = the sum over k of lines[n, k] at the position start[i, k] + j step[i, k].

    Positions are interpolated linearly, and a line is 0 beyond its ends. All are float32 on one device:
    `lines` is (n, k, length), `start` and `step` are (i, k), and the result is (n, i, width).
    """
    out = lines.new_empty((len(lines), len(start), width))
    bodies("projection", lines).project_lines(lines.contiguous(), out, start.contiguous(), step.contiguous())
    return out
