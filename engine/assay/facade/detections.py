"""The job that scores saved boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    from assay.results.result import Result


class BoxJobs(Jobs):
    def detections(
        self,
        truth: Any,
        predictions: Any,
        *,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        images: str | Path | None = None,
        image_size: int | Sequence[int] | None = None,
        truth_format: str | None = None,
        prediction_format: str | None = None,
        confidence: str | None = None,
        truth_classes: Sequence[str] | str | Path | None = None,
        prediction_classes: Sequence[str] | str | Path | None = None,
        keep_difficult: bool = False,
        export: str | Path | None = None,
        pictures: bool = True,
        out: str | Path | None = None,
    ) -> "Result":
        """Score saved boxes against the truth, with a row per class. No model is run, and torch is not loaded.

        Args:
            truth: A folder of txt or Pascal VOC XML files, COCO JSON, or a dict for each image with ``boxes``
                (pixel xyxy), ``labels`` and optionally ``iscrowd`` and ``area``: in a list, or keyed by image.
            predictions: Any of the same forms, with confidences (``scores``).
            metrics: Names or groups: ``matching``, ``classes``, ``roc``, ``overlap``, ``errors``, ``coco``,
                ``miss_curve``. By default all.
            low: The least IoU at which boxes that are left over are matched, by IoS.
            high: The IoU above which boxes are matched first.
            min_confidence: The matcher passes over predictions below it; AP uses all.
            max_detections: The most that AP keeps for each image and class.
            images: The images' folder, for their sizes and for the report.
            image_size: The side, or (height, width), of every image.
            truth_format: ``yolo``, ``xyxyn``, ``xyxy``, ``xywh`` or ``cxcywh``, where the values leave it open.
            prediction_format: Likewise.
            confidence: Its place in a line of text: ``"last"`` or ``"second"``.
            truth_classes: The names of numbered classes: a list, a file with one on each line, or a ``data.yaml``.
            prediction_classes: Likewise.
            keep_difficult: Count truths that are marked difficult, instead of treating them as crowds.
            export: A new folder for the matched pairs, as two txt files per image whose lines correspond.

        Example:
            >>> truth = [{"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": [0, 0]}]
            >>> found = [{"boxes": [[0, 0, 10, 9]], "labels": [0], "scores": [0.9]}]
            >>> Engine().detections(truth, found, metrics=["miss_rate", "iou"]).metrics
            {'miss_rate': 0.5, 'iou': 0.9}
        """
        from assay.data.annotations.base import Hints
        from assay.jobs.detections import Scoring, detections
        from assay.metrics.detection import Rules

        hints = (
            Hints(role="truth", format=truth_format, classes=truth_classes, keep_difficult=keep_difficult),
            Hints(role="prediction", format=prediction_format, classes=prediction_classes, confidence=confidence),
        )
        rules = Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections)
        return detections(
            Scoring(
                truth=truth,
                predictions=predictions,
                hints=hints,
                metrics=metrics,
                rules=rules,
                images=images,
                image_size=image_size,
                export=export,
                pictures=pictures,
                out=out,
            )
        )
