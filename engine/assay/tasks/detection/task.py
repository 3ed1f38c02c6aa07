"""Object detection."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.nn import functional

from assay.attacks.objective import Objective
from assay.core.boxes import Boxes
from assay.core.errors import InputError, check_choice, listing
from assay.core.names import plain_name, respelt
from assay.core.overlay import Mark
from assay.core.pixels import send
from assay.core.preprocessing import as_size
from assay.core.warping import moved_boxes
from assay.data.annotations.arrays import gather
from assay.data.annotations.base import SHARES, Hints
from assay.data.annotations.classes import Classes, ClassSide, unite
from assay.data.annotations.rivals import BoxSide, check_layouts
from assay.data.batch import Batch
from assay.data.sources.base import Source
from assay.metrics.detection import GROUPS, RANKED, Comparison, PairedMasks, chosen_metrics, iou_in
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.models.detectors import Detections, Detector
from assay.models.network import Network
from assay.models.options import Model
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task, TaskOptions
from assay.tasks.detection import masks
from assay.tasks.detection.analysis import Breakdown
from assay.tasks.detection.objective import BoxObjective, ious
from assay.tasks.detection.scorecard import DetectedBoxes, about_boxes
from assay.tasks.records import Record

HEADLINES = (
    *RANKED,
    *GROUPS["voc"],
    "best_f1",
    "froc",
    "detection_precision",
    "detection_recall",
    "detection_f1",
    *(f"pair_{name}" for name in ("accuracy", "precision", "recall", "f1", "jaccard")),
    "auc",
    "iou",
)
"""The metrics that lie in [0, 1] and for which higher is better."""


@dataclass(frozen=True)
class Targets:
    """(n, t, 7) `truth` as x1, y1, x2, y2, label, crowd and area, padded with NaN; and (n, 2) widths and heights.

    `maps` say how the images have been warped, if they have. The truth has `masks` only if those are to be scored.
    """

    truth: torch.Tensor
    sizes: torch.Tensor
    maps: torch.Tensor | None = None
    masks: list[list[str]] | None = None


def _rows(records: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A ragged column's offsets, and its rows of values."""
    column = records[name].combine_chunks()
    return column.offsets.to_numpy(), column.flatten().flatten().to_numpy().reshape(
        -1, column.type.value_type.list_size
    )


def _truth_of(records: pa.Table) -> Boxes:
    offsets, rows = _rows(records, "truth")
    return Boxes(
        offsets=offsets.copy(),
        xyxy=rows[:, :4].copy(),
        labels=rows[:, 4].astype(np.int64),
        crowd=rows[:, 5] != 0,
        areas=rows[:, 6].copy(),
    )


class Detection(Task):
    """Records hold ``detections`` (x1, y1, x2, y2, label, confidence) in pixels, ``failed`` and any ``masks``.

    Clean ones add the ``truth`` and the image's ``size``, and warped ones their own ``truth``. Without labels, the
    confident clean boxes are the truth.
    """

    rival_samples = 8

    @classmethod
    def adapt(cls, network: Network, options: Model) -> tuple[Network, Model]:
        """A detector's size is for after the perturbation, so it is taken from the options here."""
        network, options = super().adapt(network, options)
        detector = network.detector or Detector()
        if idle := [name for name in ("resize", "interpolation", "outputs") if getattr(options, name) is not None]:
            raise InputError(f"The option {listing(idle)} does not apply to a detector.")
        if options.size is not None and detector.fit != "letterbox":
            if detector.by_itself:
                raise InputError(f"{network.name} resizes its input itself; set min_size and max_size as you build it.")
            detector = replace(detector, size=as_size(options.size, "size"), fit="stretch")
        return replace(network, detector=detector), replace(options, size=None)

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse("a detector", "positive", "threshold", "keep_scores", "targets", "surface_tolerance")
        if source.attack_targets is not None:
            raise InputError("A targeted attack on a detector makes objects vanish; it takes no target classes.")
        self.metric = options.metric or "ap"
        if not iou_in(self.metric):
            check_choice("headline metric", self.metric, HEADLINES)
        self._selection = [
            *(options.metrics or ["all"]),
            self.metric,
            *("matched", "miss_rate") * (not options.all_metrics),
        ]
        self._chosen = chosen_metrics(self._selection)
        self._wants_masks = not set(GROUPS["masks"]).isdisjoint(self._chosen)
        self._names = dict(enumerate(names[0] for names in network.classes)) if network.classes else None
        if source.annotations:  # Fail now if the two class lists cannot be matched.
            self._classes(
                source.annotations.boxes.labels, np.array(list(self._names or [max(source.annotations.classes or [0])]))
            )

    def _classes(self, truth: np.ndarray, predicted: np.ndarray, clean: bool = True) -> Classes:
        read, name = self._source.annotations, self._network.name
        return unite(
            ClassSide(
                name=self._source.shown_name,
                labels=truth,
                classes=read.classes if read else None,
                numbered=not read or read.numbered,
                from_zero=read is not None and read.kind == "txt",
                option="a classes.txt beside the labels",
            ),
            ClassSide(
                name=name, labels=predicted, classes=self._names, option="--classes (assay.Model(classes=[...]))"
            ),
            wary=clean,
        )

    def targets(self, batch: Batch, outputs: Detections) -> Targets:
        device = batch.pixels.device
        sizes = send(torch.tensor([batch.pixels.shape[:1:-1]] * len(batch), dtype=torch.float64, device="cpu"), device)
        self._labelled, has_masks = batch.labels is not None, self._wants_masks and outputs.masks is not None
        if self.metric in GROUPS["masks"] and not has_masks:
            raise InputError(f"{self.metric} needs masks, and {self._network.name} gives only boxes.")
        if batch.labels is None:
            found = self._table(outputs, sizes)[0].double()
            area = (found[..., 2:4] - found[..., :2]).prod(dim=2, keepdim=True)
            truth = torch.cat([found[..., :5], 0 * area, area], dim=2)
            is_confident = found[..., 5] >= self._options.rules.min_confidence
            codes = masks.predicted_codes(outputs.masks, is_confident, sizes) if has_masks and outputs.masks else None
            return Targets(torch.where(is_confident[..., None], truth, torch.nan), sizes, masks=codes)
        hints = Hints(role="truth", format=self._source.label_layout, wants_masks=has_masks)
        ids = self._source.shown_ids[batch.indices]
        boxes, names = gather(batch.labels, hints, f"The batch from sample {ids[0]}")
        if hints.format in SHARES:
            boxes = boxes.scaled(np.array([batch.pixels.shape[:1:-1]] * len(batch)))
        if names:
            raise InputError("A Dataset's box labels must be the model's own class numbers, not names.")
        table = np.full((len(batch), boxes.counts.max(), 7), np.nan)
        table[np.arange(table.shape[1]) < boxes.counts[:, None]] = np.column_stack(
            [boxes.xyxy, boxes.labels, boxes.is_crowd, boxes.stated_sizes()]
        )
        codes = masks.true_codes(boxes, batch.pixels.shape[:1:-1], ids) if has_masks else None
        return Targets(send(torch.from_numpy(table), device), sizes, masks=codes)

    def _table(self, outputs: Detections, sizes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The detections, padded with NaN; and which images have one that is not finite."""
        boxes = outputs.boxes * sizes.repeat(1, 2).unsqueeze(1)
        table = torch.cat([boxes, outputs.labels.unsqueeze(2), outputs.scores.unsqueeze(2)], dim=2).detach().float()
        failed = (outputs.real & ~table.isfinite().all(dim=2)).any(dim=1)
        return torch.where((outputs.real & ~failed[:, None]).unsqueeze(2), table, torch.nan), failed

    def _detections(self, outputs: Detections, sizes: torch.Tensor) -> Record:
        table, failed = self._table(outputs, sizes)
        if not (self._wants_masks and outputs.masks):
            return {"detections": table, "failed": failed}
        codes = masks.predicted_codes(outputs.masks, ~table[..., 0].isnan(), sizes)
        return {"detections": table, "failed": failed, "masks": masks.as_column(codes, table.device)}

    def moved(self, targets: Targets, maps: torch.Tensor, through: int) -> Targets:
        return replace(targets, maps=maps)

    def _moved_truth(self, outputs: Detections, targets: Targets, maps: torch.Tensor) -> torch.Tensor:
        """Of the boxes that each object may have now, the one that fits a confident prediction best."""
        truth, sides = targets.truth, targets.sizes.repeat(1, 2).unsqueeze(1)
        options, is_hidden = moved_boxes(truth[..., :4] / sides, maps)
        is_confident = outputs.real & (outputs.scores >= self._options.rules.min_confidence)
        fits = ious(options.flatten(1, 2), outputs.boxes).nan_to_num(0) * is_confident[:, None]
        best = functional.pad(fits, (0, 1)).amax(dim=2).view(options.shape[:3]).argmax(dim=2)
        boxes = options.take_along_dim(best[..., None, None], dim=2)[:, :, 0] * sides
        growth = (maps[:, 0, 0] * maps[:, 1, 1] - maps[:, 0, 1] * maps[:, 1, 0])[:, None]
        others = [truth[..., 4], truth[..., 5].maximum(is_hidden), truth[..., 6] * growth]
        is_in_view = (boxes[..., 2:] > boxes[..., :2]).all(dim=2, keepdim=True)
        return torch.where(is_in_view, torch.cat([boxes, torch.stack(others, dim=2)], dim=2), torch.nan)

    def record(self, outputs: Detections, targets: Targets, *, clean: bool) -> Record:
        record = self._detections(outputs, targets.sizes)
        if targets.maps is not None:
            record["truth"] = truth = self._moved_truth(outputs, targets, targets.maps)
            if targets.masks is not None:
                in_view = [own[~was[:, 0].isnan(), 0].isfinite() for own, was in zip(truth, targets.truth, strict=True)]
                codes = masks.moved_codes(masks.chosen_codes(targets.masks, in_view), targets.maps, targets.sizes)
                record["_true_masks"] = masks.as_column(codes, truth.device)
        elif clean and targets.masks is not None:
            record["_true_masks"] = masks.as_column(targets.masks, targets.truth.device)
        labelled = torch.full_like(record["failed"], self._labelled)
        return record | {"truth": targets.truth, "size": targets.sizes.int(), "labelled": labelled} if clean else record

    def objective(self, batch: Batch, outputs: Detections, targets: Targets, aim: Draws | None) -> Objective:
        def record(found: Detections, rows: torch.Tensor) -> Record:
            return self._detections(found, targets.sizes[rows])

        if aim:
            return BoxObjective(record)
        truth, read = targets.truth.nan_to_num(), self._source.annotations
        labels = truth[..., 4].long()
        if read and read.classes and self._names:
            own = {plain_name(name): label for label, name in self._names.items()}
            own |= {theirs: own[name] for name, theirs in respelt(own, read.classes.values()).items()}
            renamed = [[own.get(plain_name(read.classes.get(label)), -1) for label in row] for row in labels.tolist()]
            labels = torch.tensor(renamed, dtype=torch.int64, device=labels.device)
        return BoxObjective(record, truth[..., :4] / targets.sizes.repeat(1, 2).unsqueeze(1), labels)

    def check(self, clean: pa.Table) -> None:
        ids = self._source.shown_ids[clean["sample"].to_numpy()]
        self._refuse_failures(clean, clean["failed"].to_numpy())
        found = self._boxes(clean)
        if invalid := found.first_invalid():
            raise InputError(
                f"The model's boxes must be pixel xyxy, but on {ids[found.images[invalid[0]]]} {invalid[1]}."
            )
        self._options.rules.check_scale(found.scores)
        if (
            len(found.labels)
            and found.xyxy.max() <= 1.5 < 8 <= clean["size"].combine_chunks().flatten().to_numpy().min()
        ):
            raise InputError(
                "The model's boxes all lie within one pixel of the corner. They must be in pixels, not shares."
            )
        self._classes(_rows(clean, "truth")[1][:, 4].astype(np.int64), found.labels)

    @property
    def has_rival_readings(self) -> bool:
        source = self._source
        return not source.box_format and (source.labels is not None or not source.is_stored)

    def check_readings(self, clean: pa.Table) -> None:
        if not (self.has_rival_readings and clean["labelled"][0].as_py()):
            return
        source, scorer = self._source, copy.copy(self)
        scorer.begin_scoring(clean)
        layout = source.annotations.assumed_layout if source.annotations else "xyxy"
        check_layouts(
            BoxSide(source.shown_name, scorer._truth, layout, "--truth-format {} (assay.Data(format=...))"),
            BoxSide(self._network.name, self._boxes(clean), "xyxy", None),
            scorer._sizes,
        )

    def _boxes(self, records: pa.Table) -> Boxes:
        offsets, rows = _rows(records, "detections")
        return Boxes(
            offsets=offsets.copy(),
            xyxy=rows[:, :4].astype(np.float64, order="C"),
            labels=rows[:, 4].astype(np.int64),
            scores=rows[:, 5].astype(np.float64),
        )

    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        """Each image's F1, with a box counting only if it is matched and of the right class."""
        self.begin_scoring(clean)
        return self._outcomes(clean)

    def _outcomes(self, records: pa.Table) -> np.ndarray:
        counts = self._breakdown(records).per_image
        boxes = counts["truths"] + counts["matched"] + counts["false_alarms"]
        return 2 * (counts["matched"] - counts["confused"]) / np.maximum(boxes, 1)

    def begin_scoring(self, clean: pa.Table) -> None:
        self._truth, self._chosen = _truth_of(clean), chosen_metrics(self._selection, "masks" in clean.column_names)
        self._clean, self._labelled = clean, clean["labelled"][0].as_py()
        self._sizes = clean["size"].combine_chunks().flatten().to_numpy().reshape(-1, 2)
        self._latest: tuple[pa.Table, Breakdown] | None = None

    def _masks(self, records: pa.Table) -> PairedMasks:
        if "masks" not in records.column_names:
            return "the model gives no masks"
        if not masks.has_all(true := (records if "truth" in records.column_names else self._clean)["_true_masks"]):
            return "the data lacks masks for some or all of its objects"
        return cache(lambda: (masks.from_column(true, self._sizes), masks.from_column(records["masks"], self._sizes)))

    def _breakdown(self, records: pa.Table) -> Breakdown:
        """Only the latest is kept: each holds a float64 copy of its condition's boxes."""
        if self._latest is None or self._latest[0] is not records:
            found = self._boxes(records)
            truth = _truth_of(records) if "truth" in records.column_names else self._truth
            classes = self._classes(truth.labels, found.labels, records is self._clean)
            truth, found = replace(truth, labels=classes.truth), replace(found, labels=classes.predictions)
            comparison = Comparison(truth, found, len(classes.names), self._options.rules, masks=self._masks(records))
            ids = self._source.shown_ids[records["sample"].to_numpy()].tolist()
            self._latest = records, Breakdown(comparison, classes.names, ids, self._chosen + GROUPS["matching"])
            if records is self._clean:
                self._class_notes = classes.notes
        return self._latest[1]

    def measure(self, records: pa.Table) -> Measures:
        measures = self._breakdown(records).comparison.measure(self._chosen)
        if self._options.all_metrics and not self._labelled:
            measures = Measures()
            for name in self._chosen:
                measures.add(name, np.nan, "the data has no labels")
        self._tally(measures, records, records["failed"].to_numpy())
        return measures

    def is_no_better_than_constant(self) -> bool:
        return not self._breakdown(self._clean).comparison.measure(["ap"]).values["ap"] >= 0.01

    def is_constant(self) -> bool:
        def are_alike(boxes: Boxes) -> bool:
            if np.ptp(boxes.counts):
                return False
            shares = boxes.xyxy.reshape(len(self._sizes), boxes.counts[0], 4) / np.tile(self._sizes, 2)[:, None]
            return bool(np.allclose(shares, shares[0], rtol=0, atol=1e-5))

        return (
            len(self._sizes) > 1
            and are_alike(self._boxes(self._clean))
            and not (self._labelled and are_alike(self._truth))
        )

    def metric_names(self) -> list[str]:
        return list(self._chosen)

    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        return self._breakdown(records).comparison.statistic(metric, self._units(records))

    @property
    def no_intervals(self) -> str | None:
        is_unwanted = self.metric in RANKED and not self._options.ap_intervals
        return "none for AP, as --no-ap-intervals asks" if is_unwanted else None

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        def summary(records: pa.Table) -> tuple[pd.Series, pd.DataFrame | None]:
            own = self._breakdown(records)
            return pd.Series(own.comparison.class_twelve["ap"]), own.errors()

        class_aps, errors = zip(*map(summary, [*perturbed, self._clean]), strict=True)
        analysis = self._breakdown(self._clean).analysis()
        tables, notes = analysis.tables, [*analysis.notes, *self._class_notes]
        if perturbed:
            classes, under_perturbation = tables["classes"], pd.concat(class_aps[:-1], axis=1).mean(axis=1)
            clean, after = classes["class"].map(class_aps[-1]), classes["class"].map(under_perturbation)
            tables = tables | {
                "classes": classes.assign(samples=classes["truths"], clean=clean, perturbed=after, change=after - clean)
            }
            analysis = replace(
                analysis, by_condition={"errors": [errors[-1], *errors[:-1]]} if "errors" in tables else {}
            )
        if not self._labelled:
            notes.append(
                "The data has no labels, so the model's own confident clean detections stand in for the truth."
            )
        return replace(analysis, tables=tables, notes=notes)

    def describe(self) -> dict[str, Any]:
        detector = self._network.detector
        assert detector is not None
        scales = [detector.resized_size(height, width)[1] / width for width, height in self._sizes.tolist()]
        scale = f"{np.median(scales):.3g} (from {min(scales):.3g} to {max(scales):.3g})"
        return {
            "metric": self.metric,
            **asdict(self._options.rules),
            "scale_factor": scale,
            "confidence_cut": detector.confidence_cut,
        }

    def kept_for_pairing(self, conditions: Sequence[pa.Table]) -> tuple[Sequence[str], dict[str, Any]]:
        true = np.unique(self._truth.labels)
        predicted = np.unique(np.concatenate([pd.unique(_rows(own, "detections")[1][:, 4]) for own in conditions]))
        classes = self._classes(true, predicted := predicted.astype(np.int64), clean=False)
        places = np.column_stack([true, classes.truth]), np.column_stack([predicted, classes.predictions])
        masked = masks.has_all(conditions[0]["_true_masks"]) if "_true_masks" in conditions[0].column_names else False
        columns = DetectedBoxes.COLUMNS if masked else DetectedBoxes.BOX_COLUMNS
        return columns, about_boxes(classes.names, *places, self._options.rules)

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        return self._breakdown(records).summary(row)

    def marks(self, records: pa.Table, row: int) -> list[Mark]:
        return self._breakdown(records).marks(row, self._sizes[row])
