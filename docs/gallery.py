"""Draws gallery.png: every perturbation at severity 3, on a scene painted here."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import assay

SIDE, COLUMNS, CAPTION = 128, 8, 20


def scene() -> Image.Image:
    sky = np.linspace([60, 110, 200], [235, 215, 190], 4 * SIDE).astype(np.uint8)
    image = Image.fromarray(sky[:, None].repeat(4 * SIDE, axis=1))
    pen = ImageDraw.Draw(image)
    pen.ellipse((380, 50, 470, 140), "#ffe08a")
    pen.ellipse((-200, 330, 420, 760), "#3f8a4c")
    pen.ellipse((200, 370, 760, 760), "#2e6b3c")
    pen.rectangle((110, 240, 310, 400), "#e9e1d3")
    pen.polygon([(85, 245), (210, 130), (335, 245)], "#a8402f")
    for left in (130, 245):
        pen.rectangle((left, 270, left + 45, 320), "#24405e")
    pen.rectangle((190, 315, 230, 400), "#5b3a24")
    for left in range(330, 512, 24):
        pen.rectangle((left, 380, left + 10, 450), "white")
    return image.reduce(4)


def main() -> None:
    engine, clean = assay.Engine(), scene()
    pixels = torch.tensor(np.array(clean)).permute(2, 0, 1)
    tiles = {"clean": clean}
    for entry in engine.catalogue().itertuples():
        if not entry.unit.startswith("budget") and entry.name != "thick_slices":
            tiles[entry.name] = Image.fromarray(engine.perturb(pixels, entry.name, 3).permute(1, 2, 0).numpy())
    sheet = Image.new("RGB", (COLUMNS * (SIDE + 4), -(-len(tiles) // COLUMNS) * (SIDE + CAPTION)), "white")
    for at, (name, tile) in enumerate(tiles.items()):
        left, top = at % COLUMNS * (SIDE + 4), at // COLUMNS * (SIDE + CAPTION)
        sheet.paste(tile, (left, top))
        ImageDraw.Draw(sheet).text((left, top + SIDE + 1), name, "black", ImageFont.load_default(13))
    sheet.save(Path(__file__).with_suffix(".png"), optimize=True)


if __name__ == "__main__":
    main()
