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
from assay.core.frames import Ambiguous, Frame, Misfit, mask_onto
from assay.core.preprocessing import Preprocessing
from assay.data.decode.images import from_levels, from_pillow, is_deep, resized
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.mask_files import read_mask
from assay.data.decode.masks import as_mask
from assay.data.headers import Unreadable, opened, turn_upright
from assay.data.paths import is_dicom, is_itk, is_nifti, is_picture, scan_format
from assay.data.scans.dicom import read_dicom, read_series
from assay.data.scans.itk import read_itk
from assay.data.scans.nifti import read_nifti
from assay.data.scans.raw import Raw, oriented
from assay.data.scans.windows import Scaling


class Decoded(NamedTuple):
    """A picture, its (h, w, c) 8-bit levels, or a scan's windowed pixels, at its own size.

    An ordinary JPEG or PNG file has no `frame`, since its array lies as the file holds it.
    """

    content: Image.Image | np.ndarray | torch.Tensor
    scan: Scan
    notes: tuple[str, ...] = ()
    mask: torch.Tensor | None = None
    frame: Frame | None = None

    @property
    def has_16_bits(self) -> bool:
        """Whether it is a picture whose white is taken to be 65,535."""
        return isinstance(self.content, Image.Image) and self.content.mode.startswith("I")

    def pixels(self, preprocessing: Preprocessing) -> np.ndarray:
        if isinstance(self.content, np.ndarray):
            return from_levels(self.content[None], preprocessing)[0]
        if isinstance(self.content, Image.Image):
            return from_pillow(self.content, preprocessing)
        return resized(self.content[None], preprocessing)[0].numpy()


def _read_scan(file: str | bytes) -> Raw:
    if isinstance(file, bytes):
        return read_dicom(file) if scan_format(file) == "dicom" else read_nifti(file)
    path = Path(file)
    if is_nifti(path.name):
        return read_nifti(path)
    if is_itk(path.name):
        return read_itk(path)
    if path.is_dir():
        return read_series(path)
    if is_dicom(path):
        return read_dicom(path)
    raise Unreadable("not a picture, or a scan in a supported format" if path.exists() else "No such file or directory")


def decode(file: str | bytes, encoded: EncodedImage | None, scaling: Scaling) -> Decoded:
    """`file` is a path, or a file's contents. `encoded` is the same, if it is an ordinary JPEG or PNG file."""
    if encoded and (levels := encoded.decode()) is not None:
        return Decoded(levels, scaling.as_made((encoded.height, encoded.width)))
    if not is_picture(file) if isinstance(file, str) else scan_format(file):
        raw = oriented(_read_scan(file), scaling.orientation)
    else:
        with opened(file) as image:
            frame = turn_upright(image)
        if not ((scaling.window or scaling.bits) and is_deep(image)):
            return Decoded(image, scaling.as_made(frame.shape), frame=frame)
        raw = scaling.of_levels(np.asarray(image, np.float32)[None], frame.turn)
    return Decoded(*scaling.apply(raw), frame=raw.frame)


def with_mask(
    decoded: Decoded, file: Path | bytes, annotated_on: str | None, evidence: Callable[[], str | None]
) -> Decoded:
    """Read a sample's mask onto its grid. `evidence` gives what the data's other masks show that they were drawn on."""
    image = decoded.frame or Frame(shape=decoded.scan.shape)
    try:
        values, frame, _ = read_mask(file)
        try:
            placed = [mask_onto(own, frame, image, annotated_on) for own in values]
        except Ambiguous:
            placed = [mask_onto(own, frame, image, evidence()) for own in values]
    except (Unreadable, Misfit) as error:
        raise Unreadable(f"its mask: {error}") from error
    return decoded._replace(mask=as_mask(np.stack(placed) if len(placed) > 1 else placed[0], image.shape))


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
