"""Folders of images: one subfolder per class, or unlabelled."""

import mimetypes
from collections import Counter
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, listing, unknown
from assay.core.formatting import count
from assay.data.paths import (
    IMAGE_SUFFIXES,
    SPLIT_NAMES,
    is_picture,
    is_sample,
    list_files,
    may_be_dicom,
    printable,
    short_name,
    suffix,
)
from assay.data.sources.files import FileSource, file_keys

_HARMLESS = {"", ".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".db", ".ini", ".parquet"}
_HARMLESS |= {".xlsx", ".raw", ".zraw"}
_OTHER_IMAGES = {".avif", ".exr", ".gz", ".heic", ".jp2", ".jxl", ".npy", ".npz", ".psd", ".svs"}


def open_folder(root: Path, split: str | None, series: bool = False) -> FileSource:
    """The images under `root`. Each takes the name of its top folder as its label, if it has one.

    With `series`, each folder of DICOM files is one sample.
    """
    files = list_files(root)
    samples = ids = [name for name in files if is_sample(root, name)]
    if series:
        dicom = (name for name in samples if may_be_dicom(name))
        ids = sorted({name.rpartition("/")[0] or "." for name in dicom})
    if not ids:
        formats = "DICOM files as series" if series else f"DICOM, NIfTI, NRRD, MHA, {', '.join(sorted(IMAGE_SUFFIXES))}"
        raise InputError(f"{root} holds no images. Assay reads {formats}.")
    tops = sorted({name.partition("/")[0] for name in ids if "/" in name})
    splits = [top for top in tops if top.lower() in SPLIT_NAMES]
    if split is None and splits and (len(splits) == len(tops) or all(_nested(ids, top) for top in splits)):
        raise InputError(f"{root} holds the splits {listing(splits)}. Choose one with --split (assay.Data(split=...)).")
    if split not in (None, "all"):
        if split not in tops:
            raise unknown("split", split, tops)
        return open_folder(root / split, None, series)

    depth = 1 if split == "all" and splits else 0
    folders = [name.split("/")[depth:-1] for name in ids]
    loose = [name for name, parts in zip(ids, folders, strict=True) if not parts]
    if loose and len(loose) < len(ids):
        shown = listing(list(map(printable, loose))) if all(map(is_picture, ids)) else f"{len(loose):,} of them"
        raise InputError(f"{root} has class folders, but also images outside them: {shown}. Move those.")
    paired = len(tops) > 1 and any(top.lower().startswith(("mask", "label")) for top in tops)
    paired &= any(top.lower().startswith("image") for top in tops)
    if paired:
        raise InputError(f"{root} seems to hold images and masks. Name the folder of masks with --masks.")
    if tops == ["images"] and (tables := [name for name in files if suffix(name) in (".csv", ".parquet")]):
        raise InputError(
            f"{root} has no class folders. Name its table of labels ({listing(tables)}) or {root / 'images'}."
        )
    suffixes = (own for name in sorted(set(files) - set(samples)) if (own := suffix(name)) not in _HARMLESS)
    # What follows a name's last dot may be no suffix at all, but part of a patient's name.
    others = Counter(own if own in mimetypes.types_map or own in _OTHER_IMAGES else "other" for own in suffixes)
    notes = [
        f"Assay did not read {count(own, f'{kind} file')} in the folder as images." for kind, own in others.items()
    ]
    names = np.array(ids, object)
    labels = None if loose else [printable(parts[0]) for parts in folders]
    return FileSource(name=short_name(root), root=root, ids=names, keys=file_keys(names), labels=labels, notes=notes)


def _nested(ids: list[str], top: str) -> bool:
    """Whether a folder has subfolders, as a split does and a class called "train" does not."""
    return any(name.startswith(f"{top}/") and name.count("/") > 1 for name in ids)
