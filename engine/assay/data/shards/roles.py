"""Which of the shards' fields are the images, and which are their labels, masks or boxes."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from assay.core.errors import InputError, listing, unknown
from assay.data.annotations.formats import BOX_LINE
from assay.data.annotations.objects import BOX_KEYS, OBJECT_KEYS
from assay.data.paths import plain_header
from assay.data.shards.index import Index

_IMAGES = ("image", "img", "pixelvalues", "input", "rgb", "jpg", "jpeg", "png", "webp", "dcm", "nii", "niigz")
_MASK = re.compile(r"(?i)(^|[^a-z])(masks?|seg[a-z]*|labels?|labelmap|annotations?|gt|groundtruth)([^a-z]|$)")
_LABELS = ("cls", "label", "class", "target", "labels", "classid", "classlabel", "category", "categoryid")
"""The usual headers of a class, with the surest first."""
_HOLDERS = ("objects", "annotations", "instances", "targets", "json", "txt", "text", "xml")
SIZES = ("width", "height")
USUAL_FIELDS = (*_LABELS, *_HOLDERS, *OBJECT_KEYS, *SIZES)
_OBJECTS = rf'^[\[{{].*"({"|".join(BOX_KEYS)})":\['
_LOOKED_AT, _CAPTION_WORDS = 1000, 4


def named(wanted: str, names: Collection[str]) -> str | None:
    """The field that a user means. "seg" is enough for "seg.png"."""
    found = [name for name in names if plain_header(name) == plain_header(wanted)]
    found = found or [name for name in names if plain_header(name.partition(".")[0]) == plain_header(wanted)]
    return found[0] if len(found) == 1 else None


def stated_field(wanted: str, names: Collection[str], role: str) -> str:
    if (found := named(wanted, names)) is None:
        raise (
            unknown(f"{role} column", wanted, names)
            if names
            else InputError(f"No column can be the {role} {wanted!r}.")
        )
    return found


def image_field(index: Index, stated: Mapping[str, Any], name: str) -> str:
    names = [own for own in index.pictures if not own.endswith("npy")]
    if stated.get("path"):
        return stated_field(stated["path"], names, "path")
    masks = [named(own, names) for role in ("mask", "label") if isinstance(own := stated.get(role), str)]
    names = [own for own in names if own not in masks]
    names = [own for own in names if not _MASK.search(own)] or names
    names = [own for own in names if plain_header(own) in _IMAGES or own.partition(".")[0] in _IMAGES] or names
    if len(names) == 2 and "png" in names and {"jpg", "jpeg"} & set(names):  # JPEG cannot keep a mask.
        names.remove("png")
    if not names:
        held = listing([*index.cells, *index.pictures, *index.others]) or "empty shards"
        raise InputError(
            f"{name} holds no images, only {held}. "
            "In shards Assay reads pictures, such as jpg and png, and DICOM and NIfTI files."
        )
    if len(names) > 1:
        raise InputError(f"The images of {name} could be {listing(names)}. Choose with --column path=NAME.")
    return names[0]


def _share(cells: pa.ChunkedArray, pattern: str) -> float:
    """Of the first cells that hold anything."""
    filled = cells.filter(pc.greater(pc.binary_length(cells), 2))[:_LOOKED_AT] if len(cells) else cells
    return float(pc.mean(pc.match_substring_regex(filled, pattern)).as_py() or 0)


def box_format(header: str, cells: pa.ChunkedArray) -> str | None:
    """How a column holds boxes, if it does: ``objects``, ``lists`` with its classes in another, ``voc`` or ``txt``."""
    if header.lower() in BOX_KEYS:
        return "lists" if _share(cells, r"^\[\[") else None
    if _share(cells, _OBJECTS):
        return "objects"
    if _share(cells, "<bndbox>"):
        return "voc"
    return "txt" if _share(cells, rf"^\s*{BOX_LINE.pattern.decode()}") > 0.5 else None


def _class_field(index: Index, headers: Sequence[str]) -> list[str]:
    usual = [header for own in _LABELS for header in headers if plain_header(header) == own][:1]
    numbered = [header for header in headers if header in index.class_names]
    # A txt or JSON file may hold one class. More often it holds a caption.
    texts = [header for header in headers if header in ("txt", "json") and not index.cells[header].null_count]
    short = [header for header in texts if _share(index.cells[header], rf"(\S+\s+){{{_CAPTION_WORDS - 1}}}\S") < 0.5]
    return usual or numbered or short


def label_fields(index: Index, image: str, stated: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each role and field that may be the labels. There is one at most if the user chose."""
    pictures = [own for own in index.pictures if own != image]
    boxes = [header for header, cells in index.cells.items() if box_format(header, cells)]
    if len(chosen := [role for role in ("label", "mask", "boxes") if stated.get(role)]) > 1:
        raise InputError(f"A run has one kind of labels, but columns names {' and '.join(chosen)}. Keep one.")
    for role in chosen:
        if role != "label":
            return [(role, stated_field(stated[role], pictures if role == "mask" else boxes, role))]
        kinds = (("mask", pictures), ("boxes", boxes)) if isinstance(stated[role], str) else ()
        found = [(kind, field) for kind, names in kinds if (field := named(stated[role], names))]
        return found[:1] or [(role, stated[role])]
    taken = {*boxes, *(OBJECT_KEYS if any(header.lower() in BOX_KEYS for header in boxes) else ())}
    candidates = {
        "label": _class_field(index, [header for header in index.cells if header not in taken]),
        "mask": [own for own in pictures if _MASK.search(own) or own == "png"],
        "boxes": boxes,
    }
    return [(role, field) for role, names in candidates.items() if role not in stated for field in names]
