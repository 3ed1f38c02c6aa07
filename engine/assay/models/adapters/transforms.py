"""Checks the preprocessing that Assay rebuilds against the library's own, on one picture."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image

from assay.core.errors import InputError
from assay.core.preprocessing import Preprocessing
from assay.models.detectors import Detector
from assay.models.probes import fixed_image
from assay_kernels.resize import resize

Transform = Callable[[Image.Image], torch.Tensor]
"""A library's own preprocessing, from a Pillow image to a model's (c, h, w) input."""

_MOST_LEVELS = 1.0
"""The mean difference allowed, in 8-bit levels. Libraries round in different places; a pixel's shift gives over 10."""


def probe_picture() -> np.ndarray:
    """(h, w, 3) levels with sharp edges, which show a crop that is a pixel off, or another filter."""
    coarse = fixed_image((3, 75, 100), 1).mul(255).byte()[0]
    return coarse.repeat_interleave(4, 1).repeat_interleave(4, 2).permute(1, 2, 0).contiguous().numpy()


def reproduces(expected: torch.Tensor, preprocessing: Preprocessing, detector: Detector | None = None) -> bool:
    """Whether this preprocessing makes of the `probe_picture` what a library did."""
    picture = probe_picture()
    levels = resize(picture[None], *preprocessing.geometry(*picture.shape[:2]), preprocessing.interpolation)
    pixels = (detector.resize(torch.from_numpy(levels)) if detector else torch.from_numpy(levels))[0] / 255
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (preprocessing.mean, preprocessing.std))
    return pixels.shape == expected.shape and 255 * float((expected * std + mean - pixels).abs().mean()) <= _MOST_LEVELS


def not_followed(name: str) -> InputError:
    return InputError(
        f"Assay cannot reproduce the preprocessing that {name} comes with. Wrap the model in a function of your own, "
        "and state its size, resize, mean and std with assay.Model."
    )


def check_followed(name: str, transform: Transform, preprocessing: Preprocessing) -> None:
    if not reproduces(transform(Image.fromarray(probe_picture())), preprocessing):
        raise not_followed(name)
