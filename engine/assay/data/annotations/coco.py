"""COCO JSON: a whole data set, or a list of detections. Masks and other fields are skipped without being built."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from assay.boxes import Boxes, offsets_of, to_xyxy
from assay.data.annotations.base import Annotations, Hints, checked, read_bytes
from assay.data.listing import short_name, stem
from assay.errors import InputError, listing


class _Box(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float = np.nan
    area: float | None = None
    iscrowd: int | bool | None = 0


class _Image(msgspec.Struct):
    id: int | str
    file_name: str = ""
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: int
    name: str = ""


class _DataSet(msgspec.Struct):
    annotations: list[_Box]
    images: list[_Image] | None = None
    categories: list[_Category] = []


def _column(rows: Sequence[_Box], name: str, dtype: Any) -> np.ndarray:
    return np.fromiter(map(attrgetter(name), rows), dtype, len(rows))


def _in_order(ids: set[int | str]) -> list[int | str]:
    """As pycocotools sorts them, which settles ties of score."""
    return sorted(ids, key=lambda value: (isinstance(value, str), value))


def read_coco(path: Path, hints: Hints) -> Annotations:
    try:
        content = msgspec.json.decode(read_bytes(path), type=_DataSet | list[_Box], strict=False)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path} is not COCO JSON with boxes: {error}") from error
    data = content if isinstance(content, _DataSet) else _DataSet(content)
    rows, listed = data.annotations, {image.id: image for image in data.images or ()}
    if len(listed) < len(data.images or ()):
        raise InputError(f"{path} gives several images the same id.")
    owners = list(map(attrgetter("image_id"), rows))
    ids = _in_order(set(owners) if data.images is None else set(listed))
    try:
        images = np.fromiter(map({key: at for at, key in enumerate(ids)}.__getitem__, owners), np.int64, len(rows))
    except KeyError as error:
        raise InputError(
            f"{path} has boxes for images that it does not list: {listing(set(owners) - set(ids))}."
        ) from error

    values = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), rows)), np.float64, 4 * len(rows)).reshape(-1, 4)
    boxes = Boxes(
        offsets=np.array([0, len(rows)]),
        xyxy=to_xyxy(values, "xywh"),
        labels=_column(rows, "category_id", np.int64),
        box_areas=values[:, 2] * values[:, 3],
    )
    if hints.role == "truth":
        areas = _column(rows, "area", np.float64)
        boxes = replace(
            boxes, crowd=_column(rows, "iscrowd", bool), areas=np.where(np.isnan(areas), boxes.sizes(), areas)
        )
    elif not np.isnan(scores := _column(rows, "score", np.float64)).all() or not rows:
        boxes = replace(boxes, scores=scores)
    checked(
        replace(boxes, offsets=offsets_of(np.bincount(images))), lambda row: f"{path}, box {row} (image {owners[row]})"
    )

    files = [listed[key].file_name.replace("\\", "/") for key in ids] if listed else [""]
    return Annotations(
        name=short_name(path),
        kind="results" if data.images is None else "coco",
        boxes=boxes.grouped(images, len(ids)),
        images=list(map(stem, files) if all(files) else map(str, ids)),
        image_ids=list(map(str, ids)),
        files=files if all(files) else None,
        sizes=np.array([[listed[key].width or None, listed[key].height or None] for key in ids], float)
        if listed
        else None,
        classes={category.id: category.name or str(category.id) for category in data.categories} or None,
        read_as="COCO JSON",
    )
