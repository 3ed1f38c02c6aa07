"""What a model needs done to an image. Loaders do the resize and crop; normalisation follows the perturbation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.errors import InputError, check_choice

Size = tuple[int, int]
"""Height and width."""

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


def per_channel(mean: Any, std: Any) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Check a mean and a standard deviation, and give them the same length."""
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        raise InputError("Give mean and std together.")
    means, stds = (tuple(map(float, values if np.ndim(values) else [values])) for values in (mean, std))
    channels = max(len(means), len(stds))
    if {len(means), len(stds)} - {1, channels} or not all(map(math.isfinite, means + stds)) or min(stds) <= 0:
        raise InputError(f"mean {means} and std {stds} need one finite value per channel, with std above 0.")
    if max(means + stds) > 1:
        raise InputError(f"mean {means} and std {stds} apply to pixels in [0, 1]: divide 8-bit levels by 255.")
    return means * (channels // len(means)), stds * (channels // len(stds))


def as_size(value: int | Sequence[int], option: str) -> Size:
    sides = np.ravel(value)
    if len(sides) not in (1, 2) or sides.dtype.kind not in "iu" or sides.min() <= 0:
        raise InputError(f"{option} must be a positive whole number or (height, width), not {value!r}.")
    return int(sides[0]), int(sides[-1])


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """`resize` is the shorter side or an exact size, before a centre crop to `size`; by default it is `size` itself."""

    size: Size | None = None
    resize: int | Size | None = None
    interpolation: str = "bilinear"
    channels: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if self.resize is not None:
            least = as_size(self.resize, "resize")
            if self.size is None or least[0] < self.size[0] or least[1] < self.size[1]:
                raise InputError(f"resize={self.resize} needs a size to crop to, no larger than it; got {self.size}.")

    def geometry(self, height: int, width: int) -> tuple[Size, Size, Size]:
        """The size to resize an image to, then the crop's corner and size; rounded as torchvision rounds them."""
        size = self.size or (height, width)
        resized = self.resize or size
        if isinstance(resized, int):
            longer = int(resized * max(height, width) / min(height, width))
            resized = (resized, longer) if height <= width else (longer, resized)
        return resized, (round((resized[0] - size[0]) / 2), round((resized[1] - size[1]) / 2)), size

    def describe(self) -> dict[str, Any]:
        if self.size is None:
            geometry = "each image at its own size"
        elif isinstance(self.resize, int):
            geometry = f"shorter side to {self.resize}, {self.interpolation}"
        else:
            geometry = "resize to {} x {}, {}".format(*(self.resize or self.size), self.interpolation)
        if self.size and self.resize:
            geometry += "; centre crop {} x {}".format(*self.size)
        return {"geometry": geometry, "channels": self.channels, "mean": list(self.mean), "std": list(self.std)}
