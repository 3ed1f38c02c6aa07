"""The files of CVAT and LabelMe, read by globox. It takes boxes, and of LabelMe's polygons their enclosing boxes."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from assay.core.boxes import Boxes, offsets_of
from assay.core.errors import InputError
from assay.data.annotations.base import Annotations, checked, numbered_names, read_bytes
from assay.data.paths import short_name, stem

_UNREAD = {
    "CVAT": rb"<(polygon|mask|ellipse|track) |<box [^>]*(rotation)=\"-?0*\.?0*[1-9]",
    "LabelMe": rb'"shape_type":\s*"(circle|mask|oriented_rectangle)"',
}
"""Objects that globox would pass over or misplace without a word."""


def tool_of(file: Path) -> str | None:
    """Which of the two wrote a file, if either did."""
    with file.open("rb") as opened:
        start = opened.read(2048)
    return "CVAT" if b"<annotations>" in start else "LabelMe" if re.search(rb'"shapes"\s*:\s*\[', start) else None


def read_tool_files(path: Path, files: Sequence[Path], tool: str) -> Annotations:
    import globox

    images = []
    for file in files:
        if found := re.search(_UNREAD[tool], read_bytes(file)):
            kind = found[found.lastindex or 0].decode()
            raise InputError(
                f"{file} has an object with a {kind}, which is not read from {tool}'s files. Export it as COCO JSON."
            )
        try:
            if tool == "CVAT":
                images += [(own.image_id.replace("\\", "/"), own) for own in globox.AnnotationSet.from_cvat(file)]
            else:
                name = file.relative_to(path if path.is_dir() else path.parent).as_posix()
                images.append((name, globox.Annotation.from_labelme(file, include_poly=True)))
        except (globox.ParsingError, AssertionError, ValueError, TypeError) as error:
            raise InputError(f"{file} cannot be read as {tool}'s: {error}") from error
    boxes = [(name, box) for name, image in images for box in image.boxes]
    labels, classes = numbered_names([box.label for _, box in boxes])
    found_boxes = Boxes(
        offsets=offsets_of([len(image.boxes) for _, image in images]),
        xyxy=np.array([box.ltrb for _, box in boxes], np.float64).reshape(-1, 4),
        labels=labels,
    )
    return Annotations(
        name=short_name(path),
        kind="voc",
        boxes=checked(found_boxes, lambda row: f"{path}, image {boxes[row][0]}"),
        images=[stem(name) for name, _ in images],
        sizes=np.array([image.image_size for _, image in images], np.float64).reshape(-1, 2),
        classes=classes,
        numbered=False,
        read_as=f"{tool}'s files",
    )
