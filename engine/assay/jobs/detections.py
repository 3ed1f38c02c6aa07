"""A detector's saved boxes against the truth. No model, and no torch."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.boxes import Boxes
from assay.core.errors import InputError
from assay.core.frames import checked_basis
from assay.core.hashing import digest
from assay.core.instance_masks import Coded, are_polygons, coded, lacking
from assay.core.overlay import Mark
from assay.core.preprocessing import as_size
from assay.data.annotations.base import Annotations, Hints
from assay.data.annotations.formats import open_annotations
from assay.data.annotations.pairing import Paired, image_files, locate, pair
from assay.data.annotations.placing import frames_of, sizes_of
from assay.data.paths import stem, swap_folder
from assay.data.pseudonyms import pseudonymised_strata, sample_pseudonyms
from assay.data.sources.metadata import check_levels, per_image
from assay.metrics.detection import GROUPS, Comparison, PairedMasks, Rules, chosen_metrics
from assay.metrics.intervals import bounds, resample
from assay.metrics.measures import Measures
from assay.results.environment import environment
from assay.results.result import Result
from assay.store.lock import check_usable
from assay.store.new_folder import new_folder
from assay.store.samples import RecordedSamples
from assay.tasks.detection.analysis import Breakdown

METHOD = 2
"""Goes up whenever the same boxes would give other numbers or names."""
_WITH_INTERVALS = ("ap", "ap50", "mask_ap")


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


def _images_beside(given: Any, truth: Annotations) -> Path | None:
    """In YOLO's layout, the folder that has ``images`` where the labels' path has ``labels``, if it holds them all."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(given).expanduser().absolute()
    folder = path / "images" if (path / "labels").is_dir() else swap_folder(path, "labels", "images")
    with suppress(InputError):
        if (locate(truth.images or [], [list(map(stem, image_files(folder)))]) >= 0).all():
            return folder
    return None


def _boxes_device(predictions: Any) -> Any:
    """The GPU that the first image's boxes are on, if they are."""
    items = list(predictions.values()) if isinstance(predictions, dict) else predictions
    boxes = items[0].get("boxes") if isinstance(items, list | tuple) and items and isinstance(items[0], dict) else None
    return boxes.device if boxes is not None and getattr(boxes, "is_cuda", False) else None


def _export(folder: Path, pairs: pd.DataFrame, images: Sequence[str]) -> None:
    """Two files for each image, whose lines correspond: class, xyxy box, and for a prediction its confidence."""
    with new_folder(folder) as root:
        for side, subfolder in (("truth", "truth"), ("prediction", "predictions")):
            numbers = [
                name for name in pairs if name.startswith(f"{side}_") or (side, name) == ("prediction", "confidence")
            ]
            lines: dict[str, list[str]] = {image: [] for image in images}
            for image, name, values in zip(pairs["id"], pairs[side], pairs[numbers].to_numpy().tolist(), strict=True):
                lines[image].append(" ".join([*name.split(), *map(repr, values)]) + "\n")
            for image, own in lines.items():
                path = root / subfolder / (image.lstrip("/").replace("..", "__") + ".txt")
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8") as file:
                    file.writelines(own)


def _draw(shown: list[tuple[Path | None, np.ndarray, list[Mark], dict[str, object]]]) -> pd.DataFrame:
    from PIL import Image, ImageOps

    from assay.data.headers import Unreadable, opened
    from assay.results.report.drawing import picture

    rows = []
    for file, size, marks, columns in shown:
        image = Image.new("RGB", tuple(np.maximum(1, 520 * size / size.max()).astype(int).tolist()), "#2b3540")
        if file:
            with suppress(Unreadable), opened(file) as photograph:
                upright = ImageOps.exif_transpose(photograph)
                image = (upright.point(lambda level: level / 257) if upright.mode.startswith("I") else upright).convert(
                    "RGB"
                )
        rows.append(columns | {"jpeg": picture(image, marks)})
    return pd.DataFrame(rows)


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


def _masks(paired: Paired, names: Sequence[str]) -> PairedMasks:
    if paired.predictions.masks is None:
        return "the predictions have no masks"
    if paired.truth.masks is None or (absent := lacking(paired.truth.masks)):
        return "the truth has no masks" if paired.truth.masks is None else f"{absent:,} truths have no mask that fits"
    sizes = paired.sizes.copy() if paired.in_pixels else np.full_like(paired.sizes, np.nan)
    unknown = np.flatnonzero(np.isnan(sizes).any(axis=1))
    sizes[unknown] = sizes_of(frames_of([paired.files[at] for at in unknown.tolist()]))
    unsized = paired.truth.of_images(np.flatnonzero(np.isnan(sizes).any(axis=1)))
    if any(map(are_polygons, unsized.masks)):
        return "polygons need their images' sizes; give --images or --image-size"

    def of_side(boxes: Boxes, name: str, idle: Any = False) -> Coded:
        assert boxes.masks is not None
        own, images = sizes[boxes.images], boxes.images
        found = coded(boxes.masks, own, lambda row: f"image {paired.images[images[row]]}", name, idle)
        sizes[images] = own
        return found

    @cache
    def both() -> tuple[Coded, Coded]:
        """Most detections have no truth of their class, and then only their stated area matters."""
        true, found = (own.images * len(paired.names) + own.labels for own in (paired.truth, paired.predictions))
        idle = paired.predictions.areas is not None and ~np.isin(found, true)
        return of_side(paired.truth, names[0]), of_side(paired.predictions, names[1], idle)

    return both


def _measured(comparison: Comparison, chosen: Sequence[str], units: np.ndarray | None, seed: int) -> Measures:
    """With `units`, the main APs get intervals."""
    measures = comparison.measure(chosen)
    names = [name for name in chosen if name in _WITH_INTERVALS and name not in measures.reasons]
    if units is not None and names:
        units = np.unique(units, return_inverse=True)[1]
        draws = resample([comparison.statistic(name, units) for name in names], int(units.max() + 1), seed)
        for name, own in zip(names, draws, strict=True):
            measures.add_interval(name, bounds(own))
    return measures


def _strata(
    comparison: Comparison, strata: dict[str, np.ndarray], chosen: Sequence[str], units: np.ndarray | None, seed: int
) -> pd.DataFrame:
    """A row for each value of each column, in the form that a sweep's has."""
    rows, headline = [], _headline(comparison, chosen)
    for column, values in strata.items():
        check_levels(column, values)
        for level in np.unique(values):
            images = np.flatnonzero(values == level)
            own = _measured(comparison.of_images(images), chosen, None if units is None else units[images], seed).values
            shown = {"value": own[headline], **{end: own.get(f"{headline}_{end}", np.nan) for end in ("low", "high")}}
            rows.append(
                {"column": column, "level": str(level), "samples": len(images), "perturbation": "clean"} | shown | own
            )
    return pd.DataFrame(rows)


def _pseudonymised(paired: Paired) -> Paired:
    """The images are numbered in the order of their names. Their files go, since a name may be burnt into them."""
    numbers = dict(zip(sorted(paired.images), sample_pseudonyms(np.arange(len(paired.images))), strict=True))

    def redacted(note: str) -> str:
        for name in (name for name in numbers if name in note):
            note = re.sub(rf"(?<=[:,] ){re.escape(name)}(?=, |\.$| and )", numbers[name], note)
        return note

    images, notes = [numbers[name] for name in paired.images], list(map(redacted, paired.notes))
    return replace(paired, images=images, files=[None] * len(images), notes=notes)


def _headline(comparison: Comparison, chosen: Sequence[str]) -> str:
    return next((own for own in ("ap", "detection_f1") if own in chosen and not comparison.lacks(own)), chosen[0])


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
    folder = _images_beside(request.truth, truth) if request.images is None else Path(request.images).expanduser()
    size = None if request.image_size is None else as_size(request.image_size, "image_size")
    paired = pair(truth, predictions, folder, size, checked_basis(request.annotated_on))
    boxes = paired.predictions if len(paired.predictions.labels) else replace(paired.predictions, scores=np.empty(0))
    chosen = chosen_metrics(selection, boxes.masks is not None)
    masks = _masks(paired, (truth.name, predictions.name)) if wants_masks else ""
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
        paired, strata = _pseudonymised(paired), pseudonymised_strata(strata, groups)
    units = (np.arange(len(paired.images)) if groups is None else groups) if {"all", "intervals"} & set(asked) else None
    breakdown = Breakdown(
        comparison, paired.names, paired.images, chosen + GROUPS["matching"] * (request.export is not None)
    )
    measures = _measured(comparison, chosen, units, request.seed)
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
        analysis.tables["strata"] = _strata(comparison, strata, chosen, units, request.seed)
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
            "metric": _headline(comparison, chosen),
            "units": "pixels" if paired.in_pixels else "shares of the image",
            **asdict(request.rules),
        },
        identify=partial(_identity, replace(paired, predictions=boxes), masks, method),
        environment=environment(),
        sample_store=RecordedSamples(pa.table({"id": paired.images}), [{}], [pa.table(breakdown.per_image)]),
        draw_pictures=partial(_draw, shown),
    )
    if request.out is not None:
        result.save(request.out)
    if request.export is not None:
        _export(Path(request.export).expanduser(), analysis.tables["pairs"], paired.images)
    return result
