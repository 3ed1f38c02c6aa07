"""What a model needs done to an image. Loaders do the resize and crop; normalisation follows the perturbation."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from assay.core.errors import InputError, check_choice

Size = tuple[int, ...]
"""Height and width; for a volume, its three sides."""

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


def per_channel(mean: Any, std: Any) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """Check a mean and a standard deviation, and give them the same length."""
    if mean is None and std is None:
        return None
    if mean is None or std is None:
        given = f"std {std} has no mean" if mean is None else f"mean {mean} has no std"
        raise InputError(f"Give mean and std together: {given}.")
    means, stds = (tuple(map(float, values if np.ndim(values) else [values])) for values in (mean, std))
    channels = max(len(means), len(stds))
    if {len(means), len(stds)} - {1, channels} or not all(map(math.isfinite, means + stds)) or min(stds) <= 0:
        raise InputError(f"mean {means} and std {stds} need one finite value per channel, with std above 0.")
    if max(means + stds) > 1:
        raise InputError(f"mean {means} and std {stds} apply to pixels in [0, 1]: divide 8-bit levels by 255.")
    return means * (channels // len(means)), stds * (channels // len(stds))


def as_size(value: int | Sequence[int], option: str) -> Size:
    sides = np.ravel(value)
    if len(sides) not in (1, 2, 3) or sides.dtype.kind not in "iu" or sides.min() <= 0:
        raise InputError(f"{option} must be a positive whole number, or one for each axis; not {value!r}.")
    return tuple(sides.tolist()) * (2 if len(sides) == 1 else 1)


def region(corner: Iterable[int], size: Iterable[int]) -> Any:
    """The index of a box in the last axes."""
    return ..., *(slice(start, start + side) for start, side in zip(corner, size, strict=True))


def sides_text(size: Size) -> str:
    return " x ".join(map(str, size))


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """An image is resized to `resize`, which is its shorter side or an exact size, and its centre is cropped to `size`.

    Without `resize`, it is resized straight to `size`. 8-bit images are rounded as Pillow rounds them, or with
    `as_torch` as torchvision rounds tensors.
    """

    size: Size | None = None
    resize: int | Size | None = None
    interpolation: str = "bilinear"
    as_torch: bool = False
    channels: int | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        check_choice("interpolation", self.interpolation, INTERPOLATIONS)
        if self.resize is not None:
            least = as_size(self.resize, "resize")
            if self.size is None or len(least) != len(self.size) or np.less(least, self.size).any():
                raise InputError(f"resize={self.resize} needs a size to crop to, no larger than it; got {self.size}.")

    def geometry(self, *shape: int) -> tuple[Size, Size, Size]:
        """The size to resize an image to, then the crop's corner and size; rounded as torchvision rounds them."""
        size = self.size or shape
        if len(size) != len(shape):
            raise InputError(
                f"The model's size is {sides_text(size)}, but a sample is {sides_text(shape)}. "
                "A size needs a side for each axis, and a model for images cannot take volumes."
            )
        resized = self.resize or size
        if isinstance(resized, int):
            resized = tuple(int(resized * side / min(shape)) for side in shape)
        return resized, tuple(round((outer - inner) / 2) for outer, inner in zip(resized, size, strict=True)), size

    def describe(self) -> dict[str, Any]:
        if self.size is None:
            geometry = "each image at its own size"
        elif isinstance(self.resize, int):
            geometry = f"shorter side to {self.resize}, {self.interpolation}"
        else:
            geometry = f"resize to {sides_text(self.resize or self.size)}, {self.interpolation}"
        if self.size and self.resize:
            geometry += f"; centre crop {sides_text(self.size)}"
        return {"geometry": geometry, "channels": self.channels, "mean": list(self.mean), "std": list(self.std)}
