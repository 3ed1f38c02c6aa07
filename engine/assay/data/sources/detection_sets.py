"""Data sets with boxes: YOLO's, Pascal VOC's and COCO's layouts, or any folder of images and its annotations."""

from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, listing, unknown
from assay.data.annotations.base import Hints
from assay.data.annotations.class_lists import read_yaml
from assay.data.annotations.formats import holds_boxes, label_files, open_annotations
from assay.data.annotations.pairing import image_files, locate
from assay.data.headers import Unreadable, upright_size
from assay.data.options import Data
from assay.data.paths import short_name, stem, swap_folder
from assay.data.sources.files import FileSource, file_keys

_SPLITS = ("train", "val", "valid", "test")


def _chosen(splits: list[str], split: str | None, where: Path) -> str:
    if split is None and len(splits) > 1:
        raise InputError(
            f"{where} holds the splits {listing(splits)}. Choose one with --split (assay.Data(split=...))."
        )
    if split is not None and split not in splits:
        raise unknown("split", split, splits)
    return split or splits[0]


def _from_yaml(path: Path, split: str | None) -> tuple[Path, Path]:
    content = read_yaml(path)
    if not (splits := [name for name in _SPLITS if content.get(name)]):
        raise InputError(f"{path} names no train, val or test images.")
    given = str(content[_chosen(splits, split, path)])
    # Roboflow writes ../valid/images for a folder that lies beside the file.
    options = [
        path.parent / str(content.get("path") or "") / given,
        path.parent / given,
        path.parent / given.removeprefix("../"),
    ]
    if not (found := [folder for folder in options if folder.is_dir()]):
        raise InputError(f"{path} names {given}, which is not a folder of images.")
    return found[0], swap_folder(found[0], "images", "labels")


def _layout(path: Path, options: Data) -> tuple[Path, Path] | None:
    """The folder of images and their annotations, if `path` is a data set with boxes."""
    if options.annotations is not None:
        return path, Path(options.annotations).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path, options.split)
    if path.suffix.lower() == ".json":
        return Path(
            options.root or (path.parent / "images" if (path.parent / "images").is_dir() else path.parent)
        ), path
    if (path / "images").is_dir() and (path / "labels").is_dir() and label_files(path / "labels"):
        splits = sorted(
            folder.name
            for folder in (path / "images").iterdir()
            if folder.name.lower().startswith(_SPLITS) and folder.is_dir()
        )
        split = _chosen(splits, options.split, path) if (splits or options.split) and options.split != "all" else ""
        return path / "images" / split, path / "labels" / split
    if (path / "JPEGImages").is_dir() and (path / "Annotations").is_dir():
        return path / "JPEGImages", path / "Annotations"
    if (path / "data.yaml").is_file():
        return _from_yaml(path / "data.yaml", options.split)
    # Darknet's layout, and LabelImg's: each label file beside its image.
    return (path, path) if any(holds_boxes(file) for file in islice(path.glob("*.[tx][xm][tl]"), 20)) else None


def _voc_split(root: Path, split: str | None) -> set[str] | None:
    lists = {file.stem: file for file in sorted(root.glob("ImageSets/Main/*.txt")) if "_" not in file.stem}
    if split == "all" or not (lists or split):
        return None
    return set(lists[_chosen(list(lists), split, root)].read_text(encoding="utf-8-sig").split())


def _size(path: Path) -> tuple[int, int]:
    try:
        return upright_size(path)
    except Unreadable:  # Reading reports it, or skips it.
        return 1, 1


def open_detection_set(path: Path, options: Data) -> FileSource | None:
    """A source whose labels are torchvision's dicts, in pixels; None if `path` is not laid out as a set with boxes."""
    if (layout := _layout(path, options)) is None:
        return None
    folder, files = layout[0], image_files(layout[0])
    names = path if path.suffix.lower() in (".yaml", ".yml") else None
    truth = open_annotations(layout[1], Hints(role="truth", format=options.format, classes=names))
    assert truth.images is not None
    wanted = _voc_split(path, options.split) if folder.name == "JPEGImages" else None
    places = locate(truth.images, [list(map(stem, files))])
    used = [at for at, name in enumerate(truth.images) if wanted is None or name in wanted]
    if missing := [truth.images[at] for at in used if places[at] < 0]:
        raise InputError(
            f"{folder} lacks {len(missing):,} of the labelled images: {listing(missing, 3)}. "
            "For COCO JSON, name their folder with --root."
        )
    if not used:
        raise InputError(f"{layout[1]} labels no images.")
    # In YOLO's layout, an image without a label file is background.
    background = np.setdiff1d(np.arange(len(files)), places).tolist() if truth.kind == "txt" else []
    ids = np.array([files[at] for at in [*places[used].tolist(), *background]], object)
    boxes = truth.boxes.of_images(np.array(used))
    if truth.normalised:
        boxes = boxes.scaled(np.array([_size(folder / file) for file in ids[: len(used)]], np.float64))
    boxes = boxes.grouped(boxes.images, len(ids))
    columns = {
        "boxes": boxes.xyxy,
        "labels": boxes.labels,
        "iscrowd": boxes.is_crowd,
        "area": boxes.stated_sizes(),
    }
    labels = [
        {name: column[start:stop] for name, column in columns.items()}
        for start, stop in pairwise(boxes.offsets.tolist())
    ]
    return FileSource(
        name=short_name(path), root=folder, ids=ids, keys=file_keys(ids), labels=labels, annotations=truth
    )
