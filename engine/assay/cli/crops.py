"""The demo's data: crops of photographs that scikit-image ships."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data as photographs

_CROPS = 24
_SUBJECTS = {"chelsea": "Egyptian cat", "coffee": "espresso"}
"""Photographs by Stefan van der Walt and Rachel Michetti (both CC0), and the ImageNet class given to each here."""


def write_demo_data(folder: Path) -> Path:
    """Write seeded square crops into class folders, and return their root."""
    generator, root = np.random.default_rng(0), folder / "scikit-image" / "crops"
    for name, label in _SUBJECTS.items():
        photograph = getattr(photographs, name)()
        (root / label).mkdir(parents=True)
        for number in range(_CROPS):
            side = int(min(photograph.shape[:2]) * generator.uniform(0.75, 1))
            top, left = (int((length - side) * generator.uniform(0.2, 0.8)) for length in photograph.shape[:2])
            crop = photograph[top : top + side, left : left + side][:, :: 1 if number % 2 else -1]
            Image.fromarray(crop).save(root / label / f"{name}_{number:02}.jpg", quality=95)
    return root
