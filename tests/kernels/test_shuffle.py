import numpy as np
import pytest
import torch

from assay_kernels.shuffle import shuffle
from tests.kernels.reference import KEYS, SHAPES, STREAM, random_pixels, words


@pytest.mark.parametrize("shape", SHAPES[:3])
@pytest.mark.parametrize(("reach", "passes"), [(1, 2), (2, 3), (4, 1)])
def test_bodies_match_the_copies_made_one_by_one(body, shape, reach, passes):
    pixels, (height, width) = random_pixels(shape, "float32"), shape[2:]
    expected = pixels.copy()
    drawn = words(KEYS, STREAM, passes * height * width).reshape(3, passes, height, width).tolist()
    for image, turns in zip(expected, drawn, strict=True):
        for turn in turns:
            for y in range(height - reach, reach, -1):
                for x in range(width - reach, reach, -1):
                    down, across = (half * 2 * reach // 65536 - reach for half in divmod(turn[y][x], 65536))
                    image[:, y, x] = image[:, y + down, x + across]
    got = shuffle(torch.tensor(pixels, device=body), reach, passes, torch.tensor(KEYS, device=body), STREAM)
    np.testing.assert_array_equal(got.cpu(), expected)
