"""NIfTI files."""

import gzip
import io
import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from assay.core.errors import import_extra
from assay.data.headers import Unreadable, check_size
from assay.data.scans.raw import Raw, check_voxels

_MILLIMETRES = {1: 1000.0, 3: 0.001}
"""By the header's code for metres and for microns; anything else is mm."""


def _from_contents(nibabel: Any, content: bytes) -> Any:
    stream: Any = io.BufferedReader(io.BytesIO(content))
    for _ in range(2):  # webdataset's writer compresses every field that ends in .gz, even if it is compressed already.
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
    is_second = stream.peek(8)[4:8] == b"n+2\0"
    return (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(stream)


def read_nifti(file: Path | bytes, as_stored: bool = False) -> Raw:
    """The axes are nibabel's, and the slope and intercept are applied. A fourth axis becomes the channels.

    Values are float32, unless they are wanted `as_stored`.
    """
    nibabel = import_extra("nibabel", "medical")
    failures = (
        nibabel.filebasedimages.ImageFileError,
        nibabel.spatialimages.HeaderDataError,
        nibabel.wrapstruct.WrapStructError,
        zlib.error,
    )
    if isinstance(file, Path):
        check_size(file)
    try:
        image = nibabel.load(file, mmap=False) if isinstance(file, Path) else _from_contents(nibabel, file)
        if not isinstance(image, nibabel.Nifti1Image):
            raise Unreadable(f"it is a {type(image).__name__}, which has no grid of voxels")
        if image.get_data_dtype().kind not in "iuf":
            raise Unreadable(f"its values are {image.header.get_value_label('datatype')}, not real numbers")
        check_voxels(math.prod(image.shape))
        return _raw(
            image, np.asarray(image.dataobj) if as_stored else image.get_fdata(dtype=np.float32, caching="unchanged")
        )
    except (*failures, OSError, EOFError, ValueError) as error:
        raise Unreadable(getattr(error, "strerror", None) or "it is cut short, or is not NIfTI") from error


def _affine(image: Any, axes: int) -> tuple[np.ndarray, str | None]:
    """In the header's unit, and why its spacing is in doubt. The sform and pixdim each give one, and may disagree.

    Steps of exactly 1 are what a writer leaves when it was given none, so the other is then believed.
    """
    affine, stated = image.affine.copy(), np.abs(image.header["pixdim"][1 : 1 + axes]).astype(float)
    own = np.linalg.norm(affine[:3, :axes], axis=0)
    if np.allclose(own, stated, rtol=0.01) or np.isin(stated, (0, 1)).all():
        return affine, None
    if not np.allclose(own, 1):
        sides = (" x ".join(f"{side:.3g}" for side in each) for each in (own, stated))
        return affine, "its header gives two spacings, {} and {}".format(*sides)
    if image.header["qform_code"]:
        return image.get_qform(), None
    affine[:3, :axes] *= stated
    return affine, None


def _raw(image: Any, values: np.ndarray) -> Raw:
    if values.ndim < 2 or not values.size or sum(side > 1 for side in values.shape[3:]) > 1:
        raise Unreadable(f"its shape, {values.shape}, is not that of an image or a volume with channels")
    values = np.moveaxis(values.reshape(*(*values.shape, 1)[:3], -1), -1, 0)
    flat, unit = values.shape[3] == 1, _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1.0)
    affine, doubt = _affine(image, 2 if flat else 3)
    affine = np.diag([unit, unit, unit, 1]) @ affine
    spacing = tuple(np.linalg.norm(affine[:3, :3], axis=0).tolist())
    # Without either code the header gives no directions, and nibabel's stand-in would mirror the volume.
    placed = image.header["sform_code"] or image.header["qform_code"]
    raw = Raw(values=values, spacing=spacing, doubt=doubt, affine=affine if placed else None, through=2, text_free=True)
    if not flat:
        return raw
    # ITK writes a picture with its columns first, and says that both axes run backwards.
    by_itk = placed and not raw.frame.has_a_place and (affine.diagonal()[:2] < 0).all()
    return replace(
        raw,
        values=values[..., 0],
        spacing=spacing[:2],
        through=0,
        rows_first=False if by_itk else None,
        text_free=False,
    )
