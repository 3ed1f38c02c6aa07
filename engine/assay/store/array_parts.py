"""Parts for the jobs that sum their samples up, instead of keeping records: what a few samples added, as arrays."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from assay.store.files import atomic


@dataclass(frozen=True)
class ArrayParts:
    """Immutable files in `folder`, each with the ``samples`` that it is about. Without a folder nothing is kept."""

    folder: Path | None

    def write(self, arrays: Mapping[str, Any]) -> None:
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            with atomic(self.folder / f"{uuid.uuid4().hex}.npz") as partial, partial.open("wb") as file:
                np.savez(file, **arrays)

    def read(self, done: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        """One part at a time, marking its samples in `done`. One that repeats a sample is passed over."""
        for path in sorted(self.folder.glob("*.npz")) if self.folder else ():
            with np.load(path, allow_pickle=False) as file:
                if not done[samples := file["samples"]].any():
                    done[samples] = True
                    yield dict(file)
