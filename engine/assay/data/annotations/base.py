"""What every reader of boxes returns."""

import codecs
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.core.boxes import Boxes
from assay.core.errors import InputError, check_choice
from assay.core.text import as_text
from assay.data.headers import MAX_TEXT_BYTES

SHARES, PIXELS = ("yolo", "xyxyn"), ("xyxy", "xywh", "cxcywh")
"""The layouts of a box's four values, by their unit."""
OUTLINES = ("pose", "polygon")
"""What further values in a YOLO line may be."""


def geometry(layout: str) -> str:
    """The layout in pixels that arranges its values alike."""
    return {"yolo": "cxcywh", "xyxyn": "xyxy"}.get(layout, layout)


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the user said about one side. `role` is ``"truth"`` or ``"prediction"``, as in the options' names."""

    role: str
    format: str | None = None
    confidence: str | None = None
    classes: Sequence[str] | str | Path | None = None
    keep_difficult: bool = False
    wants_masks: bool = True

    def __post_init__(self) -> None:
        check_choice(f"{self.role} format", self.format or "yolo", (*SHARES, *PIXELS, *OUTLINES))
        check_choice("place for the confidence", self.confidence or "last", ("last", "second"))

    def option(self, name: str) -> str:
        return f"--{self.role}-{name} ({self.role}_{name}=)"


@dataclass(frozen=True, kw_only=True)
class Annotations:
    """One side's boxes, as its files have them.

    Attributes:
        kind: ``txt``, ``voc``, ``coco``, ``results`` (COCO's list of detections) or ``arrays``.
        images: Each image's name, without its suffix; None where only their order tells them apart.
        image_ids: COCO's id for each image.
        files: Each image's file name, where the annotations give it.
        sizes: (images, 2) widths and heights, NaN where unknown.
        classes: The name of each label, where known.
        numbered: Whether the labels are the files' own numbers, and not made up here for their names.
        normalised: Whether the boxes are in shares of the image's size.
        assumed_layout: The layout that the values were taken to have, if neither the user nor the files say.
        read_as: How it was understood, for the result's settings.
    """

    name: str
    kind: str
    boxes: Boxes
    images: Sequence[str] | None
    image_ids: Sequence[str] | None = None
    files: Sequence[str] | None = None
    sizes: np.ndarray | None = None
    classes: dict[int, str] | None = None
    numbered: bool = True
    normalised: bool = False
    assumed_layout: str | None = None
    read_as: str


def checked(boxes: Boxes, where: Callable[[int], str]) -> Boxes:
    """Refuse the first row that is no box; `where` names a row's place in the user's files."""
    if invalid := boxes.first_invalid():
        raise InputError(f"{where(invalid[0])}: {invalid[1]}.")
    return boxes


def numbered_names(names: Sequence[str]) -> tuple[np.ndarray, dict[int, str]]:
    """Labels for class names, which count in alphabetical order."""
    known = {name: label for label, name in enumerate(sorted(set(names)))}
    return np.array([known[name] for name in names], np.int64), {label: name for name, label in known.items()}


def read_bytes(path: Path | str) -> bytes:
    """A label file's contents, without a byte-order mark."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each of many files is slow
            if os.fstat(file.fileno()).st_size > MAX_TEXT_BYTES:
                raise InputError(f"{path} is over the limit of 2 GiB for one file of boxes.")
            return file.read().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path) -> str:
    return as_text(read_bytes(path))
