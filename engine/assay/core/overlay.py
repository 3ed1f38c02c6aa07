"""Boxes and masks to draw over an image."""

from typing import NamedTuple

import numpy as np

COLOURS = {"truth": "#ffffff", "match": "#19c37d", "confused": "#c77dff", "miss": "#ffd21f", "alarm": "#ff3b30"}


class Mark(NamedTuple):
    """`box` is xyxy in shares of the image, and `kind` one of `COLOURS`."""

    box: tuple[float, ...]
    kind: str
    text: str


class Outlines(NamedTuple):
    """A slice's classes, true and predicted, and how far through its volume it lies."""

    truth: np.ndarray
    predicted: np.ndarray
    depth: float
