import numpy as np
import pytest
import torch

from assay_kernels.shifted_sum import shifted_sum
from tests.kernels.reference import SHAPES, random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
def test_bodies_match_a_plain_loop(body, shape, dtype):
    generator, pixels = np.random.default_rng(0), random_pixels(shape, dtype)
    shifts, weights = generator.integers(-9, 9, (3, 2, 7), np.int32), generator.dirichlet([1] * 7).astype(np.float32)
    expected = np.zeros(shape)
    for image, total, own in zip(pixels, expected, shifts, strict=True):
        for weight, down, across in zip(weights, *own, strict=True):
            total += weight * image.take(np.arange(shape[2]) + down, 1, mode="clip").take(
                np.arange(shape[3]) + across, 2, mode="clip"
            )
    got = shifted_sum(*(torch.tensor(array, device=body) for array in (pixels, shifts, weights)))
    np.testing.assert_allclose(got.cpu(), expected, atol=0.501 if dtype == "uint8" else 1e-6)
