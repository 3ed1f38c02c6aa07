"""Images in NumPy's files: generators' samples, MedMNIST and Keras's data sets."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from assay.core.errors import InputError, listing, unknown

ARRAY_FILES = (".npy", ".npz")
FAILURES = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error)
_MOST_UNPACKED = 2**35
_PAIRS = {"arr_0": "arr_1", "images": "labels", "image": "label", "imgs": "labels", "x": "y", "data": "labels"}
"""The usual names of images, with those of their labels."""


def read_array(path: Path) -> np.ndarray:
    """A ``.npy`` file, mapped into memory."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except FAILURES as error:
        raise InputError(f"Cannot read the array in {path}: {error}") from error


def _channel_first(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        return images[:, None]
    is_last = images.ndim == 4 and images.shape[3] in (1, 3) and images.shape[1] not in (1, 3)
    return images.transpose(0, 3, 1, 2) if is_last else images


def _chosen(path: Path, keys: Sequence[str], split: str | None) -> tuple[str, str | None]:
    """The names of the images and of their labels. A split is what else a name holds, as in ``x_test``."""
    own, found = {key.lower(): key for key in keys}, dict[str, list[tuple[str, str | None]]]()
    for key in own:
        for images, labels in _PAIRS.items():
            if key == images or key.startswith(f"{images}_") or key.endswith(f"_{images}"):
                before, _, after = key.partition(images) if key.startswith(images) else key.rpartition(images)
                found.setdefault((before + after).strip("_"), []).append((own[key], own.get(before + labels + after)))
    if not found and len(keys) == 1:
        found = {"": [(keys[0], None)]}
    if split is not None and split not in found:
        raise unknown("split", split, filter(None, found))
    if split is None and len(found) > 1:
        raise InputError(f"{path} holds the splits {listing(found)}. Choose one with --split (assay.Data(split=...)).")
    if len(pairs := found.get(split or next(iter(found), ""), [])) != 1:
        raise InputError(f"{path} holds {listing(keys) or 'nothing'}. Call the arrays images and labels.")
    return pairs[0]


def read_images(path: Path, split: str | None) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """Channel-first images, with their labels or masks if the file has them."""
    if path.suffix.lower() == ".npy":
        if split is not None:
            raise InputError(f"{path} holds one array, and no splits.")
        return _channel_first(read_array(path))
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_UNPACKED:
                raise InputError(
                    f"{path} unpacks to over the limit of 32 GiB. Save it as .npy, which is read in parts."
                )
        with np.load(path, allow_pickle=False) as file:
            images, labels = _chosen(path, list(file), split)
            return _channel_first(file[images]) if labels is None else (_channel_first(file[images]), file[labels])
    except InputError:
        raise
    except FAILURES as error:
        raise InputError(f"Cannot read the arrays in {path}: {error}") from error
