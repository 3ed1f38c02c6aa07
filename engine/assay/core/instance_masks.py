"""Objects' masks as users have them, and their way to COCO's run-length code. It loads no torch."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from assay.core.errors import InputError
from assay_kernels import run_lengths

_FARTHEST = 1e5
"""The largest coordinate of a polygon. Drawing one takes time in the length of its outline."""


class RunLengths(msgspec.Struct, gc=False):
    """COCO's: the height and width, and the runs as numbers or as text."""

    size: tuple[int, int]
    counts: str | list[int]


Segmentation = RunLengths | list[list[float] | float] | None
"""A list holds polygons in pixels, each as x, y, x, y and so on; or it is one such polygon."""


class Coded(NamedTuple):
    """Masks, with their areas and enclosing boxes."""

    masks: run_lengths.Masks
    areas: np.ndarray
    boxes: np.ndarray

    def take(self, rows: np.ndarray) -> "Coded":
        return Coded(self.masks._replace(spans=self.masks.spans[rows]), self.areas[rows], self.boxes[rows])


def as_objects(values: Sequence[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def parsed(mask: Any) -> Segmentation:
    """From JSON text, from COCO's forms in Python, or from a bitmap, whose inside is above 0.5."""
    if isinstance(mask, bytes | msgspec.Raw):
        return msgspec.json.decode(mask, type=Segmentation) if len(mask) else None
    if isinstance(mask, dict):
        counts = mask.get("counts")
        return msgspec.convert(mask | {"counts": counts.decode() if isinstance(counts, bytes) else counts}, RunLengths)
    if isinstance(mask, np.ndarray):
        bitmap = mask.reshape(mask.shape[-2:]) > 0.5
        return RunLengths(bitmap.shape, run_lengths.from_bitmap(bitmap))
    return mask


def polygons_of(mask: list[Any]) -> list[list[float]]:
    return mask if not mask or isinstance(mask[0], list) else [mask]


def _drawn(masks: Sequence[list[Any]], sizes: np.ndarray) -> list[str]:
    objects = list(map(polygons_of, masks))
    polygons = list(chain.from_iterable(objects))
    ends, object_ends = (np.cumsum([0, *map(len, own)]) for own in (polygons, objects))
    values = np.fromiter(chain.from_iterable(polygons), np.float64, ends[-1])
    if (ends % 2).any() or not (np.abs(values) < _FARTHEST).all():
        raise ValueError(f"a polygon must be pairs of x and y, each under {_FARTHEST:,.0f}")
    if np.isnan(sizes).any():
        raise ValueError("polygons need their images' sizes; give --images or --image-size")
    return run_lengths.from_polygons(values.reshape(-1, 2), ends // 2, object_ends, sizes)


def coded(masks: Sequence[Any], sizes: np.ndarray, where: Callable[[int], str], name: str) -> Coded:
    """`sizes` has the width and height of each one's image, NaN where unknown; it is filled in from the masks' own.

    A mask that is missing counts as empty. `where` names a row's place among the masks called `name`.
    """
    try:
        own: list[Any] = [mask if type(mask) is RunLengths else parsed(mask) or [] for mask in masks]
        drawn = np.flatnonzero([type(mask) is list for mask in own])
        for row, code in zip(drawn.tolist(), _drawn([own[row] for row in drawn], sizes[drawn]), strict=True):
            own[row] = RunLengths((int(sizes[row, 1]), int(sizes[row, 0])), code)
        codes = [runs if type(runs) is str else run_lengths.from_runs(runs) for runs in map(attrgetter("counts"), own)]
        stated = np.fromiter(chain.from_iterable(map(attrgetter("size"), own)), np.int64, 2 * len(own)).reshape(-1, 2)
    except (msgspec.MsgspecError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"The masks of {name} cannot be read: {error}.") from error
    areas, boxes, pixels = run_lengths.extents(text := run_lengths.Masks.of(codes), stated[:, 0])
    np.copyto(sizes, stated[:, ::-1], where=np.isnan(sizes))
    for row in np.flatnonzero((pixels != stated.prod(axis=1)) | (sizes != stated[:, ::-1]).any(axis=1))[:1].tolist():
        (height, width), image = stated[row].tolist(), "{:g} x {:g}".format(*sizes[row])
        fault = "its runs do not add up to that" if pixels[row] != height * width else f"its image is {image}"
        raise InputError(f"A mask of {name} on {where(row)} is {width} x {height} pixels, but {fault}.")
    return Coded(text, areas, boxes)


def lacking(masks: np.ndarray) -> int:
    """How many are not there at all."""
    empty = (b"", b"[]", b"[[]]", b"null")
    is_text = bytes | msgspec.Raw
    return sum(
        len(own) < 40 and b"".join(bytes(own).split()) in empty if isinstance(own, is_text) else own is None
        for own in masks
    )
