"""One text file per image: YOLO boxes, polygons and poses, or class names and pixel boxes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from assay.core.boxes import Boxes, offsets_of, to_xyxy
from assay.core.instance_masks import as_objects
from assay.data.annotations import layouts
from assay.data.annotations.base import OUTLINES, SHARES, Annotations, Hints, checked, geometry, numbered_names
from assay.data.annotations.lines import Lines, read_lines
from assay.data.annotations.poses import pose_scored
from assay.data.paths import short_name, stem

_LEAST_POLYGON = 6


def _trailing_numbers(lines: Lines, ends: np.ndarray) -> np.ndarray:
    """How many numbers each line ends with, not counting its first cell, which is always the class."""
    words = np.flatnonzero(np.isnan(lines.values))
    last_word = np.concatenate([[-1], words])[np.searchsorted(words, ends)]
    return ends - 1 - np.maximum(last_word, lines.starts[:-1])


def _enclosing(lines: Lines, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The xyxy boxes around polygons of `counts` values that begin at the cells `firsts`."""
    offsets = offsets_of(counts)
    points = lines.values[np.repeat(firsts - offsets[:-1], counts) + np.arange(offsets[-1])].reshape(-1, 2)
    return np.hstack([extreme.reduceat(points, offsets[:-1] // 2) for extreme in (np.minimum, np.maximum)])


def _labels(lines: Lines, firsts: np.ndarray) -> tuple[np.ndarray, dict[int, str] | None]:
    """The cells before each line's values: whole numbers, or else names."""
    starts = lines.starts[:-1]
    numbers = np.where(firsts - starts == 1, lines.values[starts], np.nan)
    if np.isnan(numbers).sum() <= len(numbers) / 2:
        lines.refuse(
            ~((numbers >= 0) & (numbers < 2**31) & (numbers == np.floor(numbers))),
            "the class must be a whole number, as on most lines.",
        )
        return numbers.astype(np.int64), None
    spans = pa.LargeListArray.from_arrays(np.stack([starts, firsts], axis=1).ravel().astype(np.int64), lines.cells)
    names = pc.binary_join(spans[::2], pa.scalar(" ", pa.large_string())).dictionary_encode()
    labels, classes = numbered_names(names.dictionary.to_pylist())
    return labels[names.indices.to_numpy()], classes


def read_text_files(folder: Path, files: Sequence[str], hints: Hints, held: Sequence[str] | None = None) -> Annotations:
    """`held` has the files' texts, where they have been read already."""
    lines, name = read_lines([f"{folder}/{file}" for file in files], held), short_name(folder)
    difficult = pc.equal(lines.cells.take(lines.starts[1:] - 1), "difficult").to_numpy(zero_copy_only=False)
    ends = lines.starts[1:] - difficult
    counts = _trailing_numbers(lines, ends)
    numbered = ends - counts - 1 == lines.starts[:-1]
    numbered &= ~np.isnan(lines.values[lines.starts[:-1]])
    polygon = numbered & (counts >= _LEAST_POLYGON)
    scored = hints.role == "prediction" and (hints.confidence is not None or 2 * int(np.sum(counts % 2)) >= len(counts))
    is_pose = False
    if len(counts) and polygon.all() and not np.ptp(counts) and hints.format in (None, "yolo", "pose"):
        with_score = (
            pose_scored(lines.values.reshape(len(counts), -1)[:, 1:], hints, name) if not difficult.any() else None
        )
        is_pose, scored = with_score is not None, scored if with_score is None else with_score
    if hints.format in OUTLINES:
        lines.refuse(
            polygon & (hints.format == "pose" and not is_pose), "expected a box and keypoints, as on all lines."
        )
        hints = replace(hints, format="yolo")
    # A name may end in a number, as "boeing 747" does.
    counts = np.where(numbered | (counts != 5 + scored), counts, counts - 1) if not numbered.any() else counts
    wanted = "a class, a box and a confidence" if scored else "a class and a box"
    if not is_pose:
        lines.refuse(np.where(polygon, counts % 2 != scored, counts != 4 + scored), f"expected {wanted}.")
        lines.refuse(polygon & (counts == _LEAST_POLYGON + scored).all(), f"expected {wanted}; every line has more.")
    firsts = ends - counts

    place, scores, masks, plain = None, None, None, ~polygon
    if scored:
        five = lines.values[firsts[plain, None] + np.arange(5)]
        place = layouts.confidence_place(five, hints, name) if len(five) else hints.confidence or "last"
        scores = lines.values[firsts if place == "second" else ends - 1]
    begins = firsts + (place == "second")
    values = lines.values[begins[:, None] + np.arange(4)]
    if polygon.any() and not is_pose:
        corners = _enclosing(lines, begins[polygon], counts[polygon] - scored)
        values[polygon] = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        spans = zip(begins.tolist(), (begins + counts - scored).tolist(), polygon, strict=True)
        if hints.wants_masks:
            masks = as_objects([[lines.values[start:stop].tolist()] if is_so else None for start, stop, is_so in spans])
        lines.refuse(polygon & (hints.format not in (None, "yolo")), f"expected {wanted}.")
    found = layouts.box_format(values, replace(hints, format="yolo") if polygon.any() else hints, name, lines)
    labels, classes = _labels(lines, firsts)
    boxes = Boxes(
        offsets=offsets_of(np.bincount(lines.files, minlength=len(files))),
        xyxy=to_xyxy(values, geometry(found)),
        labels=labels,
        scores=scores,
        masks=masks,
        crowd=difficult if difficult.any() and not hints.keep_difficult else None,
        box_areas=None if "xyxy" in found else values[:, 2] * values[:, 3],
    )
    return Annotations(
        name=name,
        kind="txt",
        boxes=checked(boxes, lines.where),
        images=[stem(file) for file in files],
        classes=classes,
        numbered=classes is None,
        normalised=found in SHARES,
        assumed_layout=None if hints.format or polygon.any() else found,
        read_as=f"text files, {'pose' if is_pose else found}" + f", confidence {place}" * scored,
    )
