"""COCO JSON: a whole data set, or a list of detections. The truth's masks stay JSON text until they are needed."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from assay.core.boxes import Boxes, area, offsets_of, to_xyxy
from assay.core.errors import InputError, listing
from assay.core.instance_masks import RunLengths, Segmentation, as_objects, coded, parsed, polygons_of
from assay.data.annotations.base import OUTLINES, SHARES, Annotations, Hints, checked, geometry, read_bytes
from assay.data.annotations.coco_results import mentions_masks, read_numeric_results
from assay.data.paths import short_name, stem


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float] | None = None
    score: float = np.nan


class _Instance(_Result, gc=False):
    segmentation: Segmentation = None


class _Box(_Result, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()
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


def _boxes(
    path: Path,
    hints: Hints,
    values: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    ids: Sequence[object],
    **extra: Any,
) -> Boxes:
    """Checked, and grouped by image. The `values` may be overwritten with the corners."""
    layout = geometry(hints.format or "xywh")
    areas = area(values) if layout == "xyxy" else values[:, 2] * values[:, 3]
    if "areas" in extra:
        extra["areas"] = np.where(np.isnan(extra["areas"]), areas, extra["areas"])
    if layout == "xywh":
        for axis in (0, 1):  # By column: NumPy is slow along rows of two.
            values[:, axis + 2] += values[:, axis]
    boxes = Boxes(
        offsets=offsets_of(np.bincount(images)),
        xyxy=values if layout == "xywh" else to_xyxy(values, layout),
        labels=labels,
        box_areas=areas,
        **extra,
    )
    return checked(boxes, lambda row: f"{path}, box {row} (image {ids[images[row]]})").grouped(images, len(ids))


def read_coco(path: Path, hints: Hints) -> Annotations:
    """COCO's boxes are xywh, but files that hold another layout are common."""
    if hints.format in OUTLINES:
        raise InputError(f"The format {hints.format} applies only to txt files.")
    has_masks = hints.role == "prediction" and hints.wants_masks and mentions_masks(path)
    if hints.role == "prediction" and (table := read_numeric_results(path, has_masks)):
        images, numbers = pd.factorize(table["image_id"], sort=True)
        names, xywh = list(map(str, numbers.tolist())), table["xywh"]
        extra = {"masks": table["masks"], "areas": np.full(len(xywh), np.nan)} if has_masks else {}
        boxes = _boxes(path, hints, xywh, table["category_id"], images, names, scores=table["score"], **extra)
        read = Annotations(
            name=short_name(path), kind="results", boxes=boxes, images=names, image_ids=names, read_as="COCO JSON"
        )
    else:
        read = _read_any(path, hints, has_masks)
    if hints.format:
        return replace(read, normalised=hints.format in SHARES, read_as=f"COCO JSON, {hints.format}")
    return replace(read, assumed_layout="xywh")


def _boxes_of_masks(path: Path, rows: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The xywh boxes and the areas of rows that have only masks. A polygon's area is left to its box."""
    try:
        masks = [parsed(row.segmentation) for row in rows]
    except msgspec.MsgspecError as error:
        raise InputError(f"The masks of {path} cannot be read: {error}.") from error
    boxes, areas = np.empty((len(rows), 4)), np.full(len(rows), np.nan)
    is_coded = np.array([type(mask) is RunLengths for mask in masks])
    for at in np.flatnonzero(~is_coded).tolist():
        if len(values := list(chain.from_iterable(polygons_of(masks[at] or [])))) < 2:  # type: ignore[arg-type]
            raise InputError(f"{path} has an object with no bbox and no segmentation, on image {rows[at].image_id}.")
        boxes[at] = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    places = np.flatnonzero(is_coded)
    sizes = np.full((len(places), 2), np.nan)
    found = coded(as_objects(masks)[places].tolist(), sizes, lambda at: f"image {rows[places[at]].image_id}", str(path))
    boxes[places], areas[places] = found.boxes, found.areas
    boxes[:, 2:] -= boxes[:, :2]
    return boxes, areas


def _read_any(path: Path, hints: Hints, has_masks: bool) -> Annotations:
    try:
        listed_as = list[_Box] if hints.role == "truth" else list[_Instance] if has_masks else list[_Result]
        content = msgspec.json.decode(read_bytes(path), type=_DataSet | listed_as, strict=False)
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

    given = list(map(attrgetter("bbox"), rows))
    if None in given and rows and type(rows[0]) is _Result:
        return _read_any(path, hints, has_masks=True)
    flat = np.fromiter(chain.from_iterable(own or (0, 0, 0, 0) for own in given), np.float64, 4 * len(rows))
    values, extra = flat.reshape(-1, 4), {}
    if hints.role == "truth":
        extra = {"crowd": _column(rows, "iscrowd", bool), "areas": _column(rows, "area", np.float64)}
    elif not np.isnan(scores := _column(rows, "score", np.float64)).all():
        extra = {"scores": scores}
    if rows and type(rows[0]) is not _Result and any(masks := list(map(attrgetter("segmentation"), rows))):
        extra = {"masks": as_objects(masks), "areas": np.full(len(rows), np.nan)} | extra
    if None in given:
        lacking = np.flatnonzero([own is None for own in given])
        values[lacking], areas = _boxes_of_masks(path, [rows[at] for at in lacking.tolist()])
        extra["areas"][lacking] = np.where(np.isnan(stated := extra["areas"][lacking]), areas, stated)

    files = [listed[key].file_name.replace("\\", "/") for key in ids] if listed else [""]
    return Annotations(
        name=short_name(path),
        kind="results" if data.images is None else "coco",
        boxes=_boxes(path, hints, values, _column(rows, "category_id", np.int64), images, ids, **extra),
        images=list(map(stem, files) if all(files) else map(str, ids)),
        image_ids=list(map(str, ids)),
        files=files if all(files) else None,
        sizes=np.array([[listed[key].width or None, listed[key].height or None] for key in ids], float)
        if listed
        else None,
        classes={category.id: category.name or str(category.id) for category in data.categories} or None,
        read_as="COCO JSON",
    )


class _Entries(msgspec.Struct):
    images: list[dict[str, Any]]


def image_entries(path: Path) -> list[dict[str, Any]]:
    """All that a data set says of each image."""
    try:
        return msgspec.json.decode(read_bytes(path), type=_Entries).images
    except msgspec.MsgspecError as error:
        raise InputError(f"{path} is not a COCO data set: {error}") from error


def encode_coco(
    boxes: Boxes, files: Sequence[str], sizes: Sequence[Sequence[int]], classes: dict[int, str] | None
) -> bytes:
    """A data set's JSON; `sizes` has each image's height and width."""
    columns = {
        "image_id": boxes.images,
        "category_id": boxes.labels,
        "bbox": boxes.xyxy - np.pad(boxes.xyxy[:, :2], [(0, 0), (2, 0)]),
        "area": boxes.stated_sizes(),
        "iscrowd": boxes.is_crowd.astype(int),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return msgspec.json.encode(
        {
            "images": [
                _Image(at, file, size[1], size[0]) for at, (file, size) in enumerate(zip(files, sizes, strict=True))
            ],
            "categories": [_Category(*entry) for entry in (classes or {}).items()],
            "annotations": [{"id": at, **dict(zip(columns, row, strict=True))} for at, row in enumerate(rows, 1)],
        }
    )
