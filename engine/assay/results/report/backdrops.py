"""What boxes and masks are drawn on when no loader is at hand. It loads no torch."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from assay.data.headers import Unreadable, opened


def photograph(file: Path) -> Image.Image | None:
    """Upright and in RGB; None if the file cannot be read."""
    with suppress(Unreadable), opened(file) as image:
        upright = ImageOps.exif_transpose(image)
        return (upright.point(lambda level: level / 257) if upright.mode.startswith("I") else upright).convert("RGB")
    return None


def canvas(size: Sequence[float] | np.ndarray) -> Image.Image:
    """A blank of that width and height's proportions."""
    width, height = np.maximum(1, 520 * np.divide(size, max(size))).astype(int).tolist()
    return Image.new("RGB", (width, height), "#2b3540")
