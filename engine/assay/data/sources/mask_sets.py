"""Images with their masks in a folder beside them, as Pascal VOC, Cityscapes, ADE20K and nnU-Net have them."""

import os
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, listing
from assay.data.annotations.base import read_text
from assay.data.decode.mask_files import CITYSCAPES_CLASSES
from assay.data.mask_pairs import case_name, mask_files, partners
from assay.data.options import Data
from assay.data.paths import is_picture, is_sample, list_files, printable, short_name
from assay.data.sources.data_yaml import SPLITS, chosen_split
from assay.data.sources.files import FileSource, file_keys

_LAYOUTS = {
    **dict.fromkeys(("images", "image", "imgs", "img"), ("masks", "mask", "labels", "annotations", "segmentations")),
    "jpegimages": ("segmentationclass",),
    "leftimg8bit": ("gtfine",),
    "imagestr": ("labelstr",),
}
"""Folders of images, with those that may hold their masks."""


def _layout(path: Path, stated: str | Path | None) -> tuple[Path, Path] | None:
    held = {own.name.lower(): own for own in path.iterdir() if own.is_dir()}
    images = next((name for name in _LAYOUTS if name in held), None)
    if stated is not None:
        masks = next((own for own in (path / stated, Path(stated).expanduser()) if own.is_dir()), None)
        if masks is None:
            raise InputError(f"{stated} is not a folder of masks.")
        return held[images] if images else path, masks
    found = [held[name] for name in _LAYOUTS.get(images or "", ()) if name in held and mask_files(held[name])]
    if len(found) > 1:
        raise InputError(f"The masks could be in {listing([own.name for own in found])}. Choose with --masks.")
    return (held[images], found[0]) if images and found else None


def _of_split(path: Path, images: Path, masks: Path, split: str | None) -> tuple[Path, Path, set[str] | None]:
    """The two folders of a split, and the names that VOC lists for it."""
    lists = {file.stem: file for file in sorted(path.glob("ImageSets/Segmentation/*.txt"))}
    folders = sorted(own.name for own in masks.iterdir() if own.is_dir() and own.name.lower().startswith(SPLITS))
    if split == "all" or not (lists or folders or split):
        return images, masks, None
    if lists:
        return images, masks, set(read_text(lists[chosen_split(list(lists), split, path)]).split())
    split = chosen_split(folders, split, path)
    return images / split, masks / split, None


def open_mask_set(path: Path, options: Data) -> FileSource | None:
    """None if `path` is not laid out as a set with masks."""
    split = options.split
    if split and (path / split).is_dir() and _layout(path / split, None):
        path, split = path / split, None
    if not path.is_dir() or (layout := _layout(path, options.masks)) is None:
        return None
    folder, mask_folder, wanted = _of_split(path, *layout, split)
    names = [
        name
        for name in list_files(folder)
        if is_sample(folder, name) and not (folder / name).is_relative_to(mask_folder)
    ]
    names = [name for name in names if wanted is None or case_name(name) in wanted]
    masks = dict(zip(names, partners(names, mask_files(mask_folder)), strict=True))
    if wanted is None and folder.name == "JPEGImages":  # Most of VOC's pictures have only boxes.
        masks = {name: mask for name, mask in masks.items() if mask}
    if any(case_name(name).endswith("_0001") and mask is None for name, mask in masks.items()):
        raise InputError(f"{folder} has a file for each channel of a case. Stack each case's into one NIfTI file.")
    if (missing := [printable(name) for name, mask in masks.items() if mask is None]) or not masks:
        shown = f": {listing(missing, 3)}" if missing and all(map(is_picture, names)) else ""
        raise InputError(
            f"{mask_folder} has no mask of the same name for {len(missing):,} of {len(names):,} images{shown}."
        )
    ids, is_cityscapes = np.array(list(masks), object), layout[1].name.lower() == "gtfine"
    return FileSource(
        name=short_name(path),
        root=folder,
        ids=ids,
        keys=file_keys(ids),
        masks=np.array(
            [f"{os.path.relpath(mask_folder.resolve(), folder.resolve())}/{mask}" for mask in masks.values()], object
        ),
        has_background=not is_cityscapes,
        class_names=CITYSCAPES_CLASSES if is_cityscapes else None,
    )
