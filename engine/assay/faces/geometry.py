"""Cutting faces out of images of mixed sizes, and putting masks back, a batch at a time and on its own device.

A point is a complex number, x + iy, in pixels from the image's top left corner. Multiplying by another rotates and
scales it, which is all that aligning a face takes.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional

from assay.core.pixels import to_float
from assay.core.preprocessing import Size

_HULL_SIDES = 48


def constant(values: Sequence[object], beside: torch.Tensor) -> torch.Tensor:
    """A few numbers on a tensor's device, without waiting for it."""
    return torch.tensor(values).to(beside.device, non_blocking=True)


def as_points(pairs: torch.Tensor) -> torch.Tensor:
    """(..., 2) or more coordinates as points."""
    return torch.complex(pairs[..., 0], pairs[..., 1])


def lattice(size: Sequence[int], device: torch.device) -> torch.Tensor:
    """The centres of an image's pixels, as (height, width) points."""
    down, across = (torch.arange(side, device=device) + 0.5 for side in size)
    return torch.complex(*torch.broadcast_tensors(across, down[:, None]))


def _sample(pixels: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    height, width = pixels.shape[2:]
    grid = torch.stack([points.real * (2 / width) - 1, points.imag * (2 / height) - 1], dim=-1)
    return functional.grid_sample(pixels, grid, align_corners=False)


@dataclass(frozen=True)
class Frames:
    """A turned square in each image: its centre, and the step from there to the middle of its right side."""

    centre: torch.Tensor
    axis: torch.Tensor

    @classmethod
    def fitted(cls, unit: torch.Tensor, points: torch.Tensor) -> "Frames":
        """The frames in which (n, k) `points` come nearest to (k,) points of the square from -1 - i to 1 + i."""
        spread = points - points.mean(dim=1, keepdim=True)
        axis = spread.abs().square().sum(dim=1) / (spread.conj() * unit).sum(dim=1)
        return cls(points.mean(dim=1) - axis * unit.mean(), axis)

    def __getitem__(self, rows: torch.Tensor) -> "Frames":
        return Frames(self.centre[rows], self.axis[rows])

    def outward(self, unit: torch.Tensor) -> torch.Tensor:
        """(n or 1, ...) points of that square, in the images."""
        shape = (-1,) + (1,) * (unit.ndim - 1)
        return self.centre.view(shape) + self.axis.view(shape) * unit

    def inward(self, points: torch.Tensor) -> torch.Tensor:
        shape = (-1,) + (1,) * (points.ndim - 1)
        return (points - self.centre.view(shape)) / self.axis.view(shape)

    def paste(self, values: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
        """(n, 1, h, w) values that fill the frames, on images of `size`; 0 outside the frames."""
        unit = self.inward(lattice(size, values.device)[None])
        return _sample(values, torch.complex((unit.real + 1) * values.shape[3], (unit.imag + 1) * values.shape[2]) / 2)


def unit_lattice(size: Size, device: torch.device, aspect: float = 1.0) -> torch.Tensor:
    """(1, height, width) points that fill the square, or its middle strip of the relative height `aspect`."""
    points = lattice(size, device)[None]
    return torch.complex(points.real * (2 / size[1]) - 1, (points.imag * (2 / size[0]) - 1) * aspect)


def hull(points: torch.Tensor, size: Size) -> torch.Tensor:
    """(n, h, w) masks of the square: the convex hull of its (n, k) `points`, as a polygon of fixed angles."""
    places = unit_lattice(size, points.device)
    # Normals that point to the right. With their opposites, each bounds every row of pixels on both sides.
    angles = (torch.arange(_HULL_SIDES // 2, device=points.device) + 0.5) * (math.tau / _HULL_SIDES) - math.pi / 2
    x, y = angles.cos(), angles.sin()
    least, most = (points.real[..., None] * x + points.imag[..., None] * y).aminmax(dim=1, keepdim=True)
    left, right = ((reach - places.imag[..., :1] * y) / x for reach in (least, most))
    return (places.real >= left.amax(dim=2, keepdim=True)) & (places.real <= right.amin(dim=2, keepdim=True))


def positions(kinds: Iterable[Hashable]) -> list[list[int]]:
    """The positions of each kind, in the order in which the kinds first come."""
    groups = defaultdict(list)
    for position, kind in enumerate(kinds):
        groups[kind].append(position)
    return list(groups.values())


def stacked(images: Sequence[torch.Tensor]) -> torch.Tensor:
    """Pixels of one size as a new batch of RGB floats."""
    mixed = len({image.dtype for image in images}) > 1
    return to_float(torch.stack([(to_float(image) if mixed else image).expand(3, -1, -1) for image in images]))


@dataclass(frozen=True)
class Images:
    """RGB floats in [0, 1], of any sizes. Each group has the positions of some images of one size, and their pixels."""

    groups: Sequence[tuple[torch.Tensor, torch.Tensor]]

    @classmethod
    def of(cls, images: Sequence[torch.Tensor]) -> "Images":
        """From (1 or 3, h, w) pixels on one device. Lists of the same sizes fall into the same groups."""
        groups = positions(image.shape[1:] for image in images)
        return cls([(constant(rows, images[0]), stacked([images[row] for row in rows])) for rows in groups])

    def each(self, function: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """One tensor, in the images' order, of what `function` gives for each group's positions and pixels."""
        pieces = [function(rows, pixels) for rows, pixels in self.groups]
        if len(pieces) == 1:
            return pieces[0]
        return torch.cat(pieces)[torch.cat([rows for rows, _ in self.groups]).argsort()]

    def pasted(self, frames: Frames, masks: torch.Tensor) -> "Images":
        """(n, 1, h, w) masks that fill `frames`, as images of 0 and 1 with one channel and these images' sizes."""
        return Images(
            [(rows, frames[rows].paste(masks[rows].float(), own.shape[2:]).round_()) for rows, own in self.groups]
        )

    def cut(self, frames: Frames, size: Size, aspect: float = 1.0) -> torch.Tensor:
        """What lies in each frame, resampled bilinearly to `size`; black beyond the image."""
        unit = unit_lattice(size, frames.centre.device, aspect)
        return self.each(lambda rows, pixels: _sample(pixels, frames[rows].outward(unit)))

    def letterboxed(self, size: Size) -> tuple[torch.Tensor, torch.Tensor]:
        """Each image fitted into the top left of `size`, and the (n, 2) factors that undo that for x and y."""

        def fitted(pixels: torch.Tensor) -> list[int]:
            factor = min(size[0] / pixels.shape[2], size[1] / pixels.shape[3])
            return [max(1, round(side * factor)) for side in pixels.shape[2:]]

        def boxed(_rows: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
            height, width = fitted(pixels)
            small = functional.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
            return functional.pad(small, (0, size[1] - width, 0, size[0] - height), value=0.5)

        def factors(rows: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
            height, width = fitted(pixels)
            return constant([pixels.shape[3] / width, pixels.shape[2] / height], pixels).expand(len(rows), 2)

        return self.each(boxed), self.each(factors)
