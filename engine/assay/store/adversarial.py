"""Adversarial examples in a run folder, for others to check. docs/attacks.md describes the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from assay.store.files import atomic


@dataclass(frozen=True)
class ExampleWriter:
    """`ids` are the samples' names, as the run shows them."""

    folder: Path
    ids: np.ndarray

    def write(
        self, attack: str, budgets: Sequence[float], samples: np.ndarray, clean: np.ndarray, examples: np.ndarray
    ) -> None:
        """A file for each sample, so that neither ranks nor a restart change what is written."""
        (folder := self.folder / "adversarial" / attack).mkdir(parents=True, exist_ok=True)
        for sample, image, attacked in zip(samples, clean, examples, strict=True):
            with atomic(folder / f"{sample + 1:06}.npz") as partial, partial.open("wb") as file:
                np.savez(file, id=str(self.ids[sample]), budgets=budgets, clean=image, adversarial=attacked)
