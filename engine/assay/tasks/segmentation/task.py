"""Segmentation of images and volumes: one class for each pixel."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

from assay.attacks.objective import Objective
from assay.core.calibration import Scan
from assay.core.errors import InputError, check_choice, listing
from assay.core.overlay import Outlines
from assay.core.preprocessing import as_size
from assay.data.batch import Batch
from assay.data.decode.masks import is_mask
from assay.data.sources.base import Source
from assay.metrics.intervals import Mean, Statistic
from assay.metrics.measures import Measures
from assay.metrics.overlap import COLUMNS, score_masks
from assay.models.network import Network
from assay.models.options import Model
from assay.models.segmenters import Segmenter, on_grid
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis, Showcase
from assay.tasks.base import Task, TaskOptions
from assay.tasks.labels import Labels
from assay.tasks.outputs import as_logits, check_kind, is_usable
from assay.tasks.records import Pending, Record, matrix
from assay.tasks.segmentation.host_scoring import HostScorer
from assay.tasks.segmentation.objective import MaskObjective
from assay.tasks.segmentation.previews import decode_preview, encode_preview

_METRICS = ("dice", "iou", "hd95")
_WHITE = 255
_SHOWN = 6


@dataclass(frozen=True)
class Targets:
    """Each sample's uint8 mask on its own grid, and whether the report may show it under perturbation."""

    masks: list[np.ndarray]
    scans: Sequence[Scan]
    pictured: np.ndarray


class Segmentation(Task):
    """Records hold a value of each of `COLUMNS` for every foreground class, ``failed``, and a ``_preview``.

    Masks are compared on the host. Without labels, the clean prediction is the truth.
    """

    pictured = 4
    rival_samples = 4

    @classmethod
    def adapt(cls, network: Network, options: Model) -> tuple[Network, Model]:
        if options.resize is not None:
            raise InputError("A segmenter is scored on the whole mask, so its input cannot be cropped. Drop resize.")
        patch = None if options.patch is None else as_size(options.patch, "patch")[: np.size(options.patch)]
        # A graph's fixed size is then that of the window, not of the image.
        whole = replace(network.preprocessing, size=None if patch else network.preprocessing.size, resize=None)
        return replace(network, segmenter=Segmenter(patch), preprocessing=whole), options

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse(
            "a segmenter", "positive", "keep_scores", "targets", "metrics", "rules", "ap_intervals", "perturb_at"
        )
        if source.attack_targets is not None:
            raise InputError("A targeted attack on a segmenter aims at the background; it takes no target classes.")
        self.metric = options.metric or "dice"
        check_choice("headline metric", self.metric, ("dice", "iou"))
        self._classes: int | None = None
        self._host_scorer, self._threads = HostScorer(), torch.get_num_threads()
        self._pictured = np.argsort(source.keys, kind="stable")[: self.pictured]

    def _logits(self, scores: torch.Tensor) -> torch.Tensor:
        return self._past_threshold(as_logits(scores, self._network.outputs == "probabilities"), 1)

    def _predictions(self, scores: torch.Tensor, shapes: Sequence[tuple[int, ...]]) -> list[torch.Tensor]:
        """Stacks of masks on the samples' own grids: one stack, if they have the same."""
        logits = self._logits(scores.detach())
        parts = [(logits, shapes[0])] if len(set(shapes)) == 1 else zip(logits.split(1), shapes, strict=True)
        return [on_grid(part, shape).max(dim=1).indices.byte() for part, shape in parts]

    def _bind(self, scores: torch.Tensor) -> int:
        if self._classes is None:
            pixels = scores.movedim(1, -1).flatten(0, -2)
            if (sample := pixels[:: max(1, len(pixels) // 100_000)].cpu().numpy()).size and np.isfinite(sample).all():
                check_kind(sample, self._network.outputs, complete=True)
            self._classes = Labels(max(2, scores.shape[1]), self._network.classes).count
            if self._classes > 2 and self._options.threshold != 0.5:
                raise InputError(f"threshold applies to two classes, but the model has {self._classes}.")
        return self._classes

    def _truth(self, mask: np.ndarray, classes: int, index: int) -> np.ndarray:
        if mask.max() < classes:
            return mask
        if classes == 2 and len(values := np.unique(mask)) <= 2 and set(values.tolist()) <= {0, _WHITE}:
            return mask // _WHITE
        raise InputError(
            f"The mask of {self._source.shown_ids[index]} holds the values {listing(np.unique(mask).tolist())}, "
            f"but the model's classes are 0 to {classes - 1}."
        )

    def targets(self, batch: Batch, outputs: torch.Tensor) -> Targets:
        classes = self._bind(outputs)
        scans = batch.scans or [Scan(shape=tuple(batch.pixels.shape[2:]))] * len(batch)
        if batch.labels is None:
            own = self._predictions(outputs.nan_to_num(), [scan.shape for scan in scans])
            masks = [mask for stack in own for mask in stack.cpu().numpy()]
        elif is_mask(batch.labels[0]):
            pairs = zip(batch.labels, batch.indices, strict=True)
            masks = [self._truth(mask.numpy(), classes, index) for mask, index in pairs]
        else:
            raise InputError("A segmenter needs a mask for each sample: in a table, under the column mask.")
        self._labelled = batch.labels is not None
        return Targets(masks, scans, np.isin(batch.indices, self._pictured))

    def record(self, outputs: torch.Tensor, targets: Targets, *, clean: bool, kept: Record | None = None) -> Pending:
        stacks = self._predictions(outputs, [mask.shape for mask in targets.masks])
        on_host = {name: column.to("cpu", non_blocking=True) for name, column in (kept or {}).items()}
        return self._host_scorer.add(partial(self._scored, targets, clean, on_host), [is_usable(outputs), *stacks])

    def _scored(self, targets: Targets, clean: bool, kept: Record, arrays: list[np.ndarray]) -> Record:
        finite, masks = arrays[0], (mask for stack in arrays[1:] for mask in stack)
        predictions = [mask if usable else None for mask, usable in zip(masks, finite, strict=True)]

        def case(row: int) -> tuple[np.ndarray, torch.Tensor]:
            truth, predicted, scan = targets.masks[row], predictions[row], targets.scans[row]
            steps = scan.spacing or (1,) * truth.ndim if scan.basis is None else scan.basis
            scores = score_masks(truth, predicted, self._classes or 2, steps)
            return scores, encode_preview(truth, predicted if clean or targets.pictured[row] else None, scan.through)

        with ThreadPoolExecutor(self._threads) as pool:
            scores, previews = zip(*pool.map(case, range(len(predictions))), strict=True)
        flags = {"failed": [mask is None for mask in predictions]}
        if clean:
            flags |= {
                "in_mm": [bool(scan.spacing) for scan in targets.scans],
                "labelled": [self._labelled] * len(scores),
            }
        return {
            **dict(zip(COLUMNS, torch.from_numpy(np.stack(scores, axis=1)), strict=True)),
            **{name: torch.from_numpy(np.array(values)) for name, values in flags.items()},
            "_preview": pad_sequence(list(previews), batch_first=True, padding_value=torch.nan),
            **kept,
        }

    def objective(self, batch: Batch, outputs: torch.Tensor, targets: Targets, aim: Draws | None) -> Objective:
        return MaskObjective.of(self._logits, targets.masks, outputs, erase=aim is not None)

    def settle(self, kept: Record, outputs: torch.Tensor, targets: Targets) -> Pending:
        others = {name: column for name, column in kept.items() if name != "scores"}
        return self.record(kept["scores"].view(outputs.shape), targets, clean=False, kept=others)

    def check(self, clean: pa.Table) -> None:
        self._refuse_failures(clean, clean["failed"].to_numpy())

    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        """The mean Dice of the classes in the mask or the prediction; 0 if there are none, or the output failed."""
        present = matrix(clean, "true_pixels") + matrix(clean, "predicted_pixels") > 0
        return (matrix(clean, "dice") * present).sum(axis=1) / np.maximum(present.sum(axis=1), 1)

    def begin_scoring(self, clean: pa.Table) -> None:
        self._clean, self._labelled = clean, clean["labelled"][0].as_py()
        self._names = Labels(len(clean["dice"][0]) + 1, self._network.classes).names

    def _one_empty(self, records: pa.Table) -> np.ndarray:
        return (matrix(records, "true_pixels") > 0) != (matrix(records, "predicted_pixels") > 0)

    def measure(self, records: pa.Table) -> Measures:
        measures, scored = Measures(), self._labelled or not self._options.all_metrics
        for name in _METRICS:
            measures.add(name, matrix(records, name).mean() if scored else np.nan, "the data has no masks")
        measures.add("one_empty", self._one_empty(records).sum())
        self._tally(measures, records, records["failed"].to_numpy())
        return measures

    def statistic(self, metric: str, records: pa.Table, units: np.ndarray) -> Statistic:
        return Mean(matrix(records, metric).mean(axis=1), units)

    def _notes(self) -> list[str]:
        clean, notes = self._clean, []
        if not self._labelled:
            notes.append("The data has no masks, so the model's own clean predictions stand in for the truth.")
        if unspaced := len(clean) - clean["in_mm"].to_numpy().sum():
            notes.append(f"{unspaced:,} sample(s) have no spacing, so their HD95 is in pixels. Give it with --spacing.")
        if lopsided := self._one_empty(clean).sum():
            notes.append(
                f"{lopsided:,} time(s) on clean data, a class was in only one of the mask and the prediction. "
                "Each counts as Dice 0, with the image's diagonal as HD95."
            )
        if blank := (matrix(clean, "true_pixels") + matrix(clean, "predicted_pixels") == 0).sum():
            notes.append(
                f"In {blank:,} of {matrix(clean, 'dice').size:,} pairs of a sample and a class, neither the mask nor "
                "the clean prediction has the class. Each counts as Dice 1."
            )
        return notes

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        clean, own = self._clean, matrix(self._clean, self.metric)
        classes = pd.DataFrame({"class": range(1, len(self._names)), "name": self._names[1:]}).assign(
            samples=(matrix(clean, "true_pixels") > 0).sum(axis=0),
            **{name: matrix(clean, name).mean(axis=0) for name in _METRICS},
            one_empty=self._one_empty(clean).sum(axis=0),
        )
        if perturbed:
            after = np.mean([matrix(records, self.metric).mean(axis=0) for records in perturbed], axis=0)
            classes = classes.assign(clean=own.mean(axis=0), perturbed=after, change=after - own.mean(axis=0))
        worst = np.lexsort((self._source.keys[clean["sample"].to_numpy()], own.mean(axis=1).round(4)))[:_SHOWN]
        remarks = [f"HD95 {value:.1f}" for value in matrix(clean, "hd95")[worst].mean(axis=1)]
        showcases = [Showcase("The worst clean cases", worst.tolist(), remarks)] * self._labelled
        return Analysis(tables={"classes": classes}, showcases=showcases, notes=self._notes())

    def agreement(self, first: pa.Table, second: pa.Table) -> np.ndarray:
        return np.abs(matrix(first, "dice") - matrix(second, "dice")).max(axis=1) < 0.01

    def describe(self) -> dict[str, Any]:
        threshold = self._options.threshold if len(self._names) == 2 else None
        return {"metric": self.metric, "outputs": self._network.outputs or "logits", "threshold": threshold}

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        dice = np.mean(records["dice"][row].as_py())
        return "non-finite output" if records["failed"][row].as_py() else f"Dice {dice:.2f}", bool(dice >= 0.5)

    def marks(self, records: pa.Table, row: int) -> Outlines | None:
        return decode_preview(records["_preview"][row].values.flatten().to_numpy().reshape(-1, 3))
