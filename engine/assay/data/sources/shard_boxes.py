"""The boxes of samples in shards: those that travel with each image, or those of label files beside the shards."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from assay.core.errors import InputError, listing
from assay.data.annotations.base import Annotations, Hints
from assay.data.annotations.formats import open_annotations, with_class_list
from assay.data.annotations.objects import OBJECT_KEYS, read_objects
from assay.data.annotations.placing import frames_of
from assay.data.annotations.text import read_text_files
from assay.data.annotations.voc import read_voc
from assay.data.options import Data
from assay.data.paths import stem
from assay.data.shards.index import Index
from assay.data.shards.roles import SIZES, box_format, named
from assay.data.sources.detection_sets import box_labels, labelled_images
from assay.data.sources.embedded import ShardSource


def _decoded(text: str | None) -> Any:
    """A cell holds JSON, unless its value was a text."""
    try:
        return text and msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text


def _read(source: ShardSource, index: Index, field: str, options: Data) -> Annotations:
    def cells(header: str) -> list[Any]:
        return list(index.cells[header].take(source.rows).to_pylist())

    kind, texts, hints = box_format(field, index.cells[field]), cells(field), Hints(role="truth", format=options.format)
    names = [f"sample-{at + 1:06}" if options.pseudonymise else stem(own) for at, own in enumerate(source.ids)]
    if kind == "txt":  # In YOLO's layout, an image without a label file is background.
        read = read_text_files(source.root, [f"{own}.txt" for own in names], hints, [own or "" for own in texts])
        return with_class_list(read, source.root, hints)
    if (missing := [name for name, text in zip(names, texts, strict=True) if text is None]) and options.blank != 0:
        raise InputError(
            f"{source.name} has no {field} for {listing(missing, 3)}. "
            "If that means that there are no objects, use --blank 0 (assay.Data(blank=0))."
        )
    if kind == "voc":
        return read_voc(source.root, [f"{own}.xml" for own in names], hints, [own or "<annotation/>" for own in texts])
    headers = [header for header in index.cells if header.lower() in OBJECT_KEYS] if kind == "lists" else [field]
    columns = {header.lower(): list(map(_decoded, cells(header))) for header in headers}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    objects = [row if kind == "lists" else row[field.lower()] or [] for row in rows]
    classes = next((index.class_names[header] for header in headers if header in index.class_names), None)
    read = read_objects(objects, source.name, hints, classes, lambda at: f"{source.name}, {names[at]}")
    if not all(sides := [named(side, index.cells) for side in SIZES]):
        return read
    sizes = np.column_stack([pd.to_numeric(pd.Series(cells(str(side))), errors="coerce") for side in sides])
    return replace(read, sizes=np.where(sizes > 0, sizes, np.nan))


def _label(source: ShardSource, truth: Annotations, used: list[int], options: Data) -> None:
    frames = frames_of(map(source.readable_file, range(len(used))))
    source.labels, source.annotations = box_labels(truth, used, frames, source.ids, options), truth


def with_own_boxes(source: ShardSource, index: Index, field: str, options: Data) -> None:
    _label(source, replace(_read(source, index, field, options), name=source.name), list(range(len(source))), options)


def with_annotations(source: ShardSource, options: Data) -> ShardSource:
    """The samples that the label files name, in the order of the shards, which is the quickest to read them in."""
    truth = open_annotations(Path(str(options.annotations)).expanduser(), Hints(role="truth", format=options.format))
    used, places = labelled_images(truth, source.ids.tolist(), None, source.name)
    order = np.argsort(places[: len(used)])
    chosen = np.array([*np.array(places)[order], *places[len(used) :]])
    source = replace(
        source,
        **{name: getattr(source, name)[chosen] for name in ("ids", "keys", "rows")},
        groups=None if source.groups is None else source.groups[chosen],
        strata={name: values[chosen] for name, values in source.strata.items()},
    )
    _label(source, truth, np.array(used)[order].tolist(), options)
    return source
