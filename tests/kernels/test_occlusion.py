import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from assay_kernels.occlusion import occlusion
from tests.kernels import reference
from tests.kernels.reference import KEYS, SHAPES, STREAM, random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_bodies_match_the_reference(body, shape, dtype, share):
    pixels = random_pixels(shape, dtype)
    got = occlusion(torch.tensor(pixels, device=body), share, torch.tensor(KEYS, device=body), STREAM)
    np.testing.assert_array_equal(got.cpu(), reference.occlusion(pixels, share, KEYS, STREAM))


def test_volumes_agree_between_bodies_and_lose_their_share(body, monkeypatch):
    pixels, keys = torch.ones(3, 2, 24, 30, 26), torch.tensor(KEYS)
    got = occlusion(pixels.to(body), 0.3, keys.to(body), STREAM).cpu()
    monkeypatch.undo()
    assert torch.equal(got, occlusion(pixels, 0.3, keys, STREAM))
    assert 1 - got.mean() == pytest.approx(0.3, abs=0.02)
    assert got[0, 0].mean((1, 2)).std() > 0.05


@given(st.floats(0.01, 0.9), st.integers(150, 260), st.integers(150, 260))
def test_each_image_loses_its_share_and_shares_nest(share, height, width):
    pixels, keys = torch.ones(8, 1, height, width), torch.arange(8)
    mild, strong = (occlusion(pixels, amount, keys, 1) for amount in (share, share + 0.05))
    assert (1 - mild.mean((1, 2, 3)) - share).abs().max() < 0.015
    assert (strong <= mild).all()


def test_every_pixel_is_equally_likely_to_be_covered():
    covered = 1 - occlusion(torch.ones(20_000, 1, 9, 13), 0.2, torch.arange(20_000), 1).mean(0)
    assert (covered - 0.2).abs().max() < 0.013
