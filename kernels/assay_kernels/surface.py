"""The distances between two masks' surfaces. These run on the CPU alone, without the GIL."""

from collections.abc import Iterator, Sequence

import numpy as np

from assay_kernels.cpu import surface as body
from assay_kernels.cpu.threads import spread


def _both_ways(edges: Sequence[np.ndarray], steps: np.ndarray) -> list[np.ndarray]:
    found = dict[int, np.ndarray]()

    def measure(start: int, stop: int) -> None:
        found.update((way, body.distances(edges[way], edges[1 - way], steps)) for way in range(start, stop))

    spread(measure, 2, 4 * edges[0].size)
    return [found[0], found[1]]


def surface_distances(
    first: np.ndarray, second: np.ndarray, labels: Sequence[int], spacing: Sequence[float]
) -> Iterator[list[np.ndarray]]:
    """For each label, from each of its surface pixels in one mask to the nearest in the other, both ways.

    The masks have two or three axes, and both hold the labels. A surface pixel has a neighbour across a face that is
    outside the label or the image.
    """
    depth = (1,) * (3 - first.ndim)
    masks = [np.ascontiguousarray(mask).reshape(depth + mask.shape) for mask in (first, second)]
    boxes, steps = np.tile([2**31, 0], (max(labels, default=-1) + 1, 3, 1)), np.array([*depth, *spacing], np.float64)
    for mask in masks if labels else ():
        body.bounding_boxes(mask, boxes)
    for label in labels:
        yield _both_ways([body.surface(mask, label, boxes[label], not depth) for mask in masks], steps)
