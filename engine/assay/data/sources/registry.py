"""From whatever the user passed as `data` to a source."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, IterableDataset

from assay.core.errors import InputError, check_choice
from assay.core.preprocessing import per_channel
from assay.data.annotations.base import Hints
from assay.data.options import TABLE_OPTIONS, Data, allow, void_values
from assay.data.paths import is_sample, may_be_dicom, short_name
from assay.data.pseudonyms import pseudonymised_strata
from assay.data.scans.patients import patients
from assay.data.scans.windows import Scaling
from assay.data.shards.finding import find_shards
from assay.data.sources.array_files import ARRAY_FILES, read_images
from assay.data.sources.base import Source
from assay.data.sources.detection_sets import open_detection_set
from assay.data.sources.files import FileSource, file_keys
from assay.data.sources.folders import open_folder
from assay.data.sources.mask_sets import open_mask_set
from assay.data.sources.memory import open_arrays, open_dataset, per_sample
from assay.data.sources.metadata import check_levels
from assay.data.sources.shards import open_shards
from assay.data.sources.spreadsheets import WORKBOOKS
from assay.data.sources.streams import open_stream
from assay.data.sources.tables import open_table

_TABLES = (".csv", ".tsv", ".txt", ".parquet", *WORKBOOKS)


def _open_path(path: Path, options: Data) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in ARRAY_FILES and path.is_file():
        source = _open_memory(read_images(path, options.split), replace(options, split=None))
        return replace(source, name=short_name(path))
    if options.masks is None and (boxed := open_detection_set(path, options)):
        allow(options, "a data set with boxes", "split", "root", "annotations", "format", "by", "metadata")
        return boxed
    if masked := open_mask_set(path, options):
        allow(options, "a data set with masks", "split", "masks")
        return masked
    if path.is_dir():
        allow(options, "a folder", "split", "series")
        return open_folder(path, options.split, bool(options.series))
    if is_sample(path.parent, path.name):
        allow(options, "one image")
        ids = np.array([path.name], object)
        return FileSource(name=short_name(path), root=path.parent, ids=ids, keys=file_keys(ids))
    if path.suffix.lower() not in _TABLES:
        raise InputError(
            f"{path} is not a folder, a picture, a scan, a tar shard, a NumPy file or a table ({', '.join(_TABLES)})."
        )
    allow(options, "a table", *TABLE_OPTIONS)
    return open_table([path], short_name(path), options)


def _is_pair(images: Any, labels: Any) -> bool:
    """Images with their labels or masks, rather than a list of two images."""
    return getattr(labels, "ndim", 0) < 3 or images.ndim > 3


def _open_memory(given: Any, options: Data) -> Source:
    allow(options, "tensors and Datasets", "groups", "mean", "std", "by", "format")
    arrays = (torch.Tensor, np.ndarray)
    source: Source
    if isinstance(given, arrays):
        source = open_arrays(given, None)
    elif isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], arrays) and _is_pair(*given):
        source = open_arrays(*given)
    elif isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], list):
        labels = per_sample(given[1], len(given[0]), "labels")
        source = replace(open_dataset(list(zip(given[0], labels, strict=True))), labels=labels)
    elif isinstance(given.dataset if isinstance(given, DataLoader) else given, IterableDataset):
        source = open_stream(given)
    elif (hasattr(given, "__getitem__") and not isinstance(given, dict)) or isinstance(given, DataLoader):
        source = open_dataset(given)
    else:
        raise InputError(f"Data must be a path, tensors, a Dataset or a DataLoader, not {type(given).__name__}.")
    if not len(source):
        raise InputError(f"The data ({source.name}) holds no images.")
    source.normalised = per_channel(options.mean, options.std)
    if source.normalised and options.window:
        raise InputError("A window applies to a scan's own values, not to normalised ones.")

    def texts(values: Any, what: str) -> np.ndarray:
        count = len(getattr(source, "dataset", source))
        return np.array([str(value) for value in per_sample(values, count, what)])[source.ids]

    if options.groups is not None:
        source.groups = texts(options.groups, "groups")
    if options.by is not None:
        if not isinstance(options.by, Mapping):
            raise InputError("For tensors and Datasets, by takes {name: a value for each sample}.")
        source.strata = {str(name): texts(values, f"values of {name}") for name, values in options.by.items()}
    return source


def _open(options: Data) -> Source:
    given = options.source
    if shards := find_shards(given, options.split):
        return open_shards(shards, options)
    if isinstance(given, str | os.PathLike):
        return _open_path(Path(given).expanduser(), options)
    if isinstance(given, pd.DataFrame):
        allow(options, "a table", *TABLE_OPTIONS)
        return open_table(given, "DataFrame", options)
    return _open_memory(given, options)


def _patients(source: FileSource) -> np.ndarray | None:
    if not source.has_scans or not any(map(may_be_dicom, source.ids)):
        return None
    return patients(source.readable_file, len(source))


def open_source(options: Data) -> Source:
    if isinstance(options.source, Source):
        return options.source
    scaling = Scaling.of(options)
    source = _open(options)
    if source.groups is None and isinstance(source, FileSource) and (options.columns or {}).get("group", True):
        source.groups = _patients(source)
    source.box_format = Hints(role="truth", format=options.format).format
    source.ignore, source.states_orientation = void_values(options.ignore), options.orientation is not None
    if options.numbering is not None:
        check_choice("numbering", str(options.numbering), ("0", "1", "text"))
        source.numbering = str(options.numbering)
    source.scaling, source.pseudonymise, source.text_free = scaling, source.is_private(options), options.text_free
    for name, values in source.strata.items():
        check_levels(name, values)
    if source.pseudonymise:
        source.strata = pseudonymised_strata(source.strata, source.groups)
    return source
