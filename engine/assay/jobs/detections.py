"""A detector's saved boxes against the truth. No model, and no torch."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from assay.core.errors import InputError
from assay.core.frames import checked_basis
from assay.core.hashing import digest
from assay.core.overlay import Mark
from assay.core.preprocessing import as_size
from assay.data.annotations.base import Hints
from assay.data.annotations.formats import open_annotations
from assay.data.annotations.pairing import Paired, pair
from assay.data.annotations.placing import frames_of, sizes_of
from assay.data.pseudonyms import pseudonymised_strata
from assay.data.sources.metadata import per_image
from assay.metrics.detection import GROUPS, Comparison, PairedMasks, Rules, chosen_metrics
from assay.results.boxes import draw_boxes, export_pairs
from assay.results.environment import environment
from assay.results.result import Result
from assay.store.lock import check_usable
from assay.store.samples import RecordedSamples
from assay.tasks.detection.analysis import Breakdown
from assay.tasks.detection.saved import by_stratum, headline_of, images_beside, measured, paired_masks, pseudonymised
from assay.tasks.detection.scorecard import saved_box_outcomes

METHOD = 2
"""Goes up whenever the same boxes would give other numbers or names."""


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What the user asked for; see `Engine.detections`."""

    truth: Any
    predictions: Any
    hints: tuple[Hints, Hints]
    metrics: str | Sequence[str] | None
    rules: Rules
    images: str | Path | None
    image_size: int | Sequence[int] | None
    annotated_on: str | None
    by: Any
    metadata: Any
    seed: int
    export: str | Path | None
    pictures: bool
    out: str | Path | None
    pseudonymise: bool | None = None


def _boxes_device(predictions: Any) -> Any:
    """The GPU that the first image's boxes are on, if they are."""
    items = list(predictions.values()) if isinstance(predictions, dict) else predictions
    boxes = items[0].get("boxes") if isinstance(items, list | tuple) and items and isinstance(items[0], dict) else None
    return boxes.device if boxes is not None and getattr(boxes, "is_cuda", False) else None


def _worst(
    paired: Paired, breakdown: Breakdown, title: str, row: int
) -> tuple[Path | None, np.ndarray, list[Mark], dict[str, object]]:
    size, file = paired.sizes[row], paired.files[row]
    if np.isnan(size).any():
        size = sizes_of(frames_of([file]))[0]
    if np.isnan(size).any():  # A canvas just large enough for the boxes.
        corners = [boxes.of_images(np.array([row])).xyxy[:, 2:] for boxes in (paired.truth, paired.predictions)]
        size = 1.05 * np.concatenate(corners).max(axis=0, initial=1)
    caption, right = breakdown.summary(row)
    columns = {
        "section": "worst",
        "heading": title,
        "strip": 0,
        "caption": caption,
        "right": right,
        "remark": paired.images[row],
    }
    return file, size, breakdown.marks(row, size), columns


def _identity(paired: Paired, masks: PairedMasks, method: dict[str, Any]) -> dict[str, Any]:
    sides = paired.truth, paired.predictions
    columns = (column for side in sides for name, column in vars(side).items() if name != "masks")
    contents = [column.ravel() for column in columns if column is not None]
    for own in masks() if callable(masks) else ():
        contents.append(" ".join(own.masks.codes()))
    return {
        "job": "detections",
        "method": METHOD,
        "data": digest([repr((paired.images, paired.names)), *contents]),
        **method,
    }


def detections(request: Scoring) -> Result:
    asked = [request.metrics] if isinstance(request.metrics, str) else list(request.metrics or ["all"])
    selection = ["ap" if name == "intervals" else name for name in asked]
    wants_masks = not set(GROUPS["masks"]).isdisjoint(chosen_metrics(selection))
    if request.out is not None:
        check_usable(Path(request.out).expanduser())
    hints = (replace(own, wants_masks=wants_masks) for own in request.hints)
    are_files = all(isinstance(own, str | os.PathLike) for own in (request.truth, request.predictions))
    with ThreadPoolExecutor(2) as pool:  # Files are read side by side. Tensors stay with their thread's GPU stream.
        truth, predictions = (pool.map if are_files else map)(
            open_annotations, (request.truth, request.predictions), hints
        )
    folder = images_beside(request.truth, truth) if request.images is None else Path(request.images).expanduser()
    size = None if request.image_size is None else as_size(request.image_size, "image_size")
    paired = pair(truth, predictions, folder, size, checked_basis(request.annotated_on))
    boxes = paired.predictions if len(paired.predictions.labels) else replace(paired.predictions, scores=np.empty(0))
    chosen = chosen_metrics(selection, boxes.masks is not None)
    masks = paired_masks(paired, (truth.name, predictions.name)) if wants_masks else ""
    comparison = Comparison(
        paired.truth,
        boxes,
        len(paired.names),
        request.rules,
        paired.in_pixels,
        _boxes_device(request.predictions),
        masks,
    )
    strata, groups = per_image(paired.images, request.by, request.metadata, request.truth)
    title = f"{predictions.name} against {truth.name}"
    if is_private := groups is not None if request.pseudonymise is None else request.pseudonymise:
        title = "Predicted boxes against pseudonymised data"
        paired, strata = pseudonymised(paired), pseudonymised_strata(strata, groups)
    units = (np.arange(len(paired.images)) if groups is None else groups) if {"all", "intervals"} & set(asked) else None
    breakdown = Breakdown(
        comparison, paired.names, paired.images, chosen + GROUPS["matching"] * (request.export is not None)
    )
    measures = measured(comparison, chosen, units, request.seed)
    if paired.order_assumed and request.hints[1].classes is None and breakdown.order_looks_wrong():
        raise InputError(
            f"The boxes in {predictions.name} fit the truth's, but their class numbers seem to be in another order. "
            f"Give the predictions' own class names with {request.hints[1].option('classes')}."
        )
    analysis = breakdown.analysis()
    shown = [
        _worst(paired, breakdown, case.title, row)
        for case in analysis.showcases
        if request.pictures
        for row in case.rows
    ]
    if strata:
        analysis.tables["strata"] = by_stratum(comparison, strata, groups, chosen, units, request.seed)
    breakdowns = digest(
        [repr({name: own.tolist() for name, own in strata.items()}), repr(units is None or units.tolist())]
    )
    method = {
        "metrics": chosen,
        "pictures": request.pictures,
        "pseudonymise": is_private,
        "by": breakdowns,
        "seed": request.seed,
        **asdict(request.rules),
    }
    scored = replace(paired, predictions=boxes)
    outcomes = partial(saved_box_outcomes, scored, masks, request.rules, groups, folder if request.pictures else None)
    result = Result(
        job="detections",
        metrics=measures.public(),
        undefined=measures.reasons,
        table=analysis.tables["classes"],
        tables=analysis.tables,
        notes=[*paired.notes, *analysis.notes],
        settings={
            "title": title,
            "truth": truth.read_as,
            "predictions": predictions.read_as,
            "samples": len(paired.images),
            "groups": None if groups is None else len(set(groups)),
            "intervals": None if units is None else f"bootstrap over {'images' if groups is None else 'groups'}",
            "task": "detection",
            "metric": headline_of(comparison, chosen),
            "units": "pixels" if paired.in_pixels else "shares of the image",
            **asdict(request.rules),
        },
        identify=partial(_identity, scored, masks, method),
        environment=environment(),
        sample_store=RecordedSamples(pa.table({"id": paired.images}), [{}], [pa.table(breakdown.per_image)], outcomes),
        draw_pictures=partial(draw_boxes, shown),
    )
    if request.out is not None:
        result.save(request.out)
    if request.export is not None:
        export_pairs(Path(request.export).expanduser(), analysis.tables["pairs"], paired.images)
    return result
