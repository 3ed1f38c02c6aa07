"""One file's way to a sample: decoding, which models can share, then each model's own resize."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from assay.core.calibration import Scan
from assay.core.preprocessing import Preprocessing
from assay.data.decode.images import from_levels, from_pillow, is_deep, resized
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.masks import read_mask
from assay.data.headers import Unreadable, opened, turn_upright
from assay.data.paths import is_dicom, is_nifti, is_picture
from assay.data.scans.dicom import read_dicom, read_series
from assay.data.scans.nifti import read_nifti
from assay.data.scans.raw import Raw, oriented
from assay.data.scans.windows import Scaling


class Decoded(NamedTuple):
    """A picture, its (h, w, c) 8-bit levels, or a scan's windowed pixels, at its own size."""

    content: Image.Image | np.ndarray | torch.Tensor
    scan: Scan
    notes: tuple[str, ...] = ()
    mask: torch.Tensor | None = None

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        if isinstance(self.content, np.ndarray):
            return from_levels(self.content[None], preprocessing)[0]
        if isinstance(self.content, Image.Image):
            return from_pillow(self.content, preprocessing)
        return resized(self.content[None], preprocessing)[0].numpy()


def _read(path: Path, scaling: Scaling) -> Image.Image | Raw:
    if is_picture(path.name):
        with opened(path) as image:
            turn_upright(image)
        deep = scaling.window and is_deep(image)
        return Raw(values=np.asarray(image, np.float32)[None]) if deep else image
    if is_nifti(path.name):
        return read_nifti(path)
    if path.is_dir():
        return read_series(path)
    if is_dicom(path):
        return read_dicom(path)
    raise Unreadable("not a picture, DICOM or NIfTI file" if path.exists() else "No such file or directory")


def decode(path: str, encoded: EncodedImage | None, mask: Path | None, scaling: Scaling) -> Decoded:
    """`encoded` is the file at `path`, if it is an ordinary JPEG or PNG file."""
    raw = None
    if encoded and (levels := encoded.decode()) is not None:
        decoded = Decoded(levels, scaling.as_made((encoded.height, encoded.width)))
    elif isinstance(content := _read(Path(path), scaling), Raw):
        decoded = Decoded(*scaling.apply(raw := oriented(content, scaling.orientation)))
    else:
        decoded = Decoded(content, scaling.as_made((content.height, content.width)))
    return decoded._replace(mask=read_mask(mask, decoded.scan.shape, raw, scaling.orientation)) if mask else decoded


class SharedDecoding:
    """Lets `readers` loaders, which go through the same samples in step, decode each once between them."""

    def __init__(self, readers: int) -> None:
        self._readers, self._lock = readers, threading.Lock()
        self._held: dict[int, tuple[Future[Decoded], int]] = {}

    def get(self, index: int, make: Callable[[], Decoded]) -> Decoded:
        with self._lock:
            future, served = self._held.pop(index, (Future(), 0))
            if served + 1 < self._readers:
                self._held[index] = future, served + 1
        if not served:
            try:
                future.set_result(make())
            except Exception as error:
                future.set_exception(error)
        return future.result()
