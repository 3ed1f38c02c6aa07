"""COCO JSON: a whole data set, or a list of detections. Masks and other fields are skipped without being built."""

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
from assay.data.annotations.base import OUTLINES, SHARES, Annotations, Hints, checked, geometry, read_bytes
from assay.data.annotations.coco_results import read_numeric_results
from assay.data.paths import short_name, stem


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float = np.nan


class _Box(_Result, gc=False):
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
    if hints.role == "prediction" and (table := read_numeric_results(path)):
        images, numbers = pd.factorize(table["image_id"], sort=True)
        names, xywh = list(map(str, numbers.tolist())), table["xywh"]
        boxes = _boxes(path, hints, xywh, table["category_id"], images, names, scores=table["score"])
        read = Annotations(
            name=short_name(path), kind="results", boxes=boxes, images=names, image_ids=names, read_as="COCO JSON"
        )
    else:
        read = _read_any(path, hints)
    if hints.format:
        return replace(read, normalised=hints.format in SHARES, read_as=f"COCO JSON, {hints.format}")
    return replace(read, assumed_layout="xywh")


def _read_any(path: Path, hints: Hints) -> Annotations:
    try:
        kind = _DataSet | list[_Box] if hints.role == "truth" else _DataSet | list[_Result]
        content = msgspec.json.decode(read_bytes(path), type=kind, strict=False)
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
    extra = {}
    if hints.role == "truth":
        extra = {"crowd": _column(rows, "iscrowd", bool), "areas": _column(rows, "area", np.float64)}
    elif not np.isnan(scores := _column(rows, "score", np.float64)).all():
        extra = {"scores": scores}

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
