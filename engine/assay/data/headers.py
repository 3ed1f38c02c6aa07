"""Opening image files, and what their headers say. Nothing here loads torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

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


def turn_upright(image: Image.Image) -> None:
    """Decode an image, and apply its orientation. Looking for one takes longer than decoding a small image."""
    image.load()
    if image.format not in ("JPEG", "PNG") or any(
        "exif" in str(key).lower() or "xmp" in str(key) for key in image.info
    ):
        ImageOps.exif_transpose(image, in_place=True)


@contextmanager
def opened(file: str | Path | IO[bytes]) -> Iterator[Image.Image]:
    """Open an image file. Failures to read it, here or in the block, become `Unreadable`."""
    if isinstance(file, str | Path):
        check_size(file)
    try:
        with Image.open(file, formats=FORMATS) as image:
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


def upright_size(path: Path) -> tuple[int, int]:
    """Width and height, once the EXIF orientation is applied."""
    with opened(path) as image:
        # Asking a PNG with no EXIF before its pixels would decode it.
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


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
