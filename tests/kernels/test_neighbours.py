"""The blocked float32 search against plain float64 distances, where rounding is most likely to change a count."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from assay_kernels import neighbours
from assay_kernels.neighbours import nearest_rows, neighbourhoods


def check(real, generated, k, device="cpu"):
    """Distances are compared in the features' dtype, as prdc's are."""
    across = cdist(generated, real)
    around_real, around_made = (np.sort(cdist(own, own))[:, k] for own in (real, generated))
    in_real = across.astype(real.dtype) < around_real.astype(real.dtype)
    in_made = across.astype(generated.dtype) < around_made.astype(generated.dtype)[:, None]
    found = neighbourhoods(torch.from_numpy(real).to(device), torch.from_numpy(generated).to(device), k)
    assert found.generated_in_ball.tolist() == in_real.sum(0).tolist()
    assert found.real_balls.tolist() == in_real.sum(1).tolist()
    assert found.generated_balls.tolist() == in_made.sum(0).tolist()
    return found, across, around_real


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_ROWS", {"cpu": 96, "cuda": 96})


def normal(count, dimensions, seed, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=(count, dimensions)).astype(dtype)


CASES = {
    "plain": lambda: (normal(300, 24, 0), 0.9 * normal(217, 24, 1) + 0.2),
    "float64": lambda: (normal(200, 8, 0, float) + 1e6, normal(200, 8, 1, float) + 1e6),
    "mixed dtypes": lambda: (normal(200, 8, 0, float) + 1e4 / 3, normal(200, 8, 1) + np.float32(1e4 / 3)),
    "the same set": lambda: (normal(200, 16, 0), normal(200, 16, 0)),
    "a lattice": lambda: (normal(250, 4, 0).round(), normal(250, 4, 1).round()),
    "copies": lambda: (normal(30, 16, 0).repeat(8, 0), normal(40, 16, 0).repeat(5, 0)),
    "tight clusters": lambda: [100 * normal(4, 32, 9).repeat(60, 0) + normal(240, 32, at) / 50 for at in (0, 1)],
    "collapsed": lambda: (normal(200, 16, 0), np.ones((200, 16), np.float32)),
    "tiny": lambda: (1e-25 * normal(100, 8, 0), 1e-25 * normal(100, 8, 1)),
    "huge": lambda: (1e25 * normal(100, 8, 0), 1e25 * normal(100, 8, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_counts_are_those_of_float64(small_blocks, device, case):
    check(*CASES[case](), 5, device)


@settings(max_examples=25)
@given(st.integers(1, 9), st.integers(1, 60), st.integers(1, 60), st.integers(1, 12), st.integers(0, 99))
def test_any_sizes(k, reals, made, dimensions, seed):
    check(normal(k + reals, dimensions, seed), normal(k + made, dimensions, seed + 1), k)


def test_nearest_and_realism_follow_their_definitions(small_blocks, device):
    real, generated = normal(301, 12, 0), normal(150, 12, 1)
    found, across, radii = check(real, generated, 3, device)
    assert found.nearest.tolist() == across.argmin(1).tolist()
    np.testing.assert_allclose(found.distance.cpu(), across.min(1))
    np.testing.assert_allclose(found.realism.cpu(), (radii / across).max(1), rtol=1e-5)
    distances, rows = nearest_rows(torch.from_numpy(real).to(device), torch.from_numpy(generated[7]).to(device), 4)
    assert rows.tolist() == across[7].argsort()[:4].tolist()
    np.testing.assert_allclose(distances.cpu(), np.sort(across[7])[:4], rtol=1e-5)


@pytest.mark.gpu
def test_tf32_changes_no_count():
    """In few dimensions float32's error bound is tight, and TF32 would break it a hundred times over."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        check(*[3 * normal(4, 16, 9).repeat(500, 0) + normal(2000, 16, at) for at in (0, 1)], 5, "cuda")
    finally:
        matmul.fp32_precision = before
