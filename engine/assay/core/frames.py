"""Aligning masks and boxes with their images, across EXIF rotations and the orientations of scans.

Each reader says what `Frame` its array is in. `mask_onto` and `boxes_onto` bring an annotation onto its image, or raise
`Misfit` with the reason. They never choose between two readings that both fit.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from assay.core.errors import check_choice

UPRIGHT, STORED, STATED = "upright", "stored", "stated"
"""What the user may say that annotations were drawn on: the image as it is shown, its array as the file holds it, or a
copy of the size that the annotations state."""

_OPTION = "--annotated-on {} (annotated_on=...)"
_WHICH = f"Say what it was drawn on with {_OPTION.format('upright or stored')}"


def checked_basis(annotated_on: str | None) -> str | None:
    check_choice("value of annotated_on", annotated_on or UPRIGHT, (UPRIGHT, STORED, STATED))
    return annotated_on


class Misfit(Exception):
    """An annotation that cannot be placed on its image. The message is the reason, without a path."""


class Ambiguous(Misfit):
    """An annotation that fits both the upright and the stored pixels of an image with an EXIF rotation."""


class Turn(NamedTuple):
    """A rearrangement of an array's axes: they are put in `order`, and then those in `flips` are reversed."""

    order: tuple[int, ...] = (0, 1)
    flips: tuple[int, ...] = ()

    @property
    def is_none(self) -> bool:
        return not self.flips and list(self.order) == sorted(self.order)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return values if self.is_none else np.flip(values.transpose(self.order), self.flips)

    def undone(self, values: np.ndarray) -> np.ndarray:
        return values if self.is_none else np.flip(values, self.flips).transpose(np.argsort(self.order))


NO_TURN = Turn()
EXIF_TURNS = {
    2: Turn((0, 1), (1,)),
    3: Turn((0, 1), (0, 1)),
    4: Turn((0, 1), (0,)),
    5: Turn((1, 0)),
    6: Turn((1, 0), (1,)),
    7: Turn((1, 0), (0, 1)),
    8: Turn((1, 0), (0,)),
}
"""By EXIF's orientation, what turns a picture upright."""


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The shape and orientation of an array, as its reader returned it.

    Attributes:
        turn: What was done to the file's own array, by its EXIF orientation or to bring a volume to RAS.
        affine: From indices to mm rightwards, forwards and upwards. An image's third column is its normal.
        rows_first: Whether an image's first axis runs down it. None if the file does not say.
        is_cropped: Whether it may cover only a part of its image, as 3D Slicer's segmentations do.
    """

    shape: tuple[int, ...]
    turn: Turn = NO_TURN
    affine: np.ndarray | None = None
    rows_first: bool | None = True
    is_cropped: bool = False

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape if self.turn.is_none else tuple(self.shape[axis] for axis in np.argsort(self.turn.order))

    @property
    def has_a_place(self) -> bool:
        """Whether its header places it in space. For a bare array, libraries write a diagonal affine at the origin."""
        return self.affine is not None and bool(np.count_nonzero(self.affine[:3]) > 3 or self.affine[:3, 3].any())


def _by_headers(values: np.ndarray, mask: Frame, image: Frame) -> np.ndarray | None:
    """The mask on the image's grid, if the two headers put their voxels in the same places."""
    if mask.affine is None or image.affine is None or not abs(np.linalg.det(image.affine)) > 0:
        return None
    steps = np.linalg.solve(image.affine, mask.affine)
    values, shape = values.reshape((*values.shape, 1)[:3]), np.array((*image.shape, 1)[:3])
    reach = np.abs(steps[:3, :3]) * (np.array(values.shape) > 1)
    order = max(itertools.permutations(range(3)), key=lambda order: reach[range(3), order].sum())
    flipped = steps[range(3), order] < 0
    turned = Turn(order, tuple(np.flatnonzero(flipped).tolist()))(values)
    last = np.array(turned.shape) - 1
    corners = np.array(list(itertools.product(*((0, side) for side in last))))
    found = np.where(flipped, last - corners, corners) @ steps[:3, order].T + steps[:3, 3]
    start = np.rint(found[0]).astype(int) * mask.is_cropped
    # Writers differ about the thickness of a single slice, so it need only touch the image's.
    slack = np.where(shape == 1, 0.5 + np.abs(steps[range(3), order]) / 2, 0.5)
    if not (np.abs(found - start - corners) < slack).all() or (start < 0).any() or (start + last >= shape).any():
        return None
    if mask.is_cropped:
        turned = np.pad(turned, np.column_stack([start, shape - start - last - 1]))
    return turned.reshape(image.shape) if turned.shape == tuple(shape) else None


def _on_picture(values: np.ndarray, mask: Frame, image: Frame) -> np.ndarray:
    """Align a 2D mask with a 2D image by their shapes, when their headers do not place them in space."""
    if mask.rows_first is None or image.rows_first is None:
        if values.shape == image.shape and values.shape[0] == values.shape[1] and (values != values.T).any():
            raise Misfit(f"it is square, and its header does not say which axis is the rows. {_WHICH}")
    elif mask.rows_first != image.rows_first:
        values = values.T
    if image.turn.is_none or not mask.turn.is_none:
        return values
    if values.shape != image.stored_shape:
        return values
    turned = image.turn(values)
    # ITK, which writes masks with their columns first, takes no notice of EXIF.
    if values.shape == image.shape and mask.rows_first is not False and not np.array_equal(turned, values):
        raise Ambiguous(f"the picture has an EXIF turn, and the mask fits it either way. {_WHICH}")
    return turned


def mask_onto(values: np.ndarray, mask: Frame, image: Frame, annotated_on: str | None = None) -> np.ndarray:
    """A mask's values on the image's own grid."""
    if (placed := _by_headers(values, mask, image)) is not None:
        return placed
    flat = len(image.shape) == len(mask.shape) == 2
    if annotated_on == STORED and len(mask.shape) == len(image.shape):
        placed = image.turn(mask.turn.undone(values))
    elif annotated_on == UPRIGHT:
        placed = values
    elif flat and not (mask.has_a_place and image.affine is not None):
        placed = _on_picture(values, mask, image)
    elif sorted(mask.shape) == sorted(image.shape) and (mask.affine is not None or image.affine is not None):
        raise Misfit(f"its header places it elsewhere. If the arrays do match, use {_OPTION.format(STORED)}")
    else:
        placed = values
    if placed.shape != image.shape:
        raise Misfit(f"it has the shape {mask.shape} and the image {image.shape}")
    return placed


def drawn_on(shape: tuple[float, ...], image: Frame) -> str | None:
    """What an annotation of this shape was drawn on, if the image's turn makes the shape tell."""
    if image.shape == image.stored_shape:
        return None
    return UPRIGHT if shape == image.shape else STORED if shape == image.stored_shape else None


def boxes_onto(
    xyxy: np.ndarray, stated: tuple[float, ...] | None, image: Frame, annotated_on: str | None
) -> np.ndarray:
    """Boxes in pixels of the upright image. `stated` is the height and width that their file gives it, if any."""
    if stated and annotated_on == STATED:
        return xyxy * np.tile(np.divide(image.shape, stated)[::-1], 2)
    fits = not stated or any(np.allclose(stated, shape, 0, 1) for shape in (image.shape, image.stored_shape))
    if stated and not fits and annotated_on is None:
        raise Misfit(
            f"its boxes are for {stated[1]:g} x {stated[0]:g} pixels, but it has {image.shape[1]} x {image.shape[0]}. "
            f"Scale them with {_OPTION.format(STATED)}, or take them as they are with {UPRIGHT}"
        )
    if image.turn.is_none or (basis := (stated and drawn_on(stated, image)) or annotated_on) in (UPRIGHT, STATED):
        return xyxy
    if basis is None:
        raise Ambiguous(f"it has an EXIF turn, and its boxes fit it either way. {_WHICH}")
    corners = xyxy.reshape(-1, 2, 2)[..., ::-1][..., list(image.turn.order)]  # As (y, x), like the array's axes.
    for axis in image.turn.flips:
        corners[..., axis] = image.shape[axis] - corners[:, ::-1, axis]
    return corners[..., ::-1].reshape(-1, 4)
