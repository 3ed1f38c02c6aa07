"""From a batch of a segmenter's scores to its record. Overlaps are counted on the device."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from assay.core.calibration import Scan
from assay.metrics.names import SURFACES
from assay.metrics.overlap import surface_scores
from assay.metrics.segmentation import Cases
from assay.models.segmenters import on_grid
from assay.tasks.records import Pending, Record
from assay.tasks.segmentation.host_scoring import HostScorer
from assay.tasks.segmentation.previews import Place, encode_preview
from assay.tasks.segmentation.scoring import sample_columns
from assay_kernels.overlaps import class_overlaps, pixel_classes


@dataclass(frozen=True)
class Targets:
    """A batch's masks on the device, as (n, layers, ...) stacks: one if they have the same grid, and else one each.

    A sigmoid head has a binary layer for each structure, and any other a single layer. `pictured` says which samples
    the report may show under perturbation.
    """

    stacks: list[torch.Tensor]
    scans: Sequence[Scan]
    places: list[Place]
    pictured: np.ndarray


def predicted_masks(logits: torch.Tensor, grids: Sequence[tuple[int, ...]]) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Stacks like those of `Targets`, from (n, layers, classes, ...) logits; and which samples' scores are usable."""
    stacks, verdicts = [], []
    for part, grid in [(logits, grids[0])] if len(set(grids)) == 1 else zip(logits.split(1), grids, strict=True):
        classes, usable = pixel_classes(on_grid(part.detach().flatten(0, 1), grid))
        stacks.append(classes.unflatten(0, part.shape[:2]))
        verdicts.append(usable.view(part.shape[:2]).all(dim=1))
    return stacks, torch.cat(verdicts)


def _by_class(counts: np.ndarray) -> np.ndarray:
    """(n, classes, 4) from (n, layers, classes, 4). A sigmoid head's layers share one row for their backgrounds."""
    return (
        counts[:, 0]
        if counts.shape[1] == 1
        else np.concatenate([counts[:, :, 0].sum(axis=1)[:, None], counts[:, :, 1]], 1)
    )


class Recorder:
    """`first` is the first class that is not background."""

    def __init__(self, chosen: Sequence[str], first: int, tolerance: float) -> None:
        self._chosen, self._first, self._tolerance = chosen, first, tolerance
        self._has_surfaces = any(name in SURFACES for name in chosen)
        self._host_scorer, self._threads = HostScorer(), torch.get_num_threads()

    def record(self, logits: torch.Tensor, targets: Targets, is_clean: bool, more: Record) -> Pending:
        """Whole masks go to the host only for their surfaces. `more` are further columns."""
        (count, layers, classes), shown = logits.shape[:3], np.flatnonzero(targets.pictured | is_clean).tolist()
        stacks, usable = predicted_masks(logits, [scan.shape for scan in targets.scans])
        pairs = zip(targets.stacks, stacks, strict=True)
        counts = torch.cat([class_overlaps(truth.flatten(0, 1), own.flatten(0, 1), classes) for truth, own in pairs])
        sides = [[mask for stack in side for mask in stack] for side in (targets.stacks, stacks)]
        previews = [side[row][:, *targets.places[row].cut].contiguous() for row in shown for side in sides]
        tensors = [
            counts.view(count, layers, classes, 4),
            usable,
            *previews,
            *(targets.stacks + stacks) * self._has_surfaces,
        ]
        more = {name: column.to("cpu", non_blocking=True) for name, column in more.items()}
        return self._host_scorer.add(partial(self._on_host, targets, shown, more), tensors)

    def _surfaces(self, scan: Scan, truth: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> np.ndarray:
        steps = scan.spacing or (1,) * len(scan.shape) if scan.basis is None else scan.basis
        layers = zip(truth, predicted, counts, strict=True)
        return np.hstack([surface_scores(*layer, self._first, steps, self._tolerance) for layer in layers])

    def _on_host(self, targets: Targets, shown: list[int], more: Record, arrays: list[np.ndarray]) -> Record:
        (counts, usable), small, whole = arrays[:2], arrays[2 : 2 + 2 * len(shown)], arrays[2 + 2 * len(shown) :]
        counts, surfaces = counts.astype(np.int64), {}
        counts[~usable] *= [0, 1, 0, 0]
        if masks := [mask for stack in whole for mask in stack]:
            with ThreadPoolExecutor(self._threads) as pool:
                scores = list(
                    pool.map(self._surfaces, targets.scans, masks[: len(counts)], masks[len(counts) :], counts)
                )
            surfaces = dict(zip(SURFACES, np.stack(scores, axis=1), strict=True))
        previews = [torch.empty((0, 3), device="cpu", dtype=torch.float32)] * len(counts)
        for row, truth, predicted in zip(shown, small[::2], small[1::2], strict=True):
            if usable[row]:
                previews[row] = torch.from_numpy(
                    encode_preview(truth, predicted, counts.shape[2], targets.places[row].depth)
                )
        cases = Cases(
            counts=_by_class(counts), surfaces=surfaces, failed=~usable, first=self._first, units=np.arange(len(counts))
        )
        columns = sample_columns(cases, self._chosen) | {
            "failed": ~usable,
            "_counts": cases.counts.reshape(len(counts), -1),
        }
        padded = pad_sequence(previews, batch_first=True, padding_value=torch.nan)
        return (
            {name: torch.from_numpy(np.ascontiguousarray(own)) for name, own in columns.items()}
            | {"_preview": padded}
            | more
        )
