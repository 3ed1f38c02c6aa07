import pickle

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from assay_kernels.cpu import frechet as on_cpu
from assay_kernels.frechet import Moments, frechet
from assay_kernels.gpu import frechet as on_gpu


def features(count, dimensions, seed, rank=None):
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(rank or dimensions, dimensions)) / np.arange(1, (rank or dimensions) + 1)[:, None]
    return random.normal(size=(count, len(mixing))) @ mixing + random.normal(size=dimensions) / 10


def moments(rows, device="cpu", step=700):
    summed = Moments()
    for piece in torch.tensor(rows, device=device).split(step):
        summed.add(piece)
    return summed


def distance(a, b, device="cpu"):
    return sum(frechet(moments(a, device), moments(b, device)))


def by_sqrtm(a, b):
    first, second = np.cov(a.T), np.cov(b.T)
    root = scipy.linalg.sqrtm(first @ second).real
    return np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(first + second - 2 * root)


def by_svd(a, b):
    first, second = (np.linalg.qr(rows - rows.mean(0), mode="r") / np.sqrt(len(rows) - 1) for rows in (a, b))
    root = np.linalg.svd(first @ second.T, compute_uv=False).sum()
    return np.sum((a.mean(0) - b.mean(0)) ** 2) + np.sum(first**2) + np.sum(second**2) - 2 * root


@pytest.fixture(params=["blas", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request, monkeypatch):
    """Without a GPU, all of the GPU body runs but for its one call to CuPy."""
    if request.param == "torch":
        monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu")
        monkeypatch.setattr(on_gpu, "syrk", on_cpu.syrk)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.mark.parametrize(("counts", "dimensions"), [((3000, 2500), 200), ((70, 90), 64), ((40, 30), 2)])
def test_full_rank_equals_scipy(place, counts, dimensions):
    a, b = features(counts[0], dimensions, 0), features(counts[1], dimensions, 1)
    assert distance(a, b, place) == pytest.approx(by_sqrtm(a, b), rel=1e-8)


@pytest.mark.parametrize(
    ("counts", "ranks"),
    [((20, 30), (0, 0)), ((2, 2), (0, 0)), ((20, 2000), (0, 0)), ((1500, 2000), (9, 0)), ((300, 2000), (9, 30))],
)
def test_rank_deficient_equals_svd_both_ways_round(place, counts, ranks):
    a, b = (features(count, 128, seed, rank) for seed, (count, rank) in enumerate(zip(counts, ranks, strict=True)))
    assert [distance(a, b, place), distance(b, a, place)] == pytest.approx([by_svd(a, b)] * 2, rel=1e-9)


@pytest.mark.parametrize(("count", "rank"), [(10, None), (3000, None), (3000, 5)])
def test_a_set_against_itself_is_zero_in_any_order(place, count, rank):
    a = features(count, 96, 0, rank)
    assert distance(a, a, place) == distance(a, a[::-1].copy(), place) == 0


def test_constant_features_leave_the_other_terms(place):
    a, b = np.ones((50, 8)), features(60, 8, 0)
    assert distance(a, b, place) == pytest.approx(np.sum((1 - b.mean(0)) ** 2) + b.var(0, ddof=1).sum())
    assert distance(a, a + 1, place) == 8


@pytest.mark.parametrize("count", [30, 3000])
def test_large_means_change_nothing(place, count):
    a, b = features(count, 64, 0), features(count, 64, 1)
    assert distance(a + 1e6, b + 1e6, place) == pytest.approx(distance(a, b, place), rel=1e-8)


@given(st.sampled_from([5, 16, 17, 300, 4000]), st.integers(1, 6), st.integers(0, 99))
def test_shards_merge_in_any_order(count, shards, seed):
    a, b = features(count, 16, seed).astype(np.float32), features(50, 16, 100)
    random = np.random.default_rng(seed)
    parts = np.split(random.permutation(a), np.sort(random.integers(0, count + 1, shards)))
    whole = Moments()
    for part in [*parts, a[:0]]:
        whole.merge(pickle.loads(pickle.dumps(moments(part))))
    assert len(whole) == count
    assert sum(frechet(whole, moments(b))) == pytest.approx(by_svd(a.astype(float), b), rel=1e-9)
    np.testing.assert_allclose(whole.statistics()[1], np.cov(a.T), atol=1e-12)


def test_memory_is_flat():
    summed = moments(features(20_000, 8, 0), step=100)
    assert len(summed) == 20_000 and sum(map(len, summed.waiting)) <= 1200


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(1, 7), (300, 129), (5, 1)])
def test_cupy_equals_blas_on_a_side_stream(shape):
    rows, start = torch.tensor(features(*shape, 0)), torch.tensor(features(shape[1], shape[1], 1))
    on_cpu.syrk(rows, expected := start.clone())
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu.syrk(rows.cuda(), scatter := start.cuda())
        torch.testing.assert_close(scatter.cpu(), expected, rtol=1e-12, atol=1e-12)
