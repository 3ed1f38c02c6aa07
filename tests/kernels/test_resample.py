import numpy as np
import pytest
import torch

from assay_kernels.resample import Taps, resample
from tests.kernels.reference import SHAPES, random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("taps", [2, 3])
def test_bodies_match_dense_matrices(body, shape, dtype, taps):
    generator, pixels, tables, dense = np.random.default_rng(0), random_pixels(shape, dtype), [], []
    for size, length in zip(shape[2:], (50, 43), strict=True):
        indices = generator.integers(size, size=(2, taps, length), dtype=np.int32)
        weights = generator.uniform(0, 0.7 / taps, indices.shape).astype(np.float32)
        tables.append(Taps(torch.tensor(indices, device=body), torch.tensor(weights, device=body)))
        dense.append((np.eye(size)[indices] * weights[..., None]).sum(1))
    expected = sum(rows @ pixels @ columns.T for rows, columns in zip(*dense, strict=True))
    got = resample(torch.tensor(pixels, device=body), *tables)
    np.testing.assert_allclose(got.cpu(), expected, atol=0.501 if dtype == "uint8" else 1e-6)
