"""From whatever the user passed as truth or predictions to annotations."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, listing
from assay.data.annotations.arrays import read_arrays
from assay.data.annotations.base import Annotations, Hints, read_bytes
from assay.data.annotations.class_lists import find_classes, is_class_list, read_classes
from assay.data.annotations.coco import read_coco
from assay.data.annotations.labelling_tools import read_tool_files, tool_of
from assay.data.annotations.text import read_text_files
from assay.data.annotations.voc import read_voc
from assay.data.paths import list_files, stem, suffix

_NOT_LABELS = {"readme", "license", "source", "train", "val", "valid", "test", "trainval"}
BOX_LINE = re.compile(rb"[^\r\n]{1,200}?([ \t,;]+[-+]?[\d.]+(e[-+]\d+)?){4}")


def holds_boxes(file: Path) -> bool:
    """Whether a file begins as a label file with a box in it does."""
    content = read_bytes(file).lstrip()
    return b"<bndbox>" in content if suffix(file.name) == ".xml" else bool(BOX_LINE.match(content))


def _is_other_text(folder: Path, file: str) -> bool:
    """Whether a file is a class list, a note or a list of images. An image may be called test.jpg, though."""
    if file.partition(".")[0].lower() in _NOT_LABELS and suffix(file) == ".txt":
        return not holds_boxes(folder / file) and bool(read_bytes(folder / file).strip())
    return is_class_list(file.rpartition("/")[2])


def label_files(folder: Path) -> list[str]:
    """The txt and XML files under a folder, without those that are known to hold something else."""
    return [
        file for file in list_files(folder) if suffix(file) in (".txt", ".xml") and not _is_other_text(folder, file)
    ]


def _read_files(folder: Path, files: list[str], hints: Hints) -> Annotations:
    kinds = set(map(suffix, files))
    if len(kinds) > 1:
        raise InputError(f"{folder} holds both txt and XML files. Name a folder with one kind.")
    if twice := [name for name, count in Counter(map(stem, files)).items() if count > 1]:
        raise InputError(f"{folder} has several files for {listing(twice)}.")
    if kinds == {".xml"} and tool_of(folder / files[0]):
        return read_tool_files(folder, [folder / file for file in files], "CVAT")
    if kinds == {".xml"}:
        return read_voc(folder, files, hints)
    return with_class_list(read_text_files(folder, files, hints), folder, hints)


def with_class_list(read: Annotations, folder: Path, hints: Hints) -> Annotations:
    """Name the classes of text files by the list in or above `folder`, if there is one."""
    if read.numbered and hints.classes is None and (found := find_classes(folder, hints)):
        return replace(read, classes=found[0], read_as=f"{read.read_as}, classes from {found[1].name}")
    return read


def _read_path(path: Path, hints: Hints) -> Annotations:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        path = path / "labels" if (path / "labels").is_dir() and hints.role == "truth" else path
        if files := label_files(path):
            return _read_files(path, files, hints)
        others = list_files(path)
        found = [file for file in others if suffix(file) == ".json"]
        if found and tool_of(path / found[0]):
            return read_tool_files(path, [path / file for file in found], "LabelMe")
        if len(found) == 1:
            return _read_path(path / found[0], hints)
        # A detector that found nothing writes no files.
        if hints.role == "truth" or not all(map(is_class_list, others)):
            raise InputError(f"{path} holds no txt or XML label files, and not one JSON file.")
        return _read_files(path, [], hints)
    if suffix(path.name) in (".txt", ".xml"):
        return _read_files(path.parent, [path.name], hints)
    if suffix(path.name) != ".json":
        raise InputError(f"{path} is not a folder of label files, or a txt, XML or JSON file.")
    return read_tool_files(path, [path], "LabelMe") if tool_of(path) else read_coco(path, hints)


def open_annotations(given: Any, hints: Hints, files: list[str] | None = None) -> Annotations:
    """Of a folder, only the `files` are read, if they are given."""
    if not isinstance(given, str | os.PathLike):
        read = read_arrays(given, hints)
    else:
        path = Path(given).expanduser()
        read = _read_path(path, hints) if files is None else _read_files(path, files, hints)
    if hints.format not in (None, "xyxy") and read.kind == "voc":
        raise InputError(f"{read.name} is {read.read_as}, which has one layout: drop {hints.option('format')}.")
    if hints.classes is not None:
        if not read.numbered:
            raise InputError(f"{read.name} names its classes itself: drop {hints.option('classes')}.")
        read = replace(read, classes=read_classes(hints.classes))
    return read
