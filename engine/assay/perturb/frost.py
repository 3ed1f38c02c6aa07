"""Frost, from procedural textures or from a folder of the user's own photographs."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch.nn import functional

from assay.core.hashing import digest
from assay.core.pixels import luma
from assay.perturb.base import Perturbation, Render, tabled
from assay.perturb.draws import Draws
from assay.perturb.filters import tile_size, tiled
from assay.perturb.floats import in_pieces
from assay_kernels.blend import blend
from assay_kernels.plasma import plasma

_SIDE = 512
_LOOKS = (
    ((80, 150, 165), 18),
    ((200, 205, 215), 21),
    ((205, 205, 210), 21),
    ((140, 155, 165), 29),
    ((110, 125, 135), 41),
    ((70, 95, 105), 39),
)
"""Each pane's mean colour and contrast in 8-bit levels, from pale rime to crystals on a dark window."""

Textures = Sequence[torch.Tensor]
"""(3, h, w) floats in [0, 1], of any sizes."""


def _crystals(draws: Draws) -> np.ndarray:
    """Feathery crystals: curved stems, with barbs at 60 degrees that shorten towards the tip."""
    canvas = Image.new("L", (2 * _SIDE, 2 * _SIDE))
    pen = ImageDraw.Draw(canvas)
    for x, y, turn, curl, size, light in draws.uniform(220, 6)[0].tolist():
        at, angle, barbs = complex(x, y) * 2 * _SIDE, 2 * math.pi * turn, int(5 + 24 * size**2)
        for barb in range(barbs):
            for side, length in ((0, 9), (1, 1.6 * (barbs - barb) + 4), (-1, 1.3 * (barbs - barb) + 4)):
                end = at + cmath.rect(length, angle + side * math.pi / 3)
                pen.line([(at.real, at.imag), (end.real, end.imag)], int(70 + 185 * light), 2 if side else 4)
            at, angle = at + cmath.rect(9, angle), angle + 0.12 * (curl - 0.5)
    return np.array(canvas.reduce(2), np.float32)


@cache
def procedural_textures() -> Textures:
    """The same panes on every machine: crystals over clouded ice and fine grain."""
    textures = []
    for number, (colour, contrast) in enumerate(_LOOKS):
        draws = Draws.of(0, "frost pane", torch.tensor([number], device="cpu"))
        layers = (
            torch.from_numpy(_crystals(draws)),
            plasma(draws.fork("cloud").uniform(_SIDE * _SIDE), 1.05)[0],
            draws.fork("grain").normal(_SIDE, _SIDE)[0],
        )
        pattern = sum(
            share * (layer - layer.numpy().mean()) / layer.numpy().std()
            for share, layer in zip((0.45, 0.88, 0.12), layers, strict=True)
        )
        textures.append(((torch.tensor(colour).view(3, 1, 1) + contrast * pattern) / 255).clamp(0, 1))
    return textures


def _enlarged(
    textures: Callable[[], Textures], height: int, width: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """Every texture at 1.1 times the size that covers the image, in one tensor; and their spare rows and columns."""
    panes = []
    for texture in textures():
        scale = 1.1 * max(1, height / texture.shape[1], width / texture.shape[2])
        size = [math.ceil(side * scale) for side in texture.shape[1:]]
        panes.append(functional.interpolate(texture[None].to(device), size, mode="bicubic")[0].clamp_(0, 1))
    rows, columns = (max(pane.shape[axis] for pane in panes) for axis in (1, 2))
    bank = torch.stack([functional.pad(pane, (0, columns - pane.shape[2], 0, rows - pane.shape[1])) for pane in panes])
    return bank, torch.tensor([[pane.shape[1] - height, pane.shape[2] - width] for pane in panes], device=device)


def frost(own: Textures | None = None) -> Perturbation:
    enlarged = lru_cache(2)(partial(_enlarged, procedural_textures if own is None else lambda: own))

    @in_pieces
    def frosted(pixels: torch.Tensor, draws: Draws) -> Render:
        height, width = tile_size(*pixels.shape[2:])
        bank, spare = enlarged(height, width, pixels.device)
        chance = draws.uniform(3)
        pane = (chance[:, 0] * len(bank)).long()
        top, left = (chance[:, 1:] * spare[pane]).long().unbind(1)
        ice = tiled(bank.unfold(2, height, 1).unfold(3, width, 1)[pane, :, top, left], *pixels.shape[2:])
        ice = ice if pixels.shape[1] == 3 else luma(ice)
        return lambda kept, added, input_format: blend(pixels, (kept, pixels), (added, ice), input_format=input_format)

    entry = tabled("frost", frosted, (1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))
    return entry if own is None else replace(entry, version=digest(texture.contiguous().numpy() for texture in own))


PERTURBATIONS = (frost(),)
