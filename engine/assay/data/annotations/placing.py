"""Brings boxes onto their pictures, which are always read upright."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from assay.core.boxes import Boxes
from assay.core.errors import InputError
from assay.core.frames import STATED, Ambiguous, Frame, Misfit, boxes_onto, drawn_on
from assay.data.headers import Unreadable, picture_frame


def frames_of(paths: Iterable[str | Path | bytes | None]) -> list[Frame | None]:
    """Of files, or of their contents. None for a file that is not there or cannot be read."""

    def frame(path: str | Path | bytes | None) -> Frame | None:
        try:
            return picture_frame(path) if path else None
        except Unreadable:
            return None

    return list(map(frame, paths))


def sizes_of(frames: Sequence[Frame | None]) -> np.ndarray:
    """(n, 2) widths and heights, NaN where unknown."""
    return np.array([frame.shape[::-1] if frame else (np.nan, np.nan) for frame in frames], np.float64).reshape(-1, 2)


def placed(
    boxes: Boxes,
    stated: np.ndarray | None,
    frames: Sequence[Frame | None],
    annotated_on: str | None,
    name_of: Callable[[int], str],
) -> Boxes:
    """Boxes in pixels, on the upright pictures. `stated` has the widths and heights that their files give, or NaN.

    Where a turned picture's boxes fit it either way, the others settle it if all whose sizes tell agree.
    """
    real = sizes_of(frames)
    stated = np.full_like(real, np.nan) if stated is None else stated
    turned = np.array([bool(frame and not frame.turn.is_none) for frame in frames], bool)
    doubtful = np.flatnonzero((turned | (np.abs(stated - real) > 1).any(axis=1)) & (boxes.counts > 0)).tolist()
    if not doubtful:
        return boxes
    shapes = {at: None if np.isnan(stated[at]).any() else tuple(stated[at, ::-1].tolist()) for at in range(len(real))}
    shown = {drawn_on(shape, frame) for at, frame in enumerate(frames) if frame and (shape := shapes[at])} - {None}
    xyxy, gains = boxes.xyxy.copy(), np.ones(len(boxes.labels))
    for at in doubtful:
        rows, frame = slice(*boxes.offsets[at : at + 2]), frames[at]
        assert frame is not None
        try:
            try:
                xyxy[rows] = boxes_onto(xyxy[rows], shapes[at], frame, annotated_on)
            except Ambiguous:
                xyxy[rows] = boxes_onto(xyxy[rows], shapes[at], frame, next(iter(shown)) if len(shown) == 1 else None)
        except Misfit as error:
            raise InputError(f"{name_of(at)}: {error}.") from error
        if annotated_on == STATED and shapes[at]:
            gains[rows] = real[at].prod() / stated[at].prod()
    if boxes.masks is not None:  # They do not follow, so mask AP is undefined and not wrong.
        boxes = replace(boxes, masks=np.where((xyxy == boxes.xyxy).all(axis=1), boxes.masks, None))
    return replace(boxes, xyxy=xyxy, box_areas=boxes.sizes() * gains, areas=boxes.stated_sizes() * gains)
