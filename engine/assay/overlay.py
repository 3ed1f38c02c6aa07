"""Boxes to draw over an image."""

from typing import NamedTuple

COLOURS = {"truth": "#ffffff", "match": "#19c37d", "confused": "#c77dff", "miss": "#ffd21f", "alarm": "#ff3b30"}


class Mark(NamedTuple):
    """`box` is xyxy in shares of the image, and `kind` one of `COLOURS`."""

    box: tuple[float, ...]
    kind: str
    text: str
