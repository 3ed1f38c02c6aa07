"""The report's pictures."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from assay.core.overlay import COLOURS, Mark, Outlines

_CLASS_COLOURS = np.array([[255, 90, 60], [60, 180, 255], [255, 210, 30], [25, 195, 125], [200, 125, 255]])


def _with_masks(image: Image.Image, masks: Outlines) -> Image.Image:
    """The prediction as a tint, and the truth as a white line."""
    truth, predicted = (
        np.asarray(Image.fromarray(mask).resize(image.size, Image.Resampling.NEAREST)) for mask in masks[:2]
    )
    tint = _CLASS_COLOURS[(predicted.astype(int) - 1) % len(_CLASS_COLOURS)]
    levels = np.where(predicted[..., None] > 0, 0.55 * np.asarray(image) + 0.45 * tint, np.asarray(image))
    levels[(np.diff(truth, axis=0, append=truth[-1:]) | np.diff(truth, axis=1, append=truth[:, -1:])) != 0] = 255
    return Image.fromarray(levels.astype(np.uint8))


def picture(image: Image.Image, marks: Sequence[Mark] | Outlines | None = None) -> bytes:
    """An RGB image as JPEG, at a size fit for a page, with its boxes or masks drawn."""
    least, most = (160, 320) if marks is None or isinstance(marks, Outlines) else (360, 520)
    if (factor := -(-least // max(image.size))) > 1:
        image = image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    image.thumbnail((most, most))
    if isinstance(marks, Outlines):
        image, marks = _with_masks(image, marks), ()
    pen = ImageDraw.Draw(image)
    for mark in marks or ():
        box = [min(max(share, 0), 1) * (side - 1) for share, side in zip(mark.box, image.size * 2, strict=True)]
        pen.rectangle(box, outline=COLOURS[mark.kind], width=1 if mark.kind == "truth" else 2)
        if mark.text:
            text, font = mark.text.partition("\n")[0][-36:], ImageFont.load_default(13 if box[2] - box[0] >= 30 else 10)
            left = max(0, min(box[0] + 3, image.width - pen.textlength(text, font)))
            pen.text((left, box[1] + 1), text, COLOURS[mark.kind], font, stroke_width=1, stroke_fill="black")
    image.save(encoded := io.BytesIO(), "JPEG", quality=85, subsampling=2 if marks is None else 0)
    return encoded.getvalue()
