"""Saved true and predicted masks, paired by name and brought onto one grid. Nothing here loads torch."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from assay.core.errors import InputError, listing
from assay.core.frames import Misfit, mask_onto
from assay.data.decode.mask_files import CITYSCAPES_CLASSES, MaskFile, class_numbers, from_cityscapes_ids, read_mask
from assay.data.headers import Unreadable
from assay.data.mask_pairs import mask_files, partners
from assay.data.paths import is_picture, printable, short_name
from assay.data.scans.raw import sheared_basis


class MaskPair(NamedTuple):
    """`steps` are the grid's spacing or basis, if it has one. `through` is a volume's axis across the slices."""

    truth: np.ndarray
    predicted: np.ndarray
    steps: Sequence[float] | np.ndarray | None = None
    through: int = 0


def _one_channel(file: Path, side: str) -> MaskFile:
    try:
        if len((mask := read_mask(file)).values) > 1:
            raise Unreadable(f"it has {len(mask.values)} channels; save it as one map of class numbers")
    except Unreadable as error:
        raise Unreadable(f"its {side}: {error}") from error
    return mask


def _from_files(truth_file: Path, predicted_file: Path, annotated_on: str | None, has_spacing: bool) -> MaskPair:
    truth, predicted = _one_channel(truth_file, "truth"), _one_channel(predicted_file, "prediction")
    try:
        values = mask_onto(predicted.values[0], predicted.frame, truth.frame, annotated_on)
    except Misfit as error:
        raise Unreadable(f"its prediction does not fit its truth: {error}") from error
    if "_gtFine_" in truth_file.name and len(CITYSCAPES_CLASSES) <= values[values < 255].max(initial=0):
        values = from_cityscapes_ids(values)  # As Cityscapes' server takes them.
    if (header := truth.header) is None:
        return MaskPair(truth.values[0], values)
    if header.doubt and not has_spacing:
        raise Unreadable(f"{header.doubt}; give the right one with --spacing")
    basis = sheared_basis(header)
    return MaskPair(truth.values[0], values, header.spacing if basis is None else basis, header.through)


def _from_arrays(truth: Any, predicted: Any) -> MaskPair:
    masks = [
        class_numbers(np.asarray(own.detach().cpu() if hasattr(own, "detach") else own)) for own in (truth, predicted)
    ]
    masks = [mask[0] if mask.ndim > 2 and len(mask) == 1 else mask for mask in masks]
    if masks[0].shape != masks[1].shape or masks[0].ndim not in (2, 3):
        raise Unreadable(f"its masks need one shape, of two or three axes, not {masks[0].shape} and {masks[1].shape}")
    return MaskPair(masks[0], masks[1])


@dataclass(frozen=True, kw_only=True)
class SavedMasks:
    """Cases with their files or arrays. `names` and `ignore` are what the data itself says of its classes."""

    title: str
    ids: list[str]
    truth: Any
    predictions: Any
    is_private: bool = False
    names: dict[int, str] | None = None
    ignore: list[int] = field(default_factory=list)
    has_background: bool = True

    def pair(self, index: int, annotated_on: str | None, has_spacing: bool) -> MaskPair:
        truth, predicted = self.truth[index], self.predictions[index]
        return (
            _from_files(truth, predicted, annotated_on, has_spacing)
            if isinstance(truth, Path)
            else _from_arrays(truth, predicted)
        )


def _nnunet_labels(folders: Sequence[Path]) -> tuple[dict[int, str] | None, list[int]]:
    """The class names and the void label in a ``dataset.json``, as nnU-Net and the Decathlon write it."""
    for file in (folder / "dataset.json" for folder in folders):
        try:
            labels = json.loads(file.read_bytes())["labels"] if file.is_file() else {}
            pairs = [(key, value) if isinstance(value, str) else (value, key) for key, value in labels.items()]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot read the labels in {file}: {error!r}.") from error
        if pairs and all(str(number).isdecimal() for number, _ in pairs):  # Regions of several values name no class.
            names = {int(number): name for number, name in pairs}
            return {at: name for at, name in names.items() if name != "ignore"}, [
                at for at in names if names[at] == "ignore"
            ]
    return None, []


def _listed(path: Path) -> tuple[Path, list[str]]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    root, names = (path, mask_files(path)) if path.is_dir() else (path.parent, [path.name])
    if not names:
        raise InputError(f"{path} holds no masks. Assay reads pictures, NIfTI, NRRD and MetaImage files.")
    return root, names


def _open_files(truth: Path, predictions: Path, only_predicted: bool, pseudonymise: bool | None) -> SavedMasks:
    (root, names), (other_root, others) = _listed(truth), _listed(predictions)
    is_private = not all(map(is_picture, names)) if pseudonymise is None else pseudonymise
    ids = [f"sample-{at:06}" if is_private else printable(name) for at, name in enumerate(names, 1)]
    found: list[str | None] = list(others) if truth.is_file() and predictions.is_file() else partners(names, others)
    if (missing := [own for own, other in zip(ids, found, strict=True) if other is None]) and (
        not only_predicted or not any(found)
    ):
        raise InputError(
            f"{predictions} has no mask of the same name for {len(missing):,} of the {len(ids):,} cases: "
            f"{listing(missing, 3)}. To score only those that it has, as for one fold, use --only-predicted."
        )
    if truth.is_dir() and (extra := len(set(others) - set(found))):
        raise InputError(f"{extra:,} of the masks in {predictions} have none of the same name in {truth}.")
    is_cityscapes, used = "_gtFine_" in names[0], [at for at, other in enumerate(found) if other]
    classes, ignore = (
        (CITYSCAPES_CLASSES, []) if is_cityscapes else _nnunet_labels([other_root, root, root.absolute().parent])
    )
    return SavedMasks(
        title="Predicted masks against pseudonymised data"
        if is_private
        else f"{short_name(predictions)} against {short_name(truth)}",
        ids=[ids[at] for at in used],
        truth=[root / names[at] for at in used],
        predictions=[other_root / other for other in found if other],
        is_private=is_private,
        names=classes,
        ignore=ignore,
        has_background=not is_cityscapes,
    )


def open_saved_masks(truth: Any, predictions: Any, only_predicted: bool, pseudonymise: bool | None) -> SavedMasks:
    are_paths = [isinstance(own, str | os.PathLike) for own in (truth, predictions)]
    if all(are_paths):
        return _open_files(Path(truth).expanduser(), Path(predictions).expanduser(), only_predicted, pseudonymise)
    if any(are_paths) or not all(hasattr(own, "__len__") for own in (truth, predictions)):
        raise InputError("The truth and the predictions must be two folders, two files, or two sequences of arrays.")
    if len(truth) != len(predictions) or not len(truth):
        raise InputError(f"There are {len(truth):,} true masks and {len(predictions):,} predicted ones.")
    return SavedMasks(
        title=f"{len(truth):,} predicted masks",
        ids=list(map(str, range(len(truth)))),
        truth=truth,
        predictions=predictions,
    )
