import io

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from assay_kernels.jpeg import jpeg


@pytest.mark.parametrize("quality", [7, 25, 75])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("size", [(128, 96), (301, 77), (42, 58)])
def test_bodies_match_libjpeg(body, quality, mode, size):
    image = Image.fromarray(data.coffee()).resize(size).convert(mode)
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    pixels, expected = (
        torch.tensor(np.atleast_3d(each)).permute(2, 0, 1)[None] for each in (image, Image.open(encoded))
    )
    assert (jpeg(pixels.to(body), quality).cpu().float() - expected).abs().mean() < 0.3
    assert (jpeg(pixels.to(body) / 255, quality).cpu() * 255 - expected).abs().mean() < 1.5


def test_float_input_is_not_rounded_to_8_bits(body):
    pixels = torch.full((1, 1, 8, 8), 100.25 / 255, device=body)
    assert jpeg(pixels, 100).mean().item() * 255 == pytest.approx(100.25, abs=0.01)
