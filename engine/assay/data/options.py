"""`assay.Data`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Data:
    """A data set, with options.

    Attributes:
        source: A folder, a table, a YOLO, VOC or COCO set, tensors with or without labels, a Dataset or a DataLoader.
        split: The value of a table's ``split`` column, or a folder's subfolder, to use; ``"all"`` takes every one.
        columns: A table's own names for ``path``, ``label``, ``group``, ``split`` and ``attack_target``.
        root: The folder that a table's or COCO file's relative paths start from; by default its own.
        groups: For tensors and Datasets, one group (a patient, say) per sample. Intervals resample groups.
        mean: With `std`, how float images were already normalised. That is undone before perturbing.
        std: See `mean`.
        annotations: For a folder of images, its boxes: a folder of txt or XML files, or COCO JSON.
        format: The layout of boxes in txt files, where their values leave it open; see `Engine.detections`.
        clean: For an ImageNet-C tree, the folder of the uncorrupted images.
        skip_unreadable: Leave out files that cannot be read, and list them in the result, instead of stopping.
    """

    source: Any
    _: KW_ONLY
    split: str | None = None
    columns: dict[str, str] | None = None
    root: str | Path | None = None
    groups: Sequence[Any] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    annotations: str | Path | None = None
    format: str | None = None
    clean: str | Path | None = None
    skip_unreadable: bool = False
