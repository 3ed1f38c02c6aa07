"""Two masks' overlaps, and the distances between their surfaces. These run on the CPU alone, without the GIL."""

from collections.abc import Sequence

import numpy as np

from assay_kernels.cpu import surface as body
from assay_kernels.cpu.threads import spread


def surface_distances(
    first: np.ndarray, second: np.ndarray, label: int, spacing: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """From each surface pixel of `label` in one uint8 mask to the nearest in the other, both ways.

    The masks have two or three axes, and both hold the label. A surface pixel has a neighbour across a face that is
    outside the label or the image.
    """
    depth = (1,) * (3 - first.ndim)
    first, second = (np.ascontiguousarray(mask).reshape(depth + mask.shape) for mask in (first, second))
    box, steps = body.bounding_box(first, second, label), np.array([*depth, *spacing], np.float64)
    edges, found = [body.surface(mask, label, box, not depth) for mask in (first, second)], dict[int, np.ndarray]()

    def measure(start: int, stop: int) -> None:
        found.update((way, body.distances(edges[way], edges[1 - way], steps)) for way in range(start, stop))

    spread(measure, 2, 4 * edges[0].size)
    return found[0], found[1]


def class_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(256, 3): for each label but 0, its pixels in both uint8 masks, in the first, and in the second."""
    return body.class_overlaps(first.ravel(), second.ravel())
