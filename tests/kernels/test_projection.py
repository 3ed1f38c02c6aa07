import numpy as np
import pytest
import torch

from assay_kernels.projection import project_lines


@pytest.mark.parametrize("count", [1, 11])
def test_against_a_plain_loop(body, count):
    generator = np.random.default_rng(count)
    lines, start, step = (
        generator.normal(size=(count, 4, 9)),
        generator.uniform(-4, 12, (5, 4)),
        generator.normal(size=(5, 4)),
    )
    expected = np.zeros((count, 5, 7))
    for n, i, k in np.ndindex(count, 5, 4):
        expected[n, i] += np.interp(start[i, k] + np.arange(7) * step[i, k], np.arange(-1, 10), np.pad(lines[n, k], 1))
    got = project_lines(*(torch.tensor(values, dtype=torch.float32, device=body) for values in (lines, start, step)), 7)
    np.testing.assert_allclose(got.cpu(), expected, atol=2e-5)
