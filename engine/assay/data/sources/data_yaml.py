"""The splits of YOLO's ``data.yaml``: a folder, a text file that lists images, or a list of either."""

import os
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, listing, unknown
from assay.data.annotations.base import read_text
from assay.data.annotations.class_lists import read_yaml
from assay.data.annotations.pairing import image_files
from assay.data.paths import stem, swap_folder

SPLITS = ("train", "val", "valid", "test")


def chosen_split(splits: list[str], split: str | None, where: Path) -> str:
    if split is None and len(splits) > 1:
        raise InputError(
            f"{where} holds the splits {listing(splits)}. Choose one with --split (assay.Data(split=...))."
        )
    if split is not None and split not in splits:
        raise unknown("split", split, splits)
    return split or splits[0]


def _existing(given: Any, bases: list[Path], where: Path) -> Path:
    """Roboflow writes ../valid/images for a folder that lies beside the file."""
    name = str(given).strip().replace("\\", "/")
    for place in (base / own for own in (name, name.removeprefix("../")) for base in bases):
        if place.exists():
            return Path(os.path.abspath(place))  # noqa: PTH100 - resolving links would lose the way to the labels
    raise InputError(f"{where} names {given}, which does not exist.")


def split_places(path: Path, split: str | None) -> tuple[list[Path], list[Path]]:
    """The folders and the lists of a split, and the folders that a list's relative paths may start from."""
    content = read_yaml(path)
    if not (splits := [name for name in SPLITS if content.get(name)]):
        raise InputError(f"{path} names no train, val or test images.")
    given = [content[name] for name in (splits if split == "all" else [chosen_split(splits, split, path)])]
    bases = [path.parent / str(content.get("path") or ""), path.parent]
    names = [name for own in given for name in (own if isinstance(own, list) else [own])]
    return list(dict.fromkeys(_existing(name, bases, path) for name in names)), bases


def _from_common_root(paths: list[Path]) -> tuple[Path, list[str]]:
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return root, [path.relative_to(root).as_posix() for path in paths]


def listed_images(places: list[Path], bases: list[Path]) -> tuple[Path, list[str], Path, dict[str, str]]:
    """The images' common folder and their paths from it; the same for the label files, each with its image's name."""
    images: list[Path] = []
    for place in places:
        if place.is_dir():
            images += [place / name for name in image_files(place)]
        else:
            images += [
                _existing(line, [place.parent, *bases], place) for line in read_text(place).splitlines() if line.strip()
            ]
    images = sorted(set(images))
    labels = {image: swap_folder(image, "images", "labels").with_suffix(".txt") for image in images}
    if not (labelled := [image for image in images if labels[image].is_file()]):
        raise InputError(f"None of the images in {listing(places)} has a label file.")
    (root, names), (label_root, files) = _from_common_root(images), _from_common_root([labels[own] for own in labelled])
    return (
        root,
        names,
        label_root,
        {file: stem(image.relative_to(root).as_posix()) for file, image in zip(files, labelled, strict=True)},
    )
