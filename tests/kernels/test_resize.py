import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from assay_kernels.resample import resample
from assay_kernels.resize import FILTERS, filter_taps, resize

sides = st.tuples(st.integers(1, 90), st.integers(1, 90))


def check(shape, scaled, corner, size, channels, name):
    generator = np.random.default_rng(0)
    picture = generator.integers(256, size=(*shape, channels), dtype=np.uint8)
    picture[generator.random(picture.shape) < 0.3] = 255  # Overshoots must be clipped.
    whole = Image.fromarray(picture if channels == 3 else picture[..., 0])
    expected = np.atleast_3d(whole.resize(scaled[::-1], Image.Resampling[name.upper()])).transpose(2, 0, 1)
    expected = expected[:, corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]
    pictures = np.stack([~picture, picture])
    np.testing.assert_array_equal(resize(pictures, scaled, corner, size, name)[1], expected)
    assert pictures.flags.writeable


@settings(max_examples=400)
@given(sides, sides, st.floats(0, 0.49), st.sampled_from([1, 3]), st.sampled_from(FILTERS), st.booleans())
def test_it_is_pillows_resize(shape, scaled, margin, channels, name, unscaled):
    scaled = shape if unscaled else scaled
    corner = [int(side * margin) for side in scaled]
    check(shape, scaled, corner, [side - 2 * at for side, at in zip(scaled, corner, strict=True)], channels, name)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    ("shape", "scaled"),
    [
        ((375, 500), (256, 341)),
        ((1024, 1024), (224, 224)),
        ((300, 224), (224, 224)),
        ((32, 32), (299, 299)),
        ((3000, 40), (64, 64)),
        ((7, 5000), (32, 32)),
        ((5000, 7), (32, 32)),
        ((2000, 400), (32, 390)),
    ],
)
def test_large_and_thin_pictures(shape, scaled, name):
    check(shape, scaled, (1, 2), (scaled[0] - 3, scaled[1] - 3), 3, name)


@given(sides, sides, st.sampled_from(FILTERS))
def test_the_taps_resize_floats_as_pillow_does(shape, scaled, name):
    values = np.random.default_rng(0).random(shape, np.float32)
    expected = np.array(Image.fromarray(values).resize(scaled[::-1], Image.Resampling[name.upper()])).clip(0, 1)
    taps = (filter_taps(old, new, 0, new, name, torch.device("cpu")) for old, new in zip(shape, scaled, strict=True))
    np.testing.assert_allclose(resample(torch.from_numpy(values)[None, None], *taps)[0, 0], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(299, 299), (375, 500), (40, 61), (900, 230)])
def test_it_can_round_as_torch_does(name, shape):
    pictures = np.random.default_rng(0).integers(256, size=(1, *shape, 3), dtype=np.uint8)
    expected = functional.interpolate(torch.tensor(pictures).permute(0, 3, 1, 2), (224, 230), mode=name, antialias=True)
    np.testing.assert_array_equal(
        resize(pictures, (224, 230), (9, 3), (200, 200), name, True), expected[..., 9:209, 3:203]
    )
