import itertools

import numpy as np
import pytest
import torch

from assay_kernels.plasma import plasma


def point_by_point(draws, side, decay):
    grid, size, roughness = np.zeros((side, side)), 1, 1.0
    while size < side:
        half, jitter = side // size // 2, (2 * draws[size**2 : 4 * size**2] - 1).reshape(3, size, size) * roughness
        for kind, i, j in itertools.product(range(3), range(size), range(size)):
            y, x = (2 * i + (kind != 1)) * half, (2 * j + (kind != 2)) * half
            around = [(-1, 0), (1, 0), (0, -1), (0, 1)] if kind else itertools.product((-1, 1), repeat=2)
            near = [grid[(y + down * half) % side, (x + across * half) % side] for down, across in around]
            grid[y, x] = np.mean(near) + jitter[kind, i, j]
        size, roughness = 2 * size, roughness / decay**2
    return (grid - grid.min()) / max(np.ptp(grid), 1e-12)


@pytest.mark.parametrize("side", [1, 2, 16, 128])
def test_bodies_match_diamond_square_made_point_by_point(body, side):
    draws = np.random.default_rng(side).random((2, side * side), np.float32)
    expected = [point_by_point(own, side, 1.4) for own in draws]
    np.testing.assert_allclose(plasma(torch.tensor(draws, device=body), 1.4).cpu(), expected, atol=1e-5)
