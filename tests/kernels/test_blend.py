import numpy as np
import pytest
import torch

from assay_kernels.blend import blend
from assay_kernels.normalise import InputFormat
from tests.kernels.reference import random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", [(2, 3, 37, 41), (3, 1, 1, 1), (2, 2, 3, 5, 7)])
def test_bodies_add_up_broadcast_products(body, shape, dtype):
    generator, levels = np.random.default_rng(0), random_pixels(shape, dtype)
    gain = generator.random((shape[0], *[1] * (len(shape) - 1)), np.float32)
    wide = generator.normal(size=(shape[0], 1, *shape[2:-1], shape[-1] + 3)).astype(np.float32)
    top = 255 if dtype == "uint8" else 1
    expected = top * (1.5 * gain * levels / top - 0.2 * wide[..., 1:-2]).clip(0, 1)
    pixels, gain, wide = (torch.tensor(array, device=body) for array in (levels, gain, wide))
    terms = (3, gain, 0.5, pixels), (-0.2, wide[..., 1:-2])
    got = blend(pixels, *terms)
    assert got.dtype == pixels.dtype
    np.testing.assert_allclose(got.cpu(), expected, atol=0.501 if top > 1 else 1e-6)
    scale = torch.linspace(0.5, 2, 3 if shape[1] == 1 else shape[1], device=body)
    fused = blend(pixels, *terms, input_format=InputFormat(scale, -scale, True, torch.float16))
    torch.testing.assert_close(fused, ((got - 1.0) * scale.view(-1, *[1] * (len(shape) - 2))).half())
