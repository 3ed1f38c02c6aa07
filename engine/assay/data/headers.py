"""Opening image files, and what their headers say. Nothing here loads torch."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from assay.core.frames import EXIF_TURNS, NO_TURN, Frame, Turn

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 2**32
MAX_TEXT_BYTES = 2**31 - 1
"""For tables and label files, which take several times their size to parse."""
MOST_WHOLE = 2**26
"""A larger file is read only once its header has passed the limits."""


class Unreadable(Exception):
    """A file that gives no image. The message is the reason, without the path."""


def check_size(path: str | Path, most: int = MAX_FILE_BYTES) -> None:
    try:
        size = os.stat(path).st_size  # noqa: PTH116 - a Path for each of many files is slow
    except OSError as error:
        raise Unreadable(error.strerror) from error
    if size > most:
        raise Unreadable(f"its {size / 2**30:,.1f} GiB are over the limit of {most / 2**30:.0f} GiB")


def _turn_of(image: Image.Image) -> Turn:
    return EXIF_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), NO_TURN)


def turn_upright(image: Image.Image) -> Frame:
    """Decode an image, and apply its orientation. Looking for one takes longer than decoding a small image."""
    turn = _turn_of(image) if image.format == "TIFF" else NO_TURN  # Pillow turns a TIFF file itself, as it loads.
    image.load()
    if image.format not in ("JPEG", "PNG", "TIFF") or any(
        "exif" in str(key).lower() or "xmp" in str(key) for key in image.info
    ):
        turn = turn if image.format == "TIFF" else _turn_of(image)
        ImageOps.exif_transpose(image, in_place=True)
    return Frame(shape=(image.height, image.width), turn=turn)


@contextmanager
def opened(file: str | Path | bytes) -> Iterator[Image.Image]:
    """Open an image file, or its contents. Failures to read it, here or in the block, become `Unreadable`."""
    if isinstance(file, str | Path):
        check_size(file)
    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Unreadable(f"{image.width} x {image.height} is over the limit of {MAX_PIXELS:,} pixels")
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise Unreadable("it holds several frames")
            if len(image.getbands()) > 1 and any(";16" in str(tile.args) for tile in image.tile):
                raise Unreadable("16-bit colour would lose depth; pass it as a tensor")
            yield image
    except UnidentifiedImageError as error:
        raise Unreadable("not an image in a supported format") from error
    except Image.DecompressionBombError as error:  # Pillow's own limit is the higher, unless the caller lowered it.
        limit = min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))
        raise Unreadable(f"it is over the limit of {limit:,} pixels") from error
    except (OSError, SyntaxError, EOFError) as error:
        raise Unreadable(getattr(error, "strerror", None) or str(error)) from error


def picture_frame(file: str | Path | bytes) -> Frame:
    """What `turn_upright` would give, mostly without decoding."""
    with opened(file) as image:
        if image.format == "TIFF" or (image.format == "PNG" and _may_end_in_exif(image)):
            return turn_upright(image)
        # Asking a PNG with no EXIF before its pixels would decode it.
        turn = _turn_of(image) if image.format != "PNG" or "exif" in image.info else NO_TURN
        return Frame(shape=tuple(image.size[1 - axis] for axis in turn.order), turn=turn)


def _may_end_in_exif(image: Image.Image) -> bool:
    """A PNG file may keep its orientation in a text chunk, or after its pixels."""
    file: Any = image.fp  # type: ignore[attr-defined]
    file.seek(max(0, file.seek(0, os.SEEK_END) - 2**16))
    names = "".join(map(str, image.info)).lower().encode() + file.read()
    return any(mark in names for mark in (b"eXIf", b"type exif", b"adobe.xmp"))


def read_whole(path: str | Path) -> bytes | None:
    """A file's contents; None past `MOST_WHOLE` bytes, or if it cannot be read. A file object takes twice as long."""
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError:
        return None
    try:
        size = os.fstat(file).st_size
        return content if size <= MOST_WHOLE and len(content := os.read(file, size)) == size else None
    except OSError:
        return None
    finally:
        os.close(file)
