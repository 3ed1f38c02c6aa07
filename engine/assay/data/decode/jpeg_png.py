"""Ordinary JPEG and PNG files: whole, upright and 8-bit, in grey or RGB. Nearly all pictures are.

Any decoder gives their pixels as Pillow would. So they go to DALI, or straight to libjpeg-turbo and libpng, without
the Python that Pillow runs for each file: it takes longer than a small file's decoding, and it holds the GIL.
"""

import re
import struct
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from assay.data import headers

_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_FRAMES = (0xC0, 0xC1, 0xC2)
"""JPEG's markers for baseline, extended and progressive frames."""
_XMP_TURNED = re.compile(rb'tiff:Orientation(="|>)[^1]')
_HARMLESS_CHUNKS = {b"IHDR", b"IDAT", b"pHYs", b"sRGB", b"gAMA", b"tIME"}


class EncodedImage(NamedTuple):
    encoded: bytes
    height: int
    width: int
    grey: bool

    def decode(self) -> np.ndarray | None:
        """(h, w, c) levels; None if the file is damaged, for Pillow to say how."""
        decode = imagecodecs.jpeg_decode if self.encoded.startswith(_JPEG) else imagecodecs.png_decode
        try:
            return decode(self.encoded).reshape(self.height, self.width, -1)
        except (RuntimeError, ValueError):
            return None


def _turned(segment: bytes) -> bool:
    if not segment.startswith(b"Exif\0\0"):
        return bool(_XMP_TURNED.search(segment))
    (exif := Image.Exif()).load(segment)
    return exif.get(ExifTags.Base.Orientation, 1) != 1


def _jpeg(encoded: bytes) -> EncodedImage | None:
    at, found = 2, None
    while (marker := encoded[at + 1]) != 0xDA:
        end = at + 2 + (encoded[at + 2] << 8 | encoded[at + 3])
        if encoded[at] != 0xFF or marker == 0xFF or (marker == 0xE1 and _turned(encoded[at + 4 : end])):
            return None
        if marker in _FRAMES:
            depth, height, width, channels = struct.unpack_from(">BHHB", encoded, at + 4)
            found = EncodedImage(encoded, height, width, channels == 1) if depth == 8 and channels in (1, 3) else None
        at = end
    return found if encoded.endswith(b"\xff\xd9") else None


def _png(encoded: bytes) -> EncodedImage | None:
    at = 8
    while (chunk := struct.unpack_from(">I4s", encoded, at))[1] != b"IEND":
        text = chunk[1] == b"tEXt" and not encoded.startswith((b"Raw profile", b"exif", b"XML:"), at + 8)
        if chunk[1] not in _HARMLESS_CHUNKS and not text:
            return None
        at += 12 + chunk[0]
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2xB", encoded, 16)
    return (
        EncodedImage(encoded, height, width, colour == 0)
        if depth == 8 and colour in (0, 2) and not interlaced
        else None
    )


def parse_header(encoded: bytes) -> EncodedImage | None:
    """None for any other file, and for one that is over the limit."""
    try:
        found = _jpeg(encoded) if encoded.startswith(_JPEG) else _png(encoded) if encoded.startswith(_PNG) else None
    except (IndexError, OSError, SyntaxError, ValueError, struct.error):
        return None
    return found if found and 0 < found.height * found.width <= headers.MAX_PIXELS else None
