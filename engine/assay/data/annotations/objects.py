"""Boxes that travel with their image as JSON: COCO's list of objects, or Hugging Face's lists side by side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from assay.core.errors import InputError, listing
from assay.data.annotations import layouts
from assay.data.annotations.arrays import gather
from assay.data.annotations.base import SHARES, Annotations, Hints

BOX_KEYS = ("bbox", "bboxes", "boxes", "box")
CLASS_KEYS = ("category_id", "category", "categories", "label", "labels", "class_id", "class_ids", "class", "classes")
_KEYS = {
    "boxes": BOX_KEYS,
    "labels": (*CLASS_KEYS, "category_name", "class_name", "name"),
    "iscrowd": ("iscrowd", "is_crowd"),
    "difficult": ("difficult",),
    "area": ("area",),
    "masks": ("segmentation",),
}
"""torchvision's name for each list, with the names that people give it."""
OBJECT_KEYS = (*BOX_KEYS, *CLASS_KEYS, "iscrowd", "is_crowd", "difficult", "area", "segmentation")


def _item(objects: Any, where: str) -> dict[str, Any]:
    """One image's objects as torchvision's dict."""
    if isinstance(objects, list) and all(isinstance(own, dict) for own in objects):
        objects = {key: [own.get(key) for own in objects] for key in {key for own in objects for key in own}}
    if not isinstance(objects, dict):
        raise InputError(f"{where}: its objects must be a list of dicts, or a dict of lists.")
    item = {
        name: objects[key] for name, keys in _KEYS.items() for key in reversed(keys) if objects.get(key) is not None
    }
    if not item.get("boxes") and not item.get("labels"):
        return {"boxes": np.empty((0, 4))}
    if "boxes" not in item or "labels" not in item:
        raise InputError(
            f"{where}: its objects have {listing(sorted(objects))}. They need a box (called {listing(BOX_KEYS)}) "
            f"and a class (called {listing(CLASS_KEYS, 5)})."
        )
    try:
        boxes = np.atleast_2d(np.array(item["boxes"], np.float64))
    except (TypeError, ValueError):
        boxes = np.empty(0)
    if boxes.shape[1:] != (4,):
        raise InputError(f"{where}: each of its boxes must be a list of four numbers.")
    lists = {name: own if isinstance(own, list) else [own] for name, own in item.items()}
    if len(lists["labels"]) != len(boxes) or None in lists["labels"]:
        raise InputError(f"{where}: each of its boxes needs one class.")
    flags = {name: [bool(own) for own in lists.get(name, [0] * len(boxes))] for name in ("iscrowd", "difficult")}
    areas = [np.nan if own is None else own for own in lists.get("area", [None] * len(boxes))]
    return lists | flags | {"boxes": boxes, "area": areas}


def _layout(values: np.ndarray, name: str, hints: Hints) -> str:
    """Data sets call xywh and xyxy boxes alike a bbox, so only the values can tell."""
    if values.size and layouts.are_shares(values):
        raise InputError(
            f"The boxes in {name} are shares of the image, and could be yolo (centre and size) or xyxyn (corners). "
            f"Say which with {hints.option('format')}."
        )
    return layouts.in_pixels(values, hints, name, sized="xywh") if values.size else "xyxy"


def read_objects(
    objects: Sequence[Any], name: str, hints: Hints, classes: Mapping[int, str] | None, where: Callable[[int], str]
) -> Annotations:
    """`objects` has each image's JSON, decoded, and `where` names an image by its place in them."""
    items = [_item(own, where(at)) for at, own in enumerate(objects)]
    layout = hints.format or _layout(np.concatenate([item["boxes"] for item in items]), name, hints)
    boxes, names = gather(items, replace(hints, format=layout), name)
    if boxes.areas is not None:
        boxes = replace(boxes, areas=np.where(np.isnan(boxes.areas), boxes.sizes(), boxes.areas))
    return Annotations(
        name=name,
        kind="arrays",
        boxes=boxes,
        images=None,
        classes=names or (dict(classes) if classes else None),
        numbered=names is None,
        normalised=layout in SHARES,
        assumed_layout=None if hints.format else layout,
        read_as=f"objects in the shards, {layout}",
    )
