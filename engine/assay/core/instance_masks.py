"""Converts instance masks from polygons, bitmaps and JSON to COCO's run-length encoding, without loading torch."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import json

from assay.core.errors import InputError
from assay_kernels import run_lengths

_TEXT, _POLYGONS = (bytes, msgspec.Raw), pa.list_(pa.list_(pa.float64()))
_FARTHEST = 1e5
"""The largest coordinate that a polygon may have. The time to draw one grows with the length of its outline."""


class RunLengths(msgspec.Struct, gc=False):
    """COCO's RLE: the mask's height and width, and its runs as numbers or as compressed text."""

    size: tuple[int, int]
    counts: str | list[int]


Segmentation = RunLengths | list[list[float] | float] | None
"""A list holds polygons in pixels, each as x, y, x, y and so on; or it is one such polygon."""
_DECODER = msgspec.json.Decoder(Segmentation)


class CodedText(NamedTuple):
    """Many `RunLengths` with no Python object for each. `sizes` has their heights and widths."""

    masks: run_lengths.Masks
    sizes: np.ndarray

    def take(self, rows: np.ndarray, axis: int) -> "CodedText":
        return CodedText(self.masks._replace(spans=self.masks.spans[rows]), self.sizes[rows])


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
    """Read a mask from JSON text, from one of COCO's forms in Python, or from a bitmap that is thresholded at 0.5."""
    if isinstance(mask, _TEXT):
        return _DECODER.decode(mask) if len(mask) else None
    if isinstance(mask, dict):
        counts = mask.get("counts")
        return msgspec.convert(mask | {"counts": counts.decode() if isinstance(counts, bytes) else counts}, RunLengths)
    if isinstance(mask, np.ndarray):
        bitmap = mask.reshape(mask.shape[-2:]) > 0.5
        return RunLengths(bitmap.shape, run_lengths.from_bitmap(bitmap))
    return mask


def polygons_of(mask: list[Any]) -> list[list[float]]:
    return mask if not mask or isinstance(mask[0], list) else [mask]


def _polygon_table(masks: Sequence[Any]) -> pa.Array:
    """Arrow reads JSON text with no Python object for each number."""
    if masks and all(isinstance(mask, _TEXT) for mask in masks):
        lines = b'{"p":' + b'}\n{"p":'.join(masks) + b"}"
        parsing = json.ParseOptions(pa.schema({"p": _POLYGONS}), newlines_in_values=True)
        with suppress(pa.ArrowInvalid):  # Some tools write one polygon without the outer list.
            return json.read_json(pa.BufferReader(lines), parse_options=parsing)["p"].combine_chunks()
    return pa.array([polygons_of(cast(list[Any], parsed(mask)) or []) for mask in masks], _POLYGONS)


def _drawn(masks: Sequence[Any], sizes: np.ndarray) -> list[str]:
    objects = _polygon_table(masks)
    values = objects.values.values.to_numpy(zero_copy_only=False).copy()
    ends, object_ends = (own.offsets.to_numpy().astype(np.int64) for own in (objects.values, objects))
    if (ends % 2).any() or not (np.abs(values) < _FARTHEST).all():
        raise ValueError(f"a polygon must be pairs of x and y, each under {_FARTHEST:,.0f}")
    if np.isnan(sizes).any():
        raise ValueError("polygons need their images' sizes; give --images or --image-size")
    return run_lengths.from_polygons(values.reshape(-1, 2), ends // 2, object_ends, sizes)


def _as_text(masks: Iterable[Any], sizes: np.ndarray, name: str) -> CodedText:
    try:
        own = [mask if are_polygons(mask) else parsed(mask) for mask in masks]
        is_coded = np.array([type(mask) is RunLengths for mask in own], bool)
        objects, codes = as_objects(own), np.empty(len(own), object)
        stated = np.nan_to_num(sizes[:, ::-1]).astype(np.int64)
        codes[~is_coded] = _drawn(objects[~is_coded].tolist(), sizes[~is_coded])
        counts = map(attrgetter("counts"), objects[is_coded])
        codes[is_coded] = [runs if type(runs) is str else run_lengths.from_runs(runs) for runs in counts]
        sides = chain.from_iterable(map(attrgetter("size"), objects[is_coded]))
        stated[is_coded] = np.fromiter(sides, int).reshape(-1, 2)
    except (msgspec.MsgspecError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The masks of {name} cannot be read: {error}.") from error
    return CodedText(run_lengths.Masks.of(codes.tolist()), stated)


def coded(
    masks: Iterable[Any] | CodedText, sizes: np.ndarray, where: Callable[[int], str], name: str, idle: Any = False
) -> Coded:
    """Encode masks, and check them against their images' sizes. A missing mask counts as empty.

    Args:
        sizes: The width and height of each mask's image. Any that are NaN are filled in from the mask, in place.
        where: Names the image of a row, for an error message.
        name: What the message calls the masks.
        idle: Marks the masks that nothing will use. They are not read, and count as empty.
    """
    text, stated = masks if isinstance(masks, CodedText) else _as_text(masks, sizes, name)
    spans = np.where(np.reshape(idle, (-1, 1)), 0, text.spans)
    areas, boxes, pixels = run_lengths.extents(text._replace(spans=spans), stated[:, 0])
    pixels = np.where(idle, stated[:, 0] * stated[:, 1], pixels)
    np.copyto(sizes, stated[:, ::-1], where=np.isnan(sizes))
    if (is_wrong := (pixels != stated[:, 0] * stated[:, 1]) | (sizes != stated[:, ::-1]).any(axis=1)).any():
        row = int(is_wrong.argmax())
        (height, width), image = stated[row].tolist(), "{:g} x {:g}".format(*sizes[row])
        fault = "its runs do not add up to that" if pixels[row] != height * width else f"its image is {image}"
        raise InputError(f"A mask of {name} on {where(row)} is {width} x {height} pixels, but {fault}.")
    return Coded(text, areas, boxes)


def lacking(masks: np.ndarray) -> int:
    """The number of objects that have no mask."""
    empty = (b"", b"[]", b"[[]]", b"null")
    return sum(
        len(own) < 40 and b"".join(bytes(own).split()) in empty if isinstance(own, _TEXT) else own is None
        for own in masks
    )


def are_polygons(mask: Any) -> bool:
    return isinstance(mask, list) or (isinstance(mask, _TEXT) and memoryview(mask)[:1] == b"[")
