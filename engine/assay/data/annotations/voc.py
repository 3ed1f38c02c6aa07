"""Pascal VOC XML: one file per image. Corners are taken as they are written."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from assay.core.boxes import Boxes, offsets_of
from assay.core.errors import InputError
from assay.data.annotations.base import Annotations, Hints, checked, numbered_names, read_bytes
from assay.data.paths import short_name, stem

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _number(element: ElementTree.Element, tag: str, where: str, default: float | None = None) -> float:
    text = (element.findtext(tag) or "").strip()
    try:
        return (
            default if default is not None and not text else float({"true": "1", "false": "0"}.get(text.lower(), text))
        )
    except ValueError as error:
        raise InputError(f"{where}: <{tag}> must be a number, not {text!r}.") from error


def read_voc(folder: Path, files: Sequence[str], hints: Hints, held: Sequence[str] | None = None) -> Annotations:
    """`held` has the files' texts, where they have been read already."""
    names, rows, places, counts, sizes = [], [], [], [], []
    for at, path in enumerate(folder / file for file in files):
        try:
            root = ElementTree.fromstring((read_bytes(path) if held is None else held[at]).strip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(f"{path} is not valid XML: {error}.") from error
        if root.tag != "annotation":
            raise InputError(f"{path} is not a Pascal VOC file: it holds <{root.tag}>, not <annotation>.")
        sizes.append([_number(root, f"size/{side}", str(path), 0) or np.nan for side in ("width", "height")])
        objects = root.findall("object")  # Not the parts inside them, such as a person's hands.
        counts.append(len(objects))
        for number, element in enumerate(objects, 1):
            places.append(where := f"{path}, object {number}")
            if not (name := (element.findtext("name") or "").strip()):
                raise InputError(f"{where}: it has no <name>.")
            names.append(name)
            score = _number(element, "score" if element.find("confidence") is None else "confidence", where, np.nan)
            rows.append(
                [
                    *(_number(element, f"bndbox/{corner}", where) for corner in _CORNERS),
                    score,
                    _number(element, "difficult", where, 0),
                ]
            )
    values, (labels, classes) = np.array(rows, np.float64).reshape(-1, 6), numbered_names(names)
    boxes = Boxes(
        offsets=offsets_of(counts),
        xyxy=values[:, :4].copy(),
        labels=labels,
        scores=None if hints.role == "truth" or np.isnan(values[:, 4]).all() else values[:, 4].copy(),
        crowd=None if hints.keep_difficult else values[:, 5] != 0,
    )
    return Annotations(
        name=short_name(folder),
        kind="voc",
        boxes=checked(boxes, places.__getitem__),
        images=[stem(file) for file in files],
        sizes=np.array(sizes),
        classes=classes,
        numbered=False,
        read_as="Pascal VOC XML",
    )
