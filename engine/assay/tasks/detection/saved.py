"""Boxes that no model made here: their images and masks, their pseudonyms, and their metrics. No torch."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.core.boxes import Boxes
from assay.core.errors import InputError
from assay.core.instance_masks import Coded, are_polygons, coded, lacking
from assay.data.annotations.base import Annotations
from assay.data.annotations.pairing import Paired, image_files, locate
from assay.data.annotations.placing import frames_of, sizes_of
from assay.data.paths import stem, swap_folder
from assay.data.pseudonyms import sample_pseudonyms
from assay.data.sources.metadata import check_levels
from assay.metrics.detection import Comparison, PairedMasks
from assay.metrics.intervals import bounds, resample
from assay.metrics.measures import Measures
from assay.metrics.strata import each_stratum

_WITH_INTERVALS = ("ap", "ap50", "mask_ap")


def images_beside(given: Any, truth: Annotations) -> Path | None:
    """In YOLO's layout, the folder that has ``images`` where the labels' path has ``labels``, if it holds them all."""
    if not isinstance(given, str | os.PathLike):
        return None
    path = Path(given).expanduser().absolute()
    folder = path / "images" if (path / "labels").is_dir() else swap_folder(path, "labels", "images")
    with suppress(InputError):
        if (locate(truth.images or [], [list(map(stem, image_files(folder)))]) >= 0).all():
            return folder
    return None


def paired_masks(paired: Paired, names: Sequence[str]) -> PairedMasks:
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


def pseudonymised(paired: Paired) -> Paired:
    """The images are numbered in the order of their names. Their files go, since a name may be burnt into them."""
    numbers = dict(zip(sorted(paired.images), sample_pseudonyms(np.arange(len(paired.images))), strict=True))

    def redacted(note: str) -> str:
        for name in (name for name in numbers if name in note):
            note = re.sub(rf"(?<=[:,] ){re.escape(name)}(?=, |\.$| and )", numbers[name], note)
        return note

    images, notes = [numbers[name] for name in paired.images], list(map(redacted, paired.notes))
    return replace(paired, images=images, files=[None] * len(images), notes=notes)


def headline_of(comparison: Comparison, chosen: Sequence[str]) -> str:
    return next((own for own in ("ap", "detection_f1") if own in chosen and not comparison.lacks(own)), chosen[0])


def measured(comparison: Comparison, chosen: Sequence[str], units: np.ndarray | None, seed: int) -> Measures:
    """With `units`, the main APs get intervals."""
    measures = comparison.measure(chosen)
    names = [name for name in chosen if name in _WITH_INTERVALS and name not in measures.reasons]
    if units is not None and names:
        units = np.unique(units, return_inverse=True)[1]
        draws = resample([comparison.statistic(name, units) for name in names], int(units.max() + 1), seed)
        for name, own in zip(names, draws, strict=True):
            measures.add_interval(name, bounds(own))
    return measures


def by_stratum(
    comparison: Comparison,
    strata: dict[str, np.ndarray],
    groups: np.ndarray | None,
    chosen: Sequence[str],
    units: np.ndarray | None,
    seed: int,
) -> pd.DataFrame:
    """A row for each value of each column, in the form that a sweep's has."""
    rows, headline = [], headline_of(comparison, chosen)
    for column, values in strata.items():
        check_levels(column, values)
    for names, images in each_stratum(strata, groups):
        own = measured(comparison.of_images(images), chosen, None if units is None else units[images], seed).values
        shown = {"value": own[headline], **{end: own.get(f"{headline}_{end}", np.nan) for end in ("low", "high")}}
        rows.append(names | {"perturbation": "clean"} | shown | own)
    return pd.DataFrame(rows)
