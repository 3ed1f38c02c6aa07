"""NIfTI files."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from assay.core.errors import import_extra
from assay.data.headers import Unreadable, check_size
from assay.data.scans.raw import Raw, check_voxels

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By the header's code for metres and for microns; anything else is mm."""


def read_nifti(path: Path) -> Raw:
    """The axes are nibabel's, and the slope and intercept are applied. A fourth axis becomes the channels."""
    nibabel = import_extra("nibabel", "medical")
    failures = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, zlib.error)
    check_size(path)
    try:
        image = nibabel.load(path, mmap=False)
        if not isinstance(image, nibabel.Nifti1Image):
            raise Unreadable(f"it is a {type(image).__name__}, which has no grid of voxels")
        if image.get_data_dtype().kind not in "iuf":
            raise Unreadable(f"its values are {image.header.get_value_label('datatype')}, not real numbers")
        check_voxels(math.prod(image.shape))
        return _raw(image, image.get_fdata(dtype=np.float32, caching="unchanged"))
    except (*failures, OSError, EOFError, ValueError) as error:
        raise Unreadable(getattr(error, "strerror", None) or "it is cut short, or is not NIfTI") from error


def _raw(image: Any, values: np.ndarray) -> Raw:
    if values.ndim < 2 or not values.size or sum(side > 1 for side in values.shape[3:]) > 1:
        raise Unreadable(f"its shape, {values.shape}, is not that of an image or a volume with channels")
    values = np.moveaxis(values.reshape(*(*values.shape, 1)[:3], -1), -1, 0)
    unit = _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    affine = np.diag([unit, unit, unit, 1]) @ image.affine
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    if values.shape[3] == 1:
        return Raw(values=values[..., 0], spacing=spacing[:2])
    # Without either code the header gives no directions, and nibabel's stand-in would mirror the volume.
    placed = image.header["sform_code"] or image.header["qform_code"]
    return Raw(values=values, spacing=spacing, affine=affine if placed else None, through=2)
