"""What a scan's values and distances stand for, and the windows that turn its values into pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from assay.core.errors import InputError, unknown
from assay.core.frames import NO_TURN, Turn
from assay.core.pixels import send, to_float
from assay_kernels.blend import blend
from assay_kernels.normalise import InputFormat, normalise

PRESETS = {
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "abdomen": (40, 400),
    "liver": (60, 160),
    "bone": (400, 1800),
    "brain": (40, 80),
    "full": (1024, 4096),
}
"""Centres and widths in Hounsfield units."""

RULES = {
    "header": "each file's first window",
    "minmax": "each scan's least to greatest value",
    "percentile": "each scan's 0.5th to 99.5th percentile",
}

Spans = tuple[tuple[float, float], ...]
"""For each channel, the values that become 0 and 1."""

ASSUMED_SPANS: Spans = ((-1000, 400),)
ASSUMED_FIELD = 350
"""What CT perturbations assume of an image that states neither: this window in HU, and this width in mm."""


@dataclass(frozen=True)
class Window:
    """A window is one of `RULES`, or fixed `spans`. If it has neither, each file's modality decides."""

    rule: str | None = None
    spans: Spans = ()
    preset: bool = False

    @classmethod
    def of(cls, given: Any) -> "Window":
        """From a name, (centre, width), or a list of presets and pairs that each make a channel."""
        if given is None or (isinstance(given, str) and given.lower() in RULES):
            return cls(given and given.lower())
        single = not isinstance(given, list | tuple) or not any(isinstance(x, str | list | tuple) for x in given)
        windows = [given] if single else given
        return cls(spans=tuple(map(_span, windows)), preset=any(isinstance(window, str) for window in windows))

    def __bool__(self) -> bool:
        return bool(self.rule or self.spans)

    def __str__(self) -> str:
        if self.spans:
            return ", ".join(f"{low:g} to {high:g}" for low, high in self.spans)
        by_kind = f"{RULES['minmax']}; for DICOM other than MR, {RULES['header']} where there is one"
        return RULES[self.rule] if self.rule else by_kind


def _span(window: Any) -> tuple[float, float]:
    if isinstance(window, str):
        if window.lower() not in PRESETS:
            raise unknown("window", window, [*PRESETS, *RULES])
        window = PRESETS[window.lower()]
    if np.shape(window) != (2,) or not (math.isfinite(window[0]) and 0 < window[1] < math.inf):
        raise InputError(f"A window is a name or (centre, width), with a width above 0; not {window!r}.")
    return float(window[0] - window[1] / 2), float(window[0] + window[1] / 2)


def as_spacing(given: Any) -> tuple[float, ...] | None:
    if given is None:
        return None
    sides = np.ravel(given)
    if sides.dtype.kind not in "iuf" or not 0 < len(sides) <= 3 or not (np.isfinite(sides) & (sides > 0)).all():
        raise InputError(f"spacing takes a positive number of mm, or one for each axis; not {given!r}.")
    return tuple(map(float, sides))


def windowed(values: Any, spans: Any) -> Any:
    """(n, c, ...) pixels, from values with one channel or c, and (n, c, 2) spans; as arrays or tensors."""
    low, high = (spans[(..., end, *[None] * (values.ndim - 2))] for end in (0, 1))
    pixels = values - low
    pixels /= high - low + (high == low)
    return pixels.clamp_(0, 1) if isinstance(pixels, torch.Tensor) else pixels.clip(0, 1, out=pixels)


@dataclass(frozen=True, kw_only=True)
class Scan:
    """What is known of one sample beyond its pixels. No other detail of a header leaves its reader.

    Attributes:
        shape: Its own grid, before any resize.
        spacing: That grid's mm along each axis, if known.
        through: A volume's axis across the slices.
        turn: What oriented a volume, from the order of its file.
        spans: The window that made its pixels, where that is in Hounsfield units.
        hounsfield: Its values before the window, on its own grid, if it came with them.
        basis: For a sheared grid, such as a tilted gantry gives, each axis's step in space as a column of mm.
        text_free: Whether it is of a kind that is known to have no text burnt into its pixels.
        annotated: Whether its header says that it has such text. No report may then show it.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    through: int = 0
    turn: Turn = NO_TURN
    spans: Spans = ()
    hounsfield: torch.Tensor | None = None
    basis: np.ndarray | None = None
    text_free: bool = False
    annotated: bool = False

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the scans of one batch have in common."""
        return self.through, len(self.spans), None if self.hounsfield is None else self.shape


class Calibration:
    """A batch in physical units. `present` resizes windowed values on a scan's own grid to that of the `pixels`."""

    def __init__(
        self,
        pixels: torch.Tensor,
        scans: Sequence[Scan] | None = None,
        present: Callable[[torch.Tensor], torch.Tensor] = lambda pixels: pixels,
    ) -> None:
        self._pixels, self._present = pixels, present
        self._scans = scans or [Scan(shape=tuple(pixels.shape[2:]))] * max(1, len(pixels))
        self.through = self._scans[0].through
        self._exact = self._scans[0].hounsfield is not None

    def _sent(self, values: Any) -> torch.Tensor:
        return send(torch.tensor(values, dtype=torch.float32, device="cpu"), self._pixels.device)

    @cached_property
    def spans(self) -> torch.Tensor:
        """(n, c, 2): for each sample and channel, the Hounsfield units that become 0 and 1."""
        return self._sent([scan.spans or ASSUMED_SPANS for scan in self._scans])

    def _ends(self) -> tuple[torch.Tensor, ...]:
        """The low and the high ends of `spans`, shaped to broadcast against the pixels."""
        return self.spans.view(*self.spans.shape, *[1] * (self._pixels.ndim - 2)).unbind(2)

    @cached_property
    def hounsfield(self) -> torch.Tensor:
        """(n, c, ...) values: the scans' own, or else what the pixels stand for."""
        if self._exact:
            own = [scan.hounsfield for scan in self._scans if scan.hounsfield is not None]
            return send(torch.stack(own), self._pixels.device)
        low, high = self._ends()
        return torch.addcmul(low, to_float(self._pixels), high - low)

    @cached_property
    def pixel_size(self) -> torch.Tensor:
        """(n,) mm for a pixel of `hounsfield`, within a slice."""
        grid = self.hounsfield.shape[2:]
        axes = [axis for axis in range(len(grid)) if len(grid) == 2 or axis != self.through]
        assumed = ASSUMED_FIELD / max(grid[axis] for axis in axes)
        return self._sent(
            [
                math.sqrt(math.prod(scan.spacing[axis] * scan.shape[axis] / grid[axis] for axis in axes))
                if scan.spacing
                else assumed
                for scan in self._scans
            ]
        )

    def pixels_of(self, hounsfield: torch.Tensor, input_format: InputFormat | None) -> torch.Tensor:
        """Window, resize and normalise perturbed Hounsfield units, so that they become the model's input."""
        if self._exact:
            return normalise(self._present(windowed(hounsfield, self.spans)), input_format)
        low, high = self._ends()
        gain = (high - low).reciprocal_()
        return blend(self._pixels, (gain, hounsfield), (-1, gain, low), input_format=input_format)
