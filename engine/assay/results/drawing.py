"""The report's pictures."""

import io
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from assay.overlay import COLOURS, Mark


def picture(image: Image.Image, marks: Sequence[Mark] | None = None) -> bytes:
    """An RGB image as JPEG, at a size fit for a page, with its boxes drawn if it is a detector's."""
    least, most = (160, 320) if marks is None else (360, 520)
    if (factor := -(-least // max(image.size))) > 1:
        image = image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    image.thumbnail((most, most))
    pen = ImageDraw.Draw(image)
    for mark in marks or ():
        box = [min(max(share, 0), 1) * (side - 1) for share, side in zip(mark.box, image.size * 2, strict=True)]
        pen.rectangle(box, outline=COLOURS[mark.kind], width=1 if mark.kind == "truth" else 2)
        if mark.text and box[2] - box[0] >= 30:
            text, font = mark.text.partition("\n")[0][:30], ImageFont.load_default(13)
            pen.text((box[0] + 3, box[1] + 1), text, COLOURS[mark.kind], font, stroke_width=1, stroke_fill="black")
    image.save(encoded := io.BytesIO(), "JPEG", quality=85, subsampling=2 if marks is None else 0)
    return encoded.getvalue()
