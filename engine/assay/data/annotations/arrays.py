"""Boxes in memory: torchvision's dict for each image, in a list or keyed by image."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import eq
from typing import Any

import numpy as np

from assay.core.boxes import Boxes, offsets_of, to_xyxy
from assay.core.errors import InputError
from assay.core.instance_masks import as_objects
from assay.data.annotations.base import OUTLINES, SHARES, Annotations, Hints, checked, geometry, numbered_names


def _array(values: Any) -> np.ndarray:
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "detach"):  # A tensor. NumPy has no bfloat16.
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    return np.asarray(values)


def _column(items: Sequence[Mapping[str, Any]], key: str, counts: list[int], name: str) -> np.ndarray | None:
    """One value per box from each image's `key`; None if no image with boxes has that key."""
    given = [item.get(key) for item in compress(items, counts)]
    if all(values is None for values in given):
        return None if given else np.empty(0)
    arrays, wanted = list(map(_array, given)), [(count,) for count in counts if count]
    if (shapes := [array.shape for array in arrays]) != wanted:
        first = list(map(eq, shapes, wanted)).index(False)
        at, shape = np.flatnonzero(counts)[first], shapes[first]
        raise InputError(f"{name}, image {at}: {counts[at]} boxes need {counts[at]} {key!r}, not the shape {shape}.")
    return np.concatenate(arrays)


def _masks(items: Sequence[Mapping[str, Any]], counts: list[int], name: str) -> np.ndarray | None:
    if not any("masks" in item for item in items):
        return None
    masks: list[Any] = []
    for at, (item, count) in enumerate(zip(items, counts, strict=True)):
        own = item.get("masks", [None] * count)
        if len(own) != count:
            raise InputError(f"{name}, image {at}: {count} boxes need {count} 'masks', not {len(own)}.")
        masks += [_array(mask) if hasattr(mask, "detach") else mask for mask in own]
    return as_objects(masks)


def gather(items: Sequence[Mapping[str, Any]], hints: Hints, name: str) -> tuple[Boxes, dict[int, str] | None]:
    """The boxes of all images; and if the labels are names, the name for each number given to them."""
    if hints.format in OUTLINES:
        raise InputError(f"The format {hints.format} applies only to txt files.")
    for at, item in enumerate(items):
        if not isinstance(item, dict | Mapping) or "boxes" not in item:
            raise InputError(
                f"{name}, image {at}: expected a dict with 'boxes' and 'labels', not {type(item).__name__}."
            )
    each = [_array(item["boxes"]) for item in items]
    for at, own in enumerate(each):
        if own.size and (own.shape[1:] != (4,) or own.dtype.kind not in "fiu"):
            raise InputError(f"{name}, image {at}: 'boxes' must be (n, 4) numbers, not {own.shape} of {own.dtype}.")
    counts = [boxes.size // 4 for boxes in each]
    values = np.concatenate([np.empty((0, 4)), *(boxes for boxes in each if boxes.size)], dtype=np.float64)
    if (labels := _column(items, "labels", counts, name)) is None:
        raise InputError(f"{name} has boxes but no 'labels'.")
    classes = None
    if labels.dtype.kind in "UO":
        labels, classes = numbered_names(list(map(str, labels)))
    elif labels.dtype.kind == "f" and (labels != np.floor(labels)).any():
        raise InputError(f"The labels in {name} must be whole numbers or names.")
    keys = ("scores",) if hints.role == "prediction" else ("iscrowd", "difficult", "area")
    extra = {
        key: column.astype(np.float64, copy=False)
        for key in keys
        if (column := _column(items, key, counts, name)) is not None
    }
    flags = [extra[key] != 0 for key in ("iscrowd", "difficult")[: 2 - hints.keep_difficult] if key in extra]
    layout = geometry(hints.format or "xyxy")
    boxes = Boxes(
        offsets=offsets_of(counts),
        xyxy=to_xyxy(values, layout),
        labels=labels.astype(np.int64, copy=False),
        scores=extra.get("scores"),
        crowd=np.any(flags, axis=0) if flags else None,
        box_areas=None if layout == "xyxy" else values[:, 2] * values[:, 3],
        areas=extra.get("area"),
        masks=_masks(items, counts, name) if hints.wants_masks else None,
    )
    return checked(boxes, lambda row: f"{name}, image {boxes.images[row]} ({hints.format or 'xyxy'} boxes)"), classes


def read_arrays(given: Any, hints: Hints) -> Annotations:
    name = f"the {hints.role} arrays"
    if isinstance(given, Mapping) and "boxes" in given:
        given = [given]
    if not isinstance(given, Mapping | Sequence):
        raise InputError(
            f"The {hints.role} must be a path, or a dict of boxes for each image; not {type(given).__name__}."
        )
    items = list(given.values() if isinstance(given, Mapping) else given)
    boxes, classes = gather(items, hints, name)
    keys = list(given) if isinstance(given, Mapping) else [item.get("image_id") for item in items]
    named = bool(keys) and all(key is not None for key in keys)
    return Annotations(
        name=name,
        kind="arrays",
        boxes=boxes,
        images=[key if isinstance(key, str) else str(_array(key).item()) for key in keys] if named else None,
        classes=classes,
        numbered=classes is None,
        normalised=hints.format in SHARES,
        assumed_layout=None if hints.format else "xyxy",
        read_as=f"arrays, {hints.format or 'xyxy'}",
    )
