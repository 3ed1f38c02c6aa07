import numpy as np
import pytest
import torch

from assay_kernels import matching
from assay_kernels.gpu import matching as gpu_body
from tests.box_cases import plain_match, random_case


def run(truth, found, route, low=0.3, high=0.5):
    sides = []
    for side, extra in ((truth, "iscrowd"), (found, "scores")):
        offsets = np.cumsum([0] + [len(item["boxes"]) for item in side])
        arrays = (
            np.concatenate([item["boxes"] for item in side]).astype(float),
            offsets,
            np.concatenate([item[extra] for item in side]),
        )
        sides.append(
            matching.Side(*(arrays if route == "numba" else (torch.tensor(array, device=route) for array in arrays)))
        )
    partners, offsets = (
        np.array(values.tolist(), int) for values in (matching.match(*sides, low, high, 0.25), sides[1].offsets)
    )
    for image, first in enumerate(sides[0].offsets.tolist()[:-1]):
        own = partners[offsets[image] : offsets[image + 1]]
        yield (
            sorted((t - first, p) for p, t in enumerate(own) if t >= 0),
            np.flatnonzero(own == matching.UNMATCHED).tolist(),
        )


ROUTES = ["numba", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("block", [50, 2**22])
@pytest.mark.parametrize(("low", "high"), [(0.3, 0.5), (0.05, 0.8), (0.5, 0.5)])
def test_bodies_match_the_plain_loop(route, block, low, high, monkeypatch):
    monkeypatch.setattr(gpu_body, "_PAIRS", block)
    for seed in range(15):
        truth, found = random_case(seed, images=8)
        expected = [plain_match(*image, low, high)[::2] for image in zip(truth, found, strict=True)]
        assert list(run(truth, found, route, low, high)) == expected


@pytest.mark.parametrize("route", ROUTES)
def test_a_dense_image(route):
    truth, found = (
        [{key: np.concatenate([item[key] for item in side]) for key in side[0]}] for side in random_case(1, 60, step=8)
    )
    assert list(run(truth, found, route)) == [plain_match(truth[0], found[0])[::2]]
