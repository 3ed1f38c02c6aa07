"""Masks from files, as arrays of class numbers. Nothing here loads torch."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from assay.core.frames import Frame
from assay.data.headers import Unreadable, opened, turn_upright
from assay.data.paths import is_itk, is_nifti, scan_format
from assay.data.scans.itk import read_itk
from assay.data.scans.nifti import read_nifti
from assay.data.scans.raw import Raw

_DEEP_WHITE = 65535
_JPEG_NOISE = 64
"""How far from black and white JPEG leaves nearly every pixel of a binary mask."""
_MOST_COLOURS = 18
"""Cityscapes' palette, which has black at the end, is the shortest that is longer."""
_CITYSCAPES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light",
    20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car", 27: "truck",
    28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle",
}  # fmt: skip
"""The ids of the 19 classes that its benchmark scores. All others are void."""
CITYSCAPES_CLASSES = dict(enumerate(_CITYSCAPES.values()))


class MaskFile(NamedTuple):
    """(channels, ...) `values`, nearly always of one channel. A scan's mask has its `header`."""

    values: np.ndarray
    frame: Frame
    header: Raw | None = None


def class_numbers(values: np.ndarray) -> np.ndarray:
    """As uint8, or else as int16. 65,535 is white where it is the only value but 0, and otherwise -1, which is void."""
    if values.dtype in (np.uint8, bool):
        return values.astype(np.uint8, copy=False)
    whole = np.rint(values) if values.dtype.kind == "f" else values
    low, high = whole.min(), whole.max()
    if high == _DEEP_WHITE:
        is_binary = np.isin(whole, (0, _DEEP_WHITE)).all()
        return class_numbers(np.where(whole == _DEEP_WHITE, 255 if is_binary else -1, values.astype(np.float32)))
    if not -(2**15) <= low <= high < 2**15 - 1 or (whole is not values and np.abs(values - whole).max() > 1e-3):
        raise Unreadable("its mask must hold whole class numbers, below 32,767")
    return whole.astype(np.uint8 if low >= 0 and high <= 255 else np.int16)


def from_cityscapes_ids(values: np.ndarray) -> np.ndarray:
    table = np.full(256, 255, np.uint8)
    table[list(_CITYSCAPES)] = list(CITYSCAPES_CLASSES)
    return table[values.astype(np.uint8, copy=False)]


def _from_palette(image: Image.Image) -> np.ndarray:
    """A palette's indices are the classes, unless an encoder chose them, as it does for quantised pictures."""
    indices, palette = np.asarray(image), np.array(image.getpalette("RGB") or [0, 0, 0], np.uint8).reshape(-1, 3)
    if indices.max() >= len(palette):
        return indices
    used = np.flatnonzero(np.bincount(indices.ravel()))
    if (palette != palette[:, :1]).any():
        is_black = palette[used].max(axis=1) == 0
        if is_black[1:].any() and not is_black[0] and len(used) == len(palette) <= _MOST_COLOURS:
            raise Unreadable("its palette does not begin with black, so its indices may not be the classes")
        return indices
    levels = palette[used, 0]
    if (levels == used).all() or not palette.any():
        return indices
    if np.isin(palette, (0, 255)).all():
        return palette[indices, 0] // 255
    if levels[levels < 255].max(initial=0) < _JPEG_NOISE:
        return palette[indices, 0]
    if (np.diff(levels.astype(int)) > 0).all():
        return indices
    raise Unreadable("its palette is grey, but its levels and its indices are in different orders")


def _without_alpha(values: np.ndarray) -> np.ndarray:
    """One colour painted on a transparent ground is a binary mask. Otherwise what is transparent is background."""
    colours, opaque = values[..., :-1], values[..., -1] > 127
    if opaque.all():
        return colours
    painted = colours[opaque]
    is_class_number = len(painted) and (painted[0] == painted[0, 0]).all() and 0 < painted[0, 0] < _JPEG_NOISE
    if (painted == painted[:1]).all() and not is_class_number:
        return opaque[..., None]
    return colours * opaque[..., None]


def _from_jpeg(image: Image.Image) -> np.ndarray:
    levels = np.asarray(image.convert("L"))
    if np.mean((levels > _JPEG_NOISE) & (levels < 255 - _JPEG_NOISE)) > 0.05 or 0 < levels.max() < 255 - _JPEG_NOISE:
        raise Unreadable("JPEG does not keep class numbers, and it is not black and white; save it as PNG")
    return levels > 127


def _from_picture(image: Image.Image) -> np.ndarray:
    if image.format in ("JPEG", "MPO"):
        return _from_jpeg(image)
    if image.mode == "P":
        return _from_palette(image)
    values = np.atleast_3d(np.asarray(image))
    values = _without_alpha(values) if image.mode in ("LA", "RGBA") else values
    if (values[..., 1:3] != values[..., :1]).any():
        raise Unreadable("it is in colour; save it as class numbers, in grey or with a palette")
    return values[..., 0]


def _from_numpy(content: bytes) -> MaskFile:
    try:
        values = np.load(io.BytesIO(content), allow_pickle=False)
    except (ValueError, EOFError, MemoryError) as error:
        raise Unreadable("it is cut short, or is not a plain NumPy array") from error
    if values.ndim == 3 and 1 in (values.shape[0], values.shape[2]):
        values = values.squeeze(0 if values.shape[0] == 1 else 2)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise Unreadable(f"it must be one plane of class numbers, not {values.shape} of {values.dtype}")
    return MaskFile(class_numbers(values)[None], Frame(shape=values.shape))


def read_mask(file: Path | bytes) -> MaskFile:
    """A mask's class numbers, in the frame that its own file gives."""
    if isinstance(file, bytes) and file.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_numpy(file)
    if (is_nifti(file.name) or is_itk(file.name)) if isinstance(file, Path) else scan_format(file) == "nifti":
        raw = read_itk(file) if isinstance(file, Path) and is_itk(file.name) else read_nifti(file, as_stored=True)
        if raw.is_cropped and len(raw.values) > 1:
            raise Unreadable(f"its segments overlap in {len(raw.values)} layers; export it as a label map")
        return MaskFile(class_numbers(raw.values), raw.frame, raw)
    with opened(file) as image:
        frame, values = turn_upright(image), _from_picture(image)
    is_cityscapes = isinstance(file, Path) and file.name.endswith(("_gtFine_labelIds.png", "_gtCoarse_labelIds.png"))
    return MaskFile((from_cityscapes_ids(values) if is_cityscapes else class_numbers(values))[None], frame)
