"""From whatever the user passed as `data` to a source."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from assay.data.detection_sets import open_detection_set
from assay.data.files import FileSource, file_keys
from assay.data.folders import open_folder
from assay.data.listing import IMAGE_SUFFIXES, short_name
from assay.data.memory import open_arrays, open_dataset, per_sample
from assay.data.options import Data
from assay.data.source import Source
from assay.data.tables import open_table
from assay.errors import InputError, listing
from assay.preprocessing import per_channel

_TABLES = (".csv", ".tsv", ".txt", ".parquet")


def allow(options: Data, kind: str, *allowed: str) -> None:
    """Refuse options that this kind of data would ignore."""
    names = ("split", "columns", "root", "groups", "mean", "std", "clean", "annotations", "format")
    if idle := [name for name in names if name not in allowed and getattr(options, name) is not None]:
        raise InputError(f"The option {listing(idle)} does not apply to {kind}.")


def _open_path(path: Path, options: Data) -> Source:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if source := open_detection_set(path, options):
        allow(options, "a data set with boxes", "split", "root", "annotations", "format")
        return source
    if path.is_dir():
        allow(options, "a folder", "split")
        return open_folder(path, options.split)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        allow(options, "one image")
        ids = np.array([path.name], object)
        return FileSource(name=short_name(path), root=path.parent, ids=ids, keys=file_keys(ids))
    if path.suffix.lower() not in _TABLES:
        raise InputError(f"{path} is not a folder, an image or a table ({', '.join(_TABLES)}).")
    allow(options, "a table", "split", "columns", "root")
    return open_table(path, options)


def _open_memory(given: Any, options: Data) -> Source:
    allow(options, "tensors and Datasets", "groups", "mean", "std")
    arrays = (torch.Tensor, np.ndarray)
    source: Source
    if isinstance(given, arrays):
        source = open_arrays(given, None)
    elif isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], arrays) and np.ndim(given[1]) < 3:
        source = open_arrays(*given)
    elif isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], list):
        labels = per_sample(given[1], len(given[0]), "labels")
        source = replace(open_dataset(list(zip(given[0], labels, strict=True))), labels=labels)
    elif (hasattr(given, "__getitem__") and not isinstance(given, dict)) or isinstance(
        given, torch.utils.data.DataLoader
    ):
        source = open_dataset(given)
    else:
        raise InputError(f"Data must be a path, tensors, a Dataset or a DataLoader, not {type(given).__name__}.")
    if not len(source):
        raise InputError("The data holds no images.")
    source.normalised = per_channel(options.mean, options.std)
    if options.groups is not None:
        count = len(getattr(source, "dataset", source))
        source.groups = np.array([str(group) for group in per_sample(options.groups, count, "groups")])[source.ids]
    return source


def open_source(options: Data) -> Source:
    given = options.source
    if isinstance(given, Source):
        return given
    if isinstance(given, str | os.PathLike):
        return _open_path(Path(given).expanduser(), options)
    if isinstance(given, pd.DataFrame):
        allow(options, "a table", "split", "columns", "root")
        return open_table(given, options)
    return _open_memory(given, options)
