"""Segmentation of images and volumes: a class for each pixel, or a yes or no for each structure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.attacks.objective import Objective
from assay.core import rng
from assay.core.calibration import Scan
from assay.core.errors import InputError
from assay.core.overlay import Outlines
from assay.core.pixels import send
from assay.core.warping import warp
from assay.data.batch import Batch
from assay.data.decode.masks import is_mask
from assay.data.headers import Unreadable
from assay.data.sources.base import Source
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.metrics.names import CASE_FIGURES, SURFACES
from assay.metrics.segmentation import Cases
from assay.models.network import Network
from assay.models.options import Model
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task, TaskOptions
from assay.tasks.labels import Labels
from assay.tasks.outputs import as_logits, check_kind
from assay.tasks.records import Pending, Record, matrix
from assay.tasks.segmentation import setup
from assay.tasks.segmentation.coding import WHITE, MaskCoding, are_black_and_white, as_layers
from assay.tasks.segmentation.objective import MaskObjective
from assay.tasks.segmentation.previews import decode_preview, preview_place
from assay.tasks.segmentation.recording import Recorder, Targets, predicted_masks
from assay.tasks.segmentation.scorecard import Masks, about_masks
from assay.tasks.segmentation.scoring import MaskScoring, case_scores, check_shift, headline_of


class Segmentation(Task):
    """Records hold each foreground class's figures, ``failed``, the ``_counts`` of overlaps, and a ``_preview``.

    Without labels, the clean prediction is the truth.
    """

    pictured = 4
    rival_samples = 4

    @classmethod
    def adapt(cls, network: Network, options: Model) -> tuple[Network, Model]:
        return setup.with_segmenter(network, options), options

    @classmethod
    def fit(cls, network: Network, options: Model, source: Source) -> Network:
        return setup.over_slices(network, options, source)

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse("a segmenter", "positive", "keep_scores", "targets", "rules", "ap_intervals", "perturb_at")
        if source.attack_targets is not None:
            raise InputError("A targeted attack on a segmenter aims at the background; it takes no target classes.")
        if source.numbering == "text":
            raise InputError("A mask's classes count from 0 or from 1, not in text order.")
        assert network.segmenter is not None
        self._segmenter = segmenter = network.segmenter
        self._from_one = source.numbering == "1" or (
            source.numbering is None and segmenter.from_one and source.has_background
        )
        self._first = int(
            segmenter.sigmoid is not None or (source.has_background and segmenter.has_background and not self._from_one)
        )
        self.metric, self._chosen = headline_of(options.metric, options.metrics, bool(self._first))
        self._recorder = Recorder(self._chosen, self._first, options.surface_tolerance)
        is_white, _ = rng.watched(lambda: are_black_and_white(source.some_masks()), torch.device("cpu"))
        self._is_white = is_white and WHITE not in source.ignore
        self._coding: MaskCoding | None = None
        self._pictured = np.argsort(source.keys, kind="stable")[: self.pictured]

    def _logits(self, scores: torch.Tensor) -> torch.Tensor:
        """(n, layers, classes, ...), of which the largest is the prediction."""
        layers, probabilities = (
            scores.shape[1] if self._segmenter.sigmoid is not None else 1,
            self._network.outputs == "probabilities",
        )
        scores = scores.flatten(0, 1)[:, None] if layers > 1 else scores
        scores = as_logits(scores, probabilities) if probabilities or scores.shape[1] == 1 else scores
        return self._past_threshold(scores, 1).unflatten(0, (-1, layers))

    def _class_names(self, count: int) -> list[str]:
        names, own = self._network.classes, self._source.class_names or {}
        if self._segmenter.sigmoid is not None:
            return ["(none)", *(Labels(count - 1, names).names if names else map(str, range(1, count)))]
        return Labels(
            count, names or ([(own[at],) for at in range(count)] if sorted(own) == list(range(count)) else None)
        ).names

    def _bind(self, scores: torch.Tensor) -> MaskCoding:
        if self._coding is None:
            width, regions = scores.shape[1], self._segmenter.sigmoid
            pixels = scores[0].flatten(1)[:, :: max(1, scores[0].numel() // 400_000)].T.cpu().numpy()
            if np.isfinite(pixels).all():
                check_kind(pixels if regions is None else pixels.reshape(-1, 1), self._network.outputs, complete=True)
            self._names = self._class_names(max(2, width) if regions is None else width + 1)
            if regions and len(regions) != width:
                raise InputError(f"sigmoid gives {len(regions)} regions, but the model has {width} outputs.")
            if regions is None and width > 2 and self._options.threshold != 0.5:
                raise InputError(f"threshold applies to two classes or a sigmoid head, but the model has {width}.")
            classes = 1 + max(map(max, regions)) if regions else len(self._names)
            self._regions = regions or [(label,) for label in range(1, classes)]
            self._coding = MaskCoding(
                classes=classes,
                ignore=self._source.ignore,
                from_one=self._from_one,
                is_white=self._is_white and classes == 2,
            )
        return self._coding

    def _layers(self, mask: np.ndarray, scan: Scan, coding: MaskCoding, index: int) -> np.ndarray:
        is_sigmoid = self._segmenter.sigmoid is not None
        try:
            if mask.ndim == len(scan.shape):
                return as_layers(coding(mask), self._regions, coding.classes) if is_sigmoid else coding(mask)[None]
            if not is_sigmoid or len(mask) != len(self._names) - 1:
                raise Unreadable(
                    f"has {len(mask)} channels. For one-hot masks, pass their argmax; for a sigmoid head with an "
                    "output for each channel, use --sigmoid (assay.Model(sigmoid=True))"
                )
            return replace(coding, classes=2, is_white=self._is_white)(mask)
        except Unreadable as error:
            raise InputError(f"The mask of {self._source.shown_ids[index]} {error}.") from error

    def targets(self, batch: Batch, outputs: torch.Tensor) -> Targets:
        coding, scans = self._bind(outputs), batch.scans or [Scan(shape=tuple(batch.pixels.shape[2:]))] * len(batch)
        setup.check_slicing(self._segmenter, scans, self._source)
        self._labelled, grids = batch.labels is not None, [scan.shape for scan in scans]
        if batch.labels is None:
            stacks = predicted_masks(self._logits(outputs), grids)[0]
            places = [preview_place(scan.shape, scan.through, None) for scan in scans]
        elif is_mask(batch.labels[0]):
            masks = [
                self._layers(mask.numpy(), scan, coding, at)
                for mask, scan, at in zip(batch.labels, scans, batch.indices, strict=True)
            ]
            joined = [np.stack(masks)] if len(set(grids)) == 1 < len(masks) else [mask[None] for mask in masks]
            stacks = [send(torch.from_numpy(stack), outputs.device) for stack in joined]
            places = [preview_place(scan.shape, scan.through, mask[0]) for mask, scan in zip(masks, scans, strict=True)]
        else:
            raise InputError("A segmenter needs a mask for each sample: in a folder, or in a table's column mask.")
        return Targets(stacks, scans, places, np.isin(batch.indices, self._pictured))

    def moved(self, targets: Targets, maps: torch.Tensor, through: int) -> Targets:
        """What comes into view from outside the image is void."""
        stacks = []
        for stack, own in zip(targets.stacks, maps.split([len(stack) for stack in targets.stacks]), strict=True):
            axis = 2 + through * (stack.ndim == 5)
            slices = stack.movedim(axis, 2)
            planes = warp(slices.flatten(1, -3) + 1.0, own, "nearest").view(slices.shape).movedim(2, axis)
            stacks.append(
                torch.where(planes > 0, planes - 1, torch.iinfo(stack.dtype).max).to(stack.dtype).contiguous()
            )
        return replace(targets, stacks=stacks)

    def record(self, outputs: torch.Tensor, targets: Targets, *, clean: bool) -> Pending:
        flags = {"in_mm": [bool(scan.spacing) for scan in targets.scans], "labelled": [self._labelled] * len(outputs)}
        more = {name: torch.tensor(values, device="cpu") for name, values in flags.items() if clean}
        return self._recorder.record(self._logits(outputs), targets, clean, more)

    def objective(self, batch: Batch, outputs: torch.Tensor, targets: Targets, aim: Draws | None) -> Objective:
        classes = len(self._names) if self._segmenter.sigmoid is None else 2
        return MaskObjective.of(
            self._logits, targets.stacks, tuple(batch.pixels.shape[2:]), classes, erase=aim is not None
        )

    def settle(self, kept: Record, outputs: torch.Tensor, targets: Targets) -> Pending:
        others = {name: column for name, column in kept.items() if name != "scores"}
        return self._recorder.record(self._logits(kept["scores"].view(outputs.shape)), targets, False, others)

    def _cases(self, records: pa.Table) -> Cases:
        return Cases(
            counts=matrix(records, "_counts").reshape(len(records), -1, 4),
            surfaces={name: matrix(records, name) for name in SURFACES if name in records.column_names},
            failed=records["failed"].to_numpy(),
            first=self._first,
            in_miou=int(self._segmenter.sigmoid is not None),
            units=self._units(records),
        )

    def check(self, clean: pa.Table) -> None:
        self._refuse_failures(clean, clean["failed"].to_numpy())

    @property
    def has_rival_readings(self) -> bool:
        return self._source.numbering is None and not self._from_one and self._segmenter.sigmoid is None

    def check_readings(self, clean: pa.Table) -> None:
        if self.has_rival_readings:
            check_shift(self._cases(clean))

    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        """The mean Dice of the classes in the mask or the prediction; 0 if there are none."""
        return case_scores(cases := self._cases(clean)) * cases.present.any(axis=1)

    def _outcomes(self, records: pa.Table) -> np.ndarray:
        return case_scores(self._cases(records))

    def begin_scoring(self, clean: pa.Table) -> None:
        self._clean, self._labelled, cases = clean, clean["labelled"][0].as_py(), self._cases(clean)
        names, in_mm = self._class_names(cases.counts.shape[1]), clean["in_mm"].to_numpy()
        self._scoring = MaskScoring(clean=cases, names=names, metric=self.metric, chosen=self._chosen, in_mm=in_mm)

    def measure(self, records: pa.Table) -> Measures:
        measures = self._scoring.measure(self._cases(records))
        for name in [*self._chosen, self.metric] if self._options.all_metrics and not self._labelled else ():
            measures.add(name, np.nan, "the data has no masks")
        self._tally(measures, records, records["failed"].to_numpy())
        return measures

    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        return self._cases(records).statistic(*self._scoring.about(metric))

    def exact_interval(self, records: pa.Table) -> tuple[np.ndarray, str] | None:
        return self._scoring.exact_interval(self._cases(records))

    def is_no_better_than_constant(self) -> bool:
        return self._scoring.is_no_better_than_constant()

    def is_constant(self) -> bool:
        """It gives one class everywhere, or the very same mask, though the masks differ."""
        members, calls = self._scoring.clean.counts[..., 1], self._scoring.clean.counts[..., 2]
        is_blank = np.count_nonzero(calls.sum(axis=0)) == 1 and (
            np.count_nonzero(members.sum(axis=0)) > 1 or not self._labelled
        )
        if (
            is_blank
            or len(calls) == 1
            or (calls != calls[0]).any()
            or (self._labelled and (members == members[0]).all())
        ):
            return bool(is_blank)
        first, *others = (self.marks(self._clean, row) for row in range(min(len(calls), 16)))
        return all(own and first and np.array_equal(own.predicted, first.predicted) for own in others)

    def class_values(self, records: pa.Table) -> pd.Series | None:
        return self._scoring.class_dice(self._cases(records)) if self._labelled else None

    def metric_names(self) -> list[str]:
        by_class = (
            f"{name}/{own}" for name in CASE_FIGURES if name in self._chosen for own in self._names[self._first :]
        )
        return [self.metric, *self._chosen, "one_empty", *by_class]

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        keys = self._source.keys[self._clean["sample"].to_numpy()]
        analysis = self._scoring.analysis(list(map(self._cases, perturbed)), keys)
        if self._labelled:
            return analysis
        classes = analysis.tables["classes"].filter(["class", "name", "samples", "clean", "perturbed", "change"])
        note = "The data has no masks, so the model's own clean predictions stand in for the truth."
        return Analysis(tables={"classes": classes}, notes=[note, *analysis.notes])

    def agreement(self, first: pa.Table, second: pa.Table) -> np.ndarray:
        own, other = (np.nan_to_num(self._cases(records).by_case("dice"), nan=1) for records in (first, second))
        return np.abs(own - other).max(axis=1) < 0.01

    def describe(self) -> dict[str, Any]:
        has_threshold = len(self._scoring.names) == 2 or self._segmenter.sigmoid is not None
        return {
            "metric": self.metric,
            "outputs": self._network.outputs or "logits",
            "threshold": self._options.threshold if has_threshold else None,
            "surface_tolerance": self._options.surface_tolerance if "surface_dice" in self._chosen else None,
            "ignore": list(self._source.ignore) or None,
            "mask_classes": "counted from 1" if self._from_one else None,
        }

    def kept_for_pairing(self, conditions: Sequence[pa.Table]) -> tuple[Sequence[str], dict[str, Any]]:
        return Masks.COLUMNS, about_masks(self._scoring)

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        dice = case_scores(self._cases(records.slice(row, 1)))[0]
        return "non-finite output" if records["failed"][row].as_py() else f"Dice {dice:.2f}", bool(dice >= 0.5)

    def marks(self, records: pa.Table, row: int) -> Outlines | None:
        return decode_preview(records["_preview"][row].values.flatten().to_numpy().reshape(-1, 3))
