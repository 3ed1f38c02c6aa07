"""The official ImageNet-C folder tree: ``[GROUP/]CORRUPTION/SEVERITY/WORDNET_ID/IMAGE``."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.core.hashing import digest
from assay.core.preprocessing import Preprocessing
from assay.data.paths import is_picture, list_files, short_name
from assay.data.sources.files import FileSource
from assay.data.sources.folders import open_folder

OFFICIAL = 1000, (224, 224)
"""ImageNet-C's number of classes, and the size of its images."""


def _folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if path.is_dir())


def find_corruptions(root: Path, names: Collection[str]) -> dict[str, Path]:
    """The folders of a tree, by corruption; none if `root` is not one. `assay perturb` marks its own output."""
    if not root.is_dir() or (root / "conditions.csv").exists():
        return {}
    tops = _folders(root)
    inside = [
        path for top in tops if top.name in ("noise", "blur", "weather", "digital", "extra") for path in _folders(top)
    ]
    found = {path.name: path for path in tops + inside if path.name in names and (path / "1").is_dir()}
    return {name: found[name] for name in names if name in found}


@dataclass(frozen=True)
class CorruptedTree:
    """The same images under each corruption and severity. `first` lists them, with their labels."""

    root: Path
    folders: dict[str, Path]
    first: FileSource

    @classmethod
    def open(cls, root: Path, folders: dict[str, Path]) -> "CorruptedTree":
        first = open_folder(next(iter(folders.values())) / "1", None)
        return cls(root, folders, replace(first, name=short_name(root)))

    @property
    def official(self) -> bool:
        """Whether it has ImageNet-C's classes and size of image, so that AlexNet's errors apply."""
        classes, (count, size) = set(self.first.labels or ()), OFFICIAL
        is_imagenet = len(classes) == count and all(re.fullmatch(r"n\d{8}", label) for label in classes)
        return is_imagenet and self.first.decoded(0).scan.shape == size

    @property
    def names(self) -> Collection[str]:
        return self.folders

    def versions(
        self, name: str, severities: Sequence[int], indices: np.ndarray, preprocessing: Preprocessing
    ) -> tuple[FileSource, Preprocessing]:
        """Some images at each severity in turn. They were cropped before they were corrupted, so they are not again."""
        ids = np.array([f"{severity}/{own}" for severity in severities for own in self.first.ids[indices]], object)
        files = FileSource(name=name, root=self.folders[name], ids=ids, keys=np.arange(len(ids)))
        return files, replace(preprocessing, resize=None)

    def level(self, name: str, severity: int) -> Path:
        return self.folders[name] / str(severity)

    def checked_digest(self, name: str, severities: Collection[int]) -> str:
        """Check that each severity holds every image, and hash the files' sizes; their contents run to 60 GB."""
        sizes = []
        for folder in (self.level(name, severity) for severity in severities):
            held = set(list_files(folder)) if folder.is_dir() else set()
            if missing := [path for path in self.first.ids if path not in held]:
                raise InputError(
                    f"{folder} lacks {count(len(missing), 'image')} that {self.first.root} has: {listing(missing, 3)}."
                )
            if extra := sorted(path for path in held.difference(self.first.ids) if is_picture(path)):
                raise InputError(
                    f"{self.first.root} lacks {count(len(extra), 'image')} that {folder} has: {listing(extra, 3)}."
                )
            sizes.append(np.array([(folder / path).stat().st_size for path in self.first.ids]))
        return digest(sizes)

    def originals(self, folder: str | Path) -> FileSource:
        """The uncorrupted images, found by file name anywhere under the folder, with the tree's labels."""
        clean = Path(folder).expanduser()
        if not clean.is_dir():
            raise InputError(f"{clean} is not a folder.")
        held = {PurePosixPath(path).stem: path for path in list_files(clean) if is_picture(path)}
        stems = [PurePosixPath(path).stem for path in self.first.ids]
        if len(set(stems)) < len(stems):
            raise InputError(
                f"File names repeat between the classes of {self.first.root}, so {clean} cannot be matched to it."
            )
        if missing := [stem for stem in stems if stem not in held]:
            raise InputError(f"{clean} lacks the originals of {count(len(missing), 'image')}: {listing(missing, 3)}.")
        return replace(self.first, root=clean, ids=np.array([held[stem] for stem in stems], object))
