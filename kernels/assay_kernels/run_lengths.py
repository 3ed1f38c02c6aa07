"""Instance masks in COCO's run-length code, with pycocotools' pixels. It runs on the CPU, on NumPy arrays.

A mask is read down its columns, as runs of 0 and 1 in turn. Each run's length, less that of the run two before it, is
written in characters of five bits. pycocotools handles one mask at a time and holds the GIL, which for a results file
takes several times as long as all the rest of its evaluation does here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from assay_kernels.cpu import run_lengths as body
from assay_kernels.cpu.threads import spread

_LONGEST_RUN = 7
"""In characters."""


class Masks(NamedTuple):
    """Mask i has the characters ``text[spans[i, 0]:spans[i, 1]]``."""

    text: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(cls, codes: Sequence[str]) -> "Masks":
        ends = np.fromiter(map(len, codes), np.int64, len(codes)).cumsum()
        text = np.frombuffer("".join(codes).encode("ascii", "replace"), np.uint8)
        return cls(text, np.column_stack([np.append(0, ends)[:-1], ends]))

    def codes(self) -> list[str]:
        return [self.text[start:stop].tobytes().decode() for start, stop in zip(*self.spans.T.tolist(), strict=True)]


NO_MASKS = Masks.of([])


class Extents(NamedTuple):
    """Each mask's area and xyxy box, and how many `pixels` its runs cover; that is -1 for a damaged code."""

    areas: np.ndarray
    boxes: np.ndarray
    pixels: np.ndarray


def extents(masks: Masks, heights: np.ndarray) -> Extents:
    count = len(masks.spans)
    found = Extents(np.empty(count), np.zeros((count, 4)), np.empty(count, np.int64))
    spread(body.measure, count, 4 * len(masks.text), *masks, heights.astype(np.int64), *found)
    return found


def from_runs(runs: Sequence[int]) -> str:
    text = np.empty(_LONGEST_RUN * len(runs), np.uint8)
    return text[: body.write(np.array(runs, np.int64), text, 0)].tobytes().decode()


def from_bitmap(bitmap: np.ndarray) -> str:
    """Of (height, width) booleans."""
    changes = np.flatnonzero(np.diff(bitmap.T.ravel(), prepend=False))
    return from_runs(np.diff(changes, prepend=0, append=bitmap.size))  # type: ignore[arg-type]


def to_bitmap(code: str, height: int, width: int) -> np.ndarray:
    ends = np.empty(len(code), np.int64)
    runs = np.diff(ends[: body.read(Masks.of([code]).text, 0, len(code), ends)], prepend=0)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def from_polygons(points: np.ndarray, polygons: np.ndarray, objects: np.ndarray, sizes: np.ndarray) -> list[str]:
    """Each object is the union of its polygons, on an image whose width and height are in `sizes`.

    `polygons` are offsets into the (n, 2) `points`, and `objects` offsets into those.
    """
    crossings = np.append(0, np.cumsum(2 * np.abs(np.diff(points[:, 0], append=0)) + 4)).astype(np.int64)
    # The way back to a polygon's first point crosses no more columns than the way from it.
    room = _LONGEST_RUN * (crossings[polygons[objects]] + np.arange(len(objects)))
    text, spans = np.empty(room[-1], np.uint8), np.column_stack([room[:-1], room[1:]])
    spread(body.rasterise, len(spans), 10 * len(text), points, polygons, objects, sizes.astype(np.int64), text, spans)
    return Masks(text, spans).codes()
