"""Data sets with boxes: YOLO's, Pascal VOC's and COCO's layouts, or any folder of images and its annotations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import msgspec
import numpy as np

from assay.core.errors import InputError, listing
from assay.core.frames import STORED, UPRIGHT, Frame
from assay.core.instance_masks import as_objects
from assay.data.annotations.base import Annotations, Hints, read_text
from assay.data.annotations.class_lists import read_yaml
from assay.data.annotations.formats import holds_boxes, label_files, open_annotations
from assay.data.annotations.pairing import image_files, locate
from assay.data.annotations.placing import frames_of, placed
from assay.data.options import Data
from assay.data.paths import short_name, stem, swap_folder
from assay.data.sources.data_yaml import SPLITS, chosen_split, listed_images, split_places
from assay.data.sources.files import FileSource, file_keys
from assay.data.sources.metadata import per_image

_YAML = (".yaml", ".yml")


def _layout(path: Path, options: Data) -> tuple[Path, Path] | None:
    """The folder of images and their annotations, if `path` is a data set with boxes."""
    if options.annotations is not None:
        return path, Path(options.annotations).expanduser()
    if path.suffix.lower() in _YAML:
        return path, path
    if path.suffix.lower() == ".json":
        return Path(
            options.root or (path.parent / "images" if (path.parent / "images").is_dir() else path.parent)
        ), path
    if (path / "images").is_dir() and (path / "labels").is_dir() and label_files(path / "labels"):
        splits = sorted(
            folder.name
            for folder in (path / "images").iterdir()
            if folder.name.lower().startswith(SPLITS) and folder.is_dir()
        )
        split = (
            chosen_split(splits, options.split, path) if (splits or options.split) and options.split != "all" else ""
        )
        return path / "images" / split, path / "labels" / split
    if (path / "JPEGImages").is_dir() and (path / "Annotations").is_dir():
        return path / "JPEGImages", path / "Annotations"
    if (path / "data.yaml").is_file():
        return path, path / "data.yaml"
    # Darknet's layout, and LabelImg's: each label file beside its image.
    return (path, path) if any(holds_boxes(file) for file in islice(path.glob("*.[tx][xm][tl]"), 20)) else None


def _from_yaml(path: Path, options: Data) -> tuple[Path, list[str], Annotations]:
    """The images' folder, their paths from it, and their boxes."""
    content, (places, bases) = read_yaml(path), split_places(path, options.split)
    layout = options.format or ("pose" if "kpt_shape" in content else None)
    hints = Hints(role="truth", format=layout, classes=path if content.get("names") else None)
    if len(places) == 1 and places[0].is_dir():
        return places[0], image_files(places[0]), open_annotations(swap_folder(places[0], "images", "labels"), hints)
    folder, files, label_folder, owners = listed_images(places, bases)
    return folder, files, replace(open_annotations(label_folder, hints, list(owners)), images=list(owners.values()))


def _voc_split(root: Path, split: str | None) -> set[str] | None:
    lists = {file.stem: file for file in sorted(root.glob("ImageSets/Main/*.txt")) if "_" not in file.stem}
    if split == "all" or not (lists or split):
        return None
    return set(read_text(lists[chosen_split(list(lists), split, root)]).split())


def labelled_images(
    truth: Annotations, files: Sequence[str], wanted: set[str] | None, where: object, advice: str = ""
) -> tuple[list[int], list[int]]:
    """The places of the images to use, in `truth` and in `files`. The latter go on with those that are background."""
    assert truth.images is not None
    places = locate(truth.images, [list(map(stem, files))])
    used = [at for at, name in enumerate(truth.images) if wanted is None or name in wanted]
    if missing := [truth.images[at] for at in used if places[at] < 0]:
        raise InputError(f"{where} lacks {len(missing):,} of the labelled images: {listing(missing, 3)}.{advice}")
    if not used:
        raise InputError(f"{truth.name} labels no images.")
    # In YOLO's layout, an image without a label file is background.
    background = np.setdiff1d(np.arange(len(files)), places).tolist() if truth.kind == "txt" else []
    return used, [*places[used].tolist(), *background]


def box_labels(
    truth: Annotations, used: Sequence[int], frames: Sequence[Frame | None], ids: np.ndarray, options: Data
) -> list[dict[str, np.ndarray]]:
    """torchvision's dict for each of `ids`, in pixels. The first are the images `used`, which have these `frames`."""
    boxes = truth.boxes.of_images(np.array(used))
    stated = None if truth.sizes is None or truth.normalised else truth.sizes[used]
    basis = options.annotated_on or (UPRIGHT if truth.normalised else None)
    if truth.normalised:
        sizes = [(frame.stored_shape if basis == STORED else frame.shape) if frame else (1, 1) for frame in frames]
        boxes = boxes.scaled(np.array(sizes, np.float64)[:, ::-1])
    boxes = placed(boxes, stated, frames, basis, lambda at: f"Image {at + 1}" if options.pseudonymise else ids[at])
    boxes = boxes.grouped(boxes.images, len(ids))
    columns = {
        "boxes": boxes.xyxy,
        "labels": boxes.labels,
        "iscrowd": boxes.is_crowd,
        "area": boxes.stated_sizes(),
    }
    if boxes.masks is not None:  # As bytes, JSON text can be hashed.
        columns["masks"] = as_objects([bytes(own) if isinstance(own, msgspec.Raw) else own for own in boxes.masks])
    return [
        {name: column[start:stop] for name, column in columns.items()}
        for start, stop in pairwise(boxes.offsets.tolist())
    ]


def open_detection_set(path: Path, options: Data) -> FileSource | None:
    """A source whose labels are torchvision's dicts, in pixels; None if `path` is not laid out as a set with boxes."""
    if (layout := _layout(path, options)) is None:
        return None
    if layout[1].suffix.lower() in _YAML:
        folder, files, truth = _from_yaml(layout[1], options)
    else:
        folder, files = layout[0], image_files(layout[0])
        truth = open_annotations(layout[1], Hints(role="truth", format=options.format))
    wanted = _voc_split(path, options.split) if folder.name == "JPEGImages" else None
    used, chosen = labelled_images(truth, files, wanted, folder, " For COCO JSON, name their folder with --root.")
    ids = np.array([files[at] for at in chosen], object)
    frames = frames_of(f"{folder}/{file}" for file in ids[: len(used)])  # Reading reports those that fail.
    labels = box_labels(truth, used, frames, ids, options)
    strata, groups = per_image(list(map(stem, ids)), options.by, options.metadata, layout[1])
    return FileSource(
        name=short_name(path),
        root=folder,
        ids=ids,
        keys=file_keys(ids),
        labels=labels,
        annotations=truth,
        strata=strata,
        groups=groups,
    )
