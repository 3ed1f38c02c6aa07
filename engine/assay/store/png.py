"""Lossless copies of pixels."""

from pathlib import Path

import numpy as np
from PIL import Image

from assay.core.errors import InputError
from assay.store.files import PARTIAL


def write_png(path: Path, pixels: np.ndarray) -> None:
    if pixels.ndim != 3 or len(pixels) not in ((1, 3) if pixels.dtype == np.uint8 else (1,)):
        raise InputError(f"PNG holds 8-bit grey or RGB, or 16-bit grey, not {pixels.dtype} of shape {pixels.shape}.")
    if pixels.dtype == np.int16:  # A mask, whose negative values are all void.
        pixels = np.maximum(pixels, -1).astype(np.uint16)
    elif pixels.dtype != np.uint8:
        pixels = np.rint(pixels * 65535).astype(np.uint16)
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels[0]) if len(pixels) == 1 else Image.merge("RGB", [*map(Image.fromarray, pixels)])
    image.save(partial := path.with_name(path.name + PARTIAL), "PNG", compress_level=1)
    partial.replace(path)
