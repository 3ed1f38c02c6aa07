"""CIFAR-10-C and CIFAR-100-C: ``labels.npy``, and for each corruption an array with its five severities in a row."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from assay.core.errors import InputError
from assay.core.hashing import digest
from assay.core.preprocessing import Preprocessing
from assay.data.options import as_data
from assay.data.paths import short_name
from assay.data.sources.base import Source
from assay.data.sources.memory import open_arrays
from assay.data.sources.registry import open_source

_SEVERITIES = 5


def find_arrays(root: Path, names: Collection[str]) -> dict[str, Path]:
    """The files by corruption; none if `root` is not such a folder."""
    files = {name: root / f"{name}.npy" for name in names} if (root / "labels.npy").is_file() else {}
    return {name: file for name, file in files.items() if file.is_file()}


def _mapped(file: Path) -> np.ndarray:
    try:
        return np.load(file, mmap_mode="c")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from error


@dataclass(frozen=True)
class CorruptedArrays:
    """`arrays` are (severities, images, channels, height, width). `first` lists the images, with their labels."""

    root: Path
    arrays: dict[str, np.ndarray]
    first: Source

    @classmethod
    def open(cls, root: Path, files: dict[str, Path]) -> "CorruptedArrays":
        labels, arrays = _mapped(root / "labels.npy").ravel(), {name: _mapped(file) for name, file in files.items()}
        count = len(labels) // _SEVERITIES
        if not count or not np.array_equal(labels, np.tile(labels[:count], _SEVERITIES)):
            raise InputError(f"{root / 'labels.npy'} should hold the same labels five times, once for each severity.")
        shape = (len(labels), *next(iter(arrays.values())).shape[1:3], 3)
        for name, array in arrays.items():
            if array.shape != shape or array.dtype != np.uint8:
                raise InputError(f"{files[name]} should be uint8 of shape {shape}, not {array.dtype} of {array.shape}.")
            arrays[name] = np.moveaxis(array, 3, 1).reshape(_SEVERITIES, count, 3, *shape[1:3])
        return cls(
            root, arrays, replace(open_arrays(next(iter(arrays.values()))[0], labels[:count]), name=short_name(root))
        )

    @property
    def names(self) -> Collection[str]:
        return self.arrays

    def checked_digest(self, name: str, severities: Collection[int]) -> str:
        return digest(np.moveaxis(self.arrays[name][severity - 1], 1, 3).ravel() for severity in severities)

    def originals(self, clean: Any) -> Source:
        """The uncorrupted images, as any data that has them in the same order."""
        source = open_source(as_data(clean))
        labels = source.labels or getattr(getattr(source, "dataset", None), "targets", None)
        if len(source) != len(self.first) or (labels is not None and list(labels) != self.first.labels):
            raise InputError(
                f"The clean data must be the {len(self.first):,} test images in the order of labels.npy, "
                f"but {source.name} has {'other labels' if len(source) == len(self.first) else f'{len(source):,}'}."
            )
        return replace(source, labels=self.first.labels) if source.is_stored else source

    def versions(
        self, name: str, severities: Sequence[int], indices: np.ndarray, preprocessing: Preprocessing
    ) -> tuple[Source, Preprocessing]:
        """Some images at each severity in turn, and how they are to be fitted to the model."""
        return open_arrays(
            np.concatenate([self.arrays[name][at - 1, indices] for at in severities]), None
        ), preprocessing
