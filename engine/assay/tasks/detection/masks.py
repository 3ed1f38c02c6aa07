"""Instance masks in a detector's records: for each image, its objects' run-length codes with spaces between them."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import torch
from torch.nn import functional

from assay.core.boxes import Boxes
from assay.core.instance_masks import Coded, RunLengths, coded, lacking
from assay.core.pixels import send
from assay.core.warping import warp
from assay.models.detectors import MaskScores
from assay_kernels import run_lengths

Codes = list[list[str]]
ABSENT = "~"
"""Stands for the mask of a truth that has none. No code has this character."""
_PIXELS = 2**23
"""How many are made at a time."""


def _coded_bitmaps(bitmaps: torch.Tensor) -> list[str]:
    return [run_lengths.from_bitmap(own.T) for own in bitmaps.mT.contiguous().cpu().numpy()]


@torch.no_grad()
def predicted_codes(masks: MaskScores, real: torch.Tensor, sizes: torch.Tensor) -> Codes:
    """Of the `real` detections, on images of these widths and heights. It makes a GPU wait."""
    codes: Codes = [[] for _ in real]
    for row, (width, height) in enumerate(sizes.int().tolist()):
        for places in filter(len, real[row].nonzero()[:, 0].split(max(1, _PIXELS // (width * height)))):
            if (scores := masks(row, places)).shape[1:] != (height, width):
                scores = functional.interpolate(scores[None], (height, width), mode="bilinear")[0]
            codes[row] += _coded_bitmaps(scores > 0)
    return codes


def true_codes(truth: Boxes, size: Sequence[int], ids: Sequence[object]) -> Codes:
    """Of a batch's images, which have one width and height."""
    if truth.masks is None or lacking(truth.masks):
        return [[ABSENT] * count for count in truth.counts]
    sizes = np.tile(np.array(size, float), (len(truth.labels), 1))
    codes = coded(truth.masks, sizes, lambda row: f"sample {ids[truth.images[row]]}", "the data").masks.codes()
    return [codes[start:stop] for start, stop in zip(truth.offsets, truth.offsets[1:], strict=False)]


def chosen_codes(codes: Codes, chosen: Sequence[torch.Tensor]) -> Codes:
    return [list(compress(own, row.tolist())) for own, row in zip(codes, chosen, strict=True)]


def moved_codes(codes: Codes, maps: torch.Tensor, sizes: torch.Tensor) -> Codes:
    def moved(code: str, own: torch.Tensor, width: int, height: int) -> str:
        bitmap = torch.from_numpy(run_lengths.to_bitmap(code, height, width))
        return _coded_bitmaps(warp(bitmap[None, None].float(), own[None], "nearest")[0] > 0)[0]

    images = zip(codes, maps.cpu(), sizes.int().tolist(), strict=True)
    return [[code if code == ABSENT else moved(code, own, *size) for code in each] for each, own, size in images]


def as_column(codes: Codes, device: torch.device) -> torch.Tensor:
    texts = np.array([" ".join(own).encode() for own in codes])
    return send(torch.from_numpy(texts.view(np.uint8).reshape(len(codes), -1, 1)), device)


def has_all(column: pa.ChunkedArray) -> bool:
    return not any(ABSENT in text for text in column.to_pylist())


def from_column(column: pa.ChunkedArray, sizes: np.ndarray) -> Coded:
    texts = zip(column.to_pylist(), sizes.tolist(), strict=True)
    masks = [RunLengths((height, width), code) for text, (width, height) in texts for code in text.split()]
    return coded(masks, np.full((len(masks), 2), np.nan), str, "the run's records")
