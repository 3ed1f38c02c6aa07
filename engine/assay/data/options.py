"""`assay.Data`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, listing

TABLE_OPTIONS = ("split", "columns", "root", "by", "blank")


@dataclass(frozen=True)
class Data:
    """A data set, with options.

    Attributes:
        source: A folder, a table, a YOLO, VOC or COCO set, tar or Parquet shards, a NumPy file, tensors with or
            without labels, a Dataset or a DataLoader. Shards are a pattern, a list or a folder.
        split: The value of a table's ``split`` column, or a folder's subfolder, to use; ``"all"`` takes every one.
        columns: A table's own names for ``path``, ``label``, ``mask``, ``group``, ``split`` and ``attack_target``.
            A list for ``label`` names a column of 0 and 1 for each class of a multi-label model. None for a role
            says that the table has no such column. The fields of shards are named likewise, and one may be ``boxes``.
        unlabelled: Says that none of a table's other columns holds labels.
        blank: What an empty cell of a multi-label table means: 0 (absent) or -1 (unknown).
        numbering: How labels that are numbers count the model's outputs: from ``0``, from ``1``, or in the ``"text"``
            order that ImageFolder gives them. Unless it is stated, the first is tested against the others. In masks
            that count from 1, as ADE20K's do, 0 is void.
        root: The folder that a table's or COCO file's relative paths start from; by default its own.
        groups: For tensors and Datasets, one group (a patient, say) per sample. Intervals resample groups.
        mean: With `std`, how float images were already normalised. That is undone before perturbing.
        std: See `mean`.
        annotations: For a folder of images, its boxes: a folder of txt or XML files, or COCO JSON.
        metadata: For a set with boxes, a table with a row for each image, for its patient and the columns in `by`.
        masks: For a folder of images, the folder of their masks, where it is not found by itself.
        ignore: The value, or values, in masks that are void. So are negative ones, and 255 unless it is foreground.
        format: The layout of the boxes, where it is not the usual one; see `Engine.detections`.
        annotated_on: What boxes and masks were drawn on, where the files leave it open: the ``"upright"`` image, its
            array as ``"stored"``, or a copy of the size that the annotations have ``"stated"``.
        clean: For ImageNet-C, the folder of the uncorrupted images. For CIFAR-C, any data that has them in order.
        window: What brings a scan's values to [0, 1]: a preset such as ``"lung"``, (centre, width), a list of those
            for a channel each, ``"header"``, ``"minmax"`` or ``"percentile"``. CT needs one.
        bits: How many of a 16-bit picture's bits are used, such as 12.
        intercept: What to add to stored values to get Hounsfield units, such as -1024 for some 16-bit PNG files.
        spacing: The mm between pixels, for all axes or for each, in place of any in the files.
        orientation: The directions of a volume's axes: ``"RAS"`` (the default), other such codes, or ``"stored"``.
        series: In a tree of folders, take each folder of DICOM files as one volume.
        by: A table's columns to break results down by; for tensors and Datasets, ``{name: a value per sample}``.
        pseudonymise: Number the samples and groups in results and errors, instead of naming them. By default this is
            done for scans and for data with groups. `Engine.names` gives the key.
        text_free: Vouches that no image has text burnt into it, so that the report of such data may show them.
        skip_unreadable: Leave out files that cannot be read, and list them in the result, instead of stopping.
    """

    source: Any
    _: KW_ONLY
    split: str | None = None
    columns: Mapping[str, str | Sequence[str] | None] | None = None
    unlabelled: bool = False
    blank: int | None = None
    numbering: int | str | None = None
    root: str | Path | None = None
    groups: Sequence[Any] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    annotations: str | Path | None = None
    metadata: Any = None
    masks: str | Path | None = None
    ignore: int | Sequence[int] | None = None
    format: str | None = None
    annotated_on: str | None = None
    clean: Any = None
    window: str | Sequence[Any] | None = None
    bits: int | None = None
    intercept: float | None = None
    spacing: float | Sequence[float] | None = None
    orientation: str | None = None
    series: bool | None = None
    by: str | Sequence[str] | Mapping[str, Sequence[Any]] | None = None
    pseudonymise: bool | None = None
    text_free: bool = False
    skip_unreadable: bool = False


def allow(options: Data, kind: str, *allowed: str) -> None:
    """Refuse options that this kind of data would ignore."""
    names = (*TABLE_OPTIONS, "groups", "mean", "std", "clean", "annotations", "masks", "format", "series", "metadata")
    if idle := [name for name in names if name not in allowed and getattr(options, name) is not None]:
        raise InputError(f"The option {listing(idle)} does not apply to {kind}.")


def void_values(ignore: Any) -> tuple[int, ...]:
    values = () if ignore is None else tuple(ignore) if isinstance(ignore, Iterable) else (ignore,)
    if not all(isinstance(value, Integral) for value in values):
        raise InputError(f"ignore takes a whole number, or a list of them, not {ignore!r}.")
    return tuple(map(int, values))


def as_data(data: Any) -> Data:
    return data if isinstance(data, Data) else Data(data)
