"""The boxes of many images, in flat arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

MAX_BOXES_PER_IMAGE = 100_000
"""There is a limit because matching is quadratic in the number of an image's boxes."""


def offsets_of(counts: Any) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)]).astype(np.int64)


def to_xyxy(values: np.ndarray, layout: str) -> np.ndarray:
    """(n, 4) corners from ``xyxy``, ``xywh`` or ``cxcywh``."""
    if layout == "xyxy":
        return np.ascontiguousarray(values)
    corners = np.empty((len(values), 4))
    for axis in (0, 1):  # By column: NumPy is slow along rows of two.
        place, side = values[:, axis], values[:, axis + 2]
        corners[:, axis], corners[:, axis + 2] = (
            (place, place + side) if layout == "xywh" else (place - side / 2, place + side / 2)
        )
    return corners


def area(boxes: Any) -> Any:
    """The areas of (..., 4) xyxy boxes, as arrays or tensors."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Any, second: Any) -> Any:
    """The areas that two sets of xyxy boxes share. Their leading axes broadcast."""
    sides = (first[..., 2:].clip(max=second[..., 2:]) - first[..., :2].clip(min=second[..., :2])).clip(min=0)
    return sides[..., 0] * sides[..., 1]


@dataclass(frozen=True, kw_only=True)
class Boxes:
    """Image i has the rows ``offsets[i]:offsets[i + 1]``.

    Attributes:
        xyxy: (n, 4) float64 corners.
        labels: int64.
        scores: Confidences, if there are any.
        crowd: Which truths are crowds or difficult, if any are.
        box_areas: Width times height, where a file gave those: corners would round it differently.
        areas: COCO's own areas, of the masks, where a file gave them.
        masks: If there are any, an array of objects or a `CodedText`, which `assay.core.instance_masks` reads.
    """

    offsets: np.ndarray
    xyxy: np.ndarray
    labels: np.ndarray
    scores: np.ndarray | None = None
    crowd: np.ndarray | None = None
    box_areas: np.ndarray | None = None
    areas: np.ndarray | None = None
    masks: Any = None

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def images(self) -> np.ndarray:
        """Each row's image."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.counts)

    @property
    def is_crowd(self) -> np.ndarray:
        return np.zeros(len(self.labels), bool) if self.crowd is None else self.crowd

    def sizes(self) -> np.ndarray:
        """Each box's area."""
        return area(self.xyxy) if self.box_areas is None else self.box_areas

    def stated_sizes(self) -> np.ndarray:
        """The areas that COCO sorts truths into small, medium and large by."""
        return self.sizes() if self.areas is None else self.areas

    def rows(self, rows: np.ndarray, offsets: np.ndarray) -> "Boxes":
        columns = {
            name: None if column is None else column.take(rows, 0)
            for name, column in vars(self).items()
            if name != "offsets"
        }
        return Boxes(offsets=offsets, **columns)  # type: ignore[arg-type]

    def grouped(self, images: np.ndarray, count: int) -> "Boxes":
        """The same rows, each put in the image that `images` gives it, keeping their order within an image."""
        offsets = offsets_of(np.bincount(images, minlength=count))
        if (images[1:] >= images[:-1]).all():
            return replace(self, offsets=offsets)
        return self.rows(np.argsort(images, kind="stable"), offsets)

    def rows_of(self, images: np.ndarray) -> np.ndarray:
        offsets = offsets_of(counts := self.counts[images])
        return np.repeat(self.offsets[images] - offsets[:-1], counts) + np.arange(offsets[-1])

    def of_images(self, images: np.ndarray) -> "Boxes":
        """The boxes of `images`, which may repeat."""
        return self.rows(self.rows_of(images), offsets_of(self.counts[images]))

    def scaled(self, sizes: np.ndarray) -> "Boxes":
        """From shares of each image's (width, height) to pixels."""
        xyxy = self.xyxy * np.repeat(np.tile(sizes, 2), self.counts, axis=0)
        masks = self.masks.copy() if (has_objects := isinstance(self.masks, np.ndarray)) else self.masks
        for row, image in enumerate(self.images if has_objects else ()):
            if isinstance(outline := masks[row], list):
                masks[row] = [(np.reshape(own, (-1, 2)) * sizes[image]).ravel().tolist() for own in outline]
        return replace(self, xyxy=xyxy, box_areas=None, areas=None, masks=masks)

    def first_invalid(self) -> tuple[int, str] | None:
        """The first row that is no box, and what is wrong with it."""
        x1, y1, x2, y2 = self.xyxy.T
        finite = np.isfinite(self.xyxy.sum() + (0 if self.scores is None else self.scores.sum()))
        if not finite:
            good = np.isfinite(self.xyxy).all(axis=1) & (True if self.scores is None else np.isfinite(self.scores))
            return int(good.argmin()), "a value is NaN or infinite"
        if (backwards := (x2 < x1) | (y2 < y1)).any():
            return int(backwards.argmax()), "the box has a negative width or height"
        if len(self.labels) and self.counts.max() > MAX_BOXES_PER_IMAGE:
            row = int(self.offsets[self.counts.argmax()])
            return row, f"its image is over the limit of {MAX_BOXES_PER_IMAGE:,} boxes"
        return None
