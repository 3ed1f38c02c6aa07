import numpy as np
import pytest
import torch
from scipy import ndimage

from assay_kernels.convolution import Stencil, convolve, filter_bank
from tests.kernels.reference import SHAPES, random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("border", ["edge", "reflect"])
def test_bodies_match_a_plain_loop(body, shape, dtype, border):
    generator, pixels = np.random.default_rng(0), random_pixels(shape, dtype)
    shifts, weights = generator.integers(-9, 9, (3, 2, 7), np.int32), generator.dirichlet([1] * 7).astype(np.float32)
    expected = np.zeros(shape)
    for image, total, own in zip(pixels, expected, shifts, strict=True):
        for weight, down, across in zip(weights, *own, strict=True):
            total += (
                weight
                * np.roll(np.pad(image, [(0, 0), (9, 9), (9, 9)], border), (-down, -across), (1, 2))[:, 9:-9, 9:-9]
            )
    got = convolve(*(torch.tensor(array, device=body) for array in (pixels, shifts, weights)), 9, border)
    np.testing.assert_allclose(got.cpu(), expected, atol=0.501 if dtype == "uint8" else 1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_filter_bank_gives_what_scipy_does(body, shape, dtype):
    pixels, generator = random_pixels(shape, dtype), np.random.default_rng(0)
    filtered = filter_bank(torch.tensor(pixels, device=body), 4, "reflect")
    for side in (3, 9):
        dense = generator.dirichlet([1] * side**2).reshape(side, side)
        shifts = torch.tensor(np.indices(dense.shape).reshape(1, 2, -1) - side // 2, device=body).int()
        got = filtered(Stencil(shifts, torch.tensor(dense.ravel(), device=body).float()), None)
        expected = ndimage.correlate(pixels.astype(float), dense[None, None], mode="mirror")
        np.testing.assert_allclose(got.cpu(), expected, atol=0.501 if dtype == "uint8" else 1e-5)
