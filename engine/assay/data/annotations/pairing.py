"""Puts truth and predictions on the same images, in the same units and with the same classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from assay.core.boxes import Boxes
from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.data.annotations.base import Annotations
from assay.data.annotations.classes import ClassSide, unite
from assay.data.annotations.placing import frames_of, placed, sizes_of
from assay.data.annotations.rivals import BoxSide, check_layouts
from assay.data.paths import is_picture, list_files, stem


@dataclass(frozen=True, kw_only=True)
class Paired:
    """Boxes of the same `images`, labelled by their place in `names`.

    `sizes` has each image's width and height in the boxes' units, NaN where unknown. `order_assumed` says that the
    predictions' class numbers were taken to be the truth's, with nothing of their own to show it.
    """

    images: Sequence[str]
    names: list[str]
    truth: Boxes
    predictions: Boxes
    in_pixels: bool
    sizes: np.ndarray
    files: Sequence[Path | None]
    order_assumed: bool
    notes: list[str]


def _keys(names: Sequence[str], level: int, folders: bool) -> list[str]:
    """Ever looser forms of image names: as they are; without image suffixes, case or maybe folders; as numbers."""
    if level == 0:
        return list(names)
    bare = [(name if folders else name.rpartition("/")[2]).casefold() for name in names]
    bare = [stem(name) if is_picture(name) else name for name in bare]
    return bare if level == 1 else [str(int(name)) if name.isdecimal() else name for name in bare]


def locate(names: Sequence[str], among: Sequence[Sequence[str]]) -> np.ndarray:
    """The place of each name in a list of images, or -1. `among` has that list's spellings, the most trusted first."""
    best = np.full(len(names), -1)
    for level in range(3):
        for spelling in among:
            # Folders tell images apart if both sides use the same ones.
            folders = bool({name.rpartition("/")[0] for name in names} & {name.rpartition("/")[0] for name in spelling})
            keys = _keys(names, level, folders)
            places = {key: at for at, key in enumerate(_keys(spelling, level, folders))}
            if len(places) == len(spelling) and len(set(keys)) == len(keys):
                found = np.array([places.get(key, -1) for key in keys], np.int64)
                best = max(best, found, key=lambda option: np.count_nonzero(option >= 0))
                if (best >= 0).all():
                    return best
    return best


def image_files(folder: Path) -> list[str]:
    if not folder.is_dir() or not (files := [file for file in list_files(folder) if is_picture(file)]):
        raise InputError(f"{folder} is not a folder of images.")
    if twice := [name for name, count in Counter(map(stem, files)).items() if count > 1]:
        raise InputError(
            f"In {folder}, several images share the name {listing(twice)}, so their labels cannot be told apart."
        )
    return files


def _place_predictions(truth: Annotations, predictions: Annotations) -> tuple[list[str], np.ndarray, list[str]]:
    """All the images, the place among them of each of the predictions' images, and notes."""
    counts = len(truth.boxes.counts), len(predictions.boxes.counts)
    if truth.images is None or predictions.images is None:
        if truth.kind != predictions.kind and counts[1] and counts != (1, 1):
            raise InputError(
                "To be paired with files, arrays need names: pass {image name: dict}, or put 'image_id' in each dict."
            )
        if counts[0] != counts[1] and (counts[1] or truth.kind == predictions.kind):
            raise InputError(
                f"The truth has {counts[0]:,} images and the predictions {counts[1]:,}. Give each image a dict."
            )
        return list(truth.images or map(str, range(counts[0]))), np.arange(counts[1]), []
    spellings = [names for names in (truth.images, truth.image_ids) if names]
    by_id = predictions.kind == "results" or (predictions.kind == "coco" and not truth.files)
    places = locate(
        predictions.image_ids if by_id and truth.image_ids and predictions.image_ids else predictions.images,
        spellings[::-1] if by_id else spellings,
    )
    strangers = [predictions.images[at] for at in np.flatnonzero(places < 0).tolist()]
    if strangers and (truth.kind in ("coco", "arrays") or len(strangers) == len(places) > 1):
        raise InputError(
            f"{predictions.name} has {count(len(strangers), 'image')} that {truth.name} does not: "
            f"{listing(strangers, 3)}. The truth's are named like {listing(truth.images, 3)}."
        )
    places[places < 0] = counts[0] + np.arange(len(strangers))
    notes = [
        f"There are predictions but no truth file for {count(len(strangers), 'image')}, taken as background: "
        f"{listing(strangers, 3)}."
    ]
    return [*truth.images, *strangers], places, notes * bool(strangers)


def _class_side(read: Annotations, boxes: Boxes, option: str) -> ClassSide:
    return ClassSide(
        name=read.name,
        labels=boxes.labels,
        classes=read.classes,
        numbered=read.numbered,
        from_zero=read.kind == "txt",
        option=option,
    )


def pair(
    truth: Annotations,
    predictions: Annotations,
    folder: Path | None,
    image_size: Sequence[int] | None,
    annotated_on: str | None = None,
) -> Paired:
    """`folder` holds the images, and `image_size` is (height, width)."""
    if truth.kind == "results":
        raise InputError(
            f"{truth.name} lists no images, as detections do. The truth comes first, then the predictions."
        )
    images, places, notes = _place_predictions(truth, predictions)
    files: list[Path | None] = [None] * len(images)
    if folder:
        held = image_files(folder)
        found = locate(images, [list(map(stem, held))])
        files = [None if at < 0 else folder / held[at] for at in found.tolist()]
        if (found < 0).all():
            raise InputError(f"{folder} has none of the labelled images, such as {listing(images, 3)}.")
        if truth.kind == "txt":  # An image with no label file is background.
            background = [held[at] for at in np.setdiff1d(np.arange(len(held)), found).tolist()]
            images, files = images + list(map(stem, background)), files + [folder / file for file in background]
    if not images:
        raise InputError(f"There are no images in {truth.name}.")
    truths = truth.boxes.grouped(truth.boxes.images, len(images))
    in_place = len(places) == len(images) and (places == np.arange(len(images))).all()
    predicted = (
        predictions.boxes
        if in_place
        else predictions.boxes.grouped(np.repeat(places, predictions.boxes.counts), len(images))
    )

    sizes = np.full((len(images), 2), image_size[::-1] if image_size else np.nan, np.float64)
    for read, at in () if image_size else ((predictions, places), (truth, np.arange(len(truth.boxes.counts)))):
        if read.sizes is not None:
            sizes[at] = np.where(np.isnan(read.sizes), sizes[at], read.sizes)
    sides = [(truths, truth.normalised), (predicted, predictions.normalised)]
    needed = np.any([(boxes.counts > 0) & normalised for boxes, normalised in sides], axis=0)
    if folder and not image_size and (needed.any() or annotated_on):
        frames = frames_of(
            [file if wanted or annotated_on else None for file, wanted in zip(files, needed, strict=True)]
        )
        if not truth.normalised:
            # Shares of a picture's size suit any copy of it, so only a turn matters to them.
            frames = [
                frame if frame and (annotated_on or not frame.turn.is_none or np.isnan(sizes[at]).any()) else None
                for at, frame in enumerate(frames)
            ]
            sides[0] = truths, _ = placed(truths, sizes, frames, annotated_on, lambda at: str(files[at])), False
        sizes = np.where(np.isnan(real := sizes_of(frames)), sizes, real)
    elif annotated_on:
        raise InputError("annotated_on needs the images: give their folder with --images (images=).")
    unknown = needed & np.isnan(sizes).any(axis=1)
    in_pixels = not unknown.any()
    if in_pixels:
        truths, predicted = (boxes.scaled(sizes) if normalised else boxes for boxes, normalised in sides)
    elif folder or any(len(boxes.labels) and not normalised for boxes, normalised in sides):
        missing = [images[at] for at in np.flatnonzero(unknown).tolist()]
        raise InputError(
            f"Normalised boxes need their images' sizes, and {len(missing):,} are not known: {listing(missing, 3)}. "
            "Give the images' folder with --images (images=), or their one size with --image-size (image_size=)."
        )
    sizes = sizes if in_pixels else np.ones_like(sizes)
    check_layouts(
        BoxSide(truth.name, truths, truth.assumed_layout, "--truth-format {} (truth_format=)"),
        BoxSide(predictions.name, predicted, predictions.assumed_layout, "--prediction-format {} (prediction_format=)"),
        sizes,
    )

    classes = unite(
        _class_side(truth, truths, "--truth-classes (truth_classes=)"),
        _class_side(predictions, predicted, "--prediction-classes (prediction_classes=)"),
    )
    return Paired(
        images=images,
        names=classes.names,
        truth=replace(truths, labels=classes.truth),
        predictions=replace(predicted, labels=classes.predictions),
        in_pixels=in_pixels,
        sizes=sizes,
        files=files,
        order_assumed=predictions.numbered
        and predictions.classes in (None, truth.classes)
        and (predictions.kind == "txt" or (truth.kind, predictions.kind) == ("txt", "results")),
        notes=notes + classes.notes,
    )
