"""From a scan's values to pixels in [0, 1]: rescale, window, and invert once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from assay.core.calibration import PRESETS, Scan, Spans, Window, as_spacing, windowed
from assay.core.errors import InputError
from assay.core.frames import NO_TURN, STORED, Turn, checked_basis
from assay.core.pixels import check_layout
from assay.data.headers import Unreadable
from assay.data.options import Data
from assay.data.scans.raw import Raw, check_orientation, sheared_basis

_AIR = -900
"""A scan of unknown kind with values below this is in Hounsfield units."""
_BEYOND_AIR = -1500
"""Lower Hounsfield units are padding, whether or not the header says so."""

_OPTION = "--window (assay.Data(window=...))"
_NOT_FINITE = "Some scans hold NaN or infinite values. NaN was taken as the scan's least value."


@lru_cache(1024)
def _picture_scan(shape: tuple[int, ...], spacing: tuple[float, ...] | None, spans: Spans, text_free: bool) -> Scan:
    return Scan(shape=shape, spacing=spacing, spans=spans, text_free=text_free)


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """The user's statements about values, distances and frames."""

    window: Window = field(default_factory=Window)
    intercept: float | None = None
    spacing: tuple[float, ...] | None = None
    orientation: str = "RAS"
    bits: int | None = None
    annotated_on: str | None = None

    @classmethod
    def of(cls, options: Data) -> "Scaling":
        codes = options.orientation or "RAS"
        check_orientation(codes := STORED if codes.lower() == STORED else codes.upper())
        if options.intercept is not None and not (options.window and np.isfinite(options.intercept)):
            raise InputError("intercept takes a finite number, and goes with a window.")
        window, spacing = Window.of(options.window), as_spacing(options.spacing)
        if options.bits is not None and (options.bits not in range(1, 17) or window):
            raise InputError("bits takes a whole number from 1 to 16, and does not go with a window.")
        return cls(
            window=window,
            intercept=options.intercept,
            spacing=spacing,
            orientation=codes,
            bits=options.bits,
            annotated_on=checked_basis(options.annotated_on),
        )

    @property
    def leaves_pictures_alone(self) -> bool:
        return replace(self, annotated_on=None) == Scaling()

    @property
    def _says_ct(self) -> bool:
        """Whether the options show that pictures or tensors are CT slices, which carry no burnt-in text."""
        return bool(self.window.preset) or self.intercept is not None

    def of_levels(self, levels: np.ndarray, turn: Turn = NO_TURN) -> Raw:
        """A deep picture's (channels, ...) levels, which need a window or `bits`."""
        if self.bits is None:
            return Raw(values=levels, turn=turn)
        if not 0 <= levels.min() <= levels.max() < 2**self.bits:
            raise Unreadable(
                f"its values run from {levels.min():g} to {levels.max():g}, which {self.bits} bits cannot hold"
            )
        return Raw(values=levels, turn=turn, header_span=(0, 2**self.bits - 1), fixed=True)

    def describe(self) -> dict[str, Any]:
        spacing = self.spacing and list(self.spacing)
        return {**vars(self), "window": str(self.window), "spacing": spacing}

    def spacing_of(self, shape: tuple[int, ...], own: tuple[float, ...] | None = None) -> tuple[float, ...] | None:
        if self.spacing and len(self.spacing) not in (1, len(shape)):
            raise InputError(f"spacing has {len(self.spacing)} values, but the images have {len(shape)} axes.")
        return self.spacing * (len(shape) // len(self.spacing)) if self.spacing else own

    def as_made(self, shape: tuple[int, ...]) -> Scan:
        """Pixels that were windowed when they were saved. A window can only say how."""
        if self.window.rule or len(self.window.spans) > 1 or self.intercept is not None:
            raise InputError(f"8-bit images are windowed already; {_OPTION} can only name the one window they had.")
        return _picture_scan(shape, self.spacing_of(shape), self.window.spans, self._says_ct)

    def _follows_header(self, raw: Raw, hounsfield: bool) -> bool:
        return self.window.rule == "header" or not (self.window or hounsfield or raw.modality == "MR")

    def _spans(self, raw: Raw, values: np.ndarray, hounsfield: bool, real: np.ndarray | None) -> Spans:
        """`real` marks the values that are not padding, if some are."""
        window = self.window
        if raw.fixed and raw.header_span:
            return (raw.header_span,)
        if window.preset and not hounsfield:
            raise Unreadable(
                "a preset is in Hounsfield units, and its values are not; give (centre, width), "
                "or the --intercept that makes them so"
            )
        if window.spans:
            if len(values) > 1 and len(window.spans) not in (1, len(values)):
                raise Unreadable(f"it has {len(values)} channels for {len(window.spans)} windows")
            return window.spans
        if hounsfield and not window:
            raise InputError(
                f"The scans are CT. Give the window that the model was trained with, by {_OPTION}: "
                f"{', '.join(PRESETS)}, CENTRE,WIDTH, header or minmax."
            )
        if raw.header_span and self._follows_header(raw, hounsfield):
            return (raw.header_span,)
        if window.rule == "header":
            raise Unreadable("its header gives no window")
        if hounsfield and values.min() < _BEYOND_AIR:
            real = (values >= _BEYOND_AIR) & (True if real is None else real)
        channels = [own if real is None or not real[at].any() else own[real[at]] for at, own in enumerate(values)]
        if window.rule == "percentile":
            return tuple(tuple(np.percentile(channel, [0.5, 99.5]).tolist()) for channel in channels)
        return tuple((float(channel.min()), float(channel.max())) for channel in channels)

    def apply(self, raw: Raw) -> tuple[torch.Tensor, Scan, tuple[str, ...]]:
        """(channels, ...) float32 pixels on the scan's own grid, what is known about them, and notes."""
        values = np.ascontiguousarray(raw.values, np.float32)
        if raw.doubt and not self.spacing:
            raise Unreadable(f"{raw.doubt}; give the right one with --spacing")
        if not (is_whole := (finite := np.isfinite(values)).all()):
            if not finite.any():
                raise Unreadable("none of its values is finite")
            least, most = float(values[finite].min()), float(values[finite].max())
            values = np.nan_to_num(
                values, nan=most if raw.padded and raw.inverted else least, neginf=least, posinf=most
            )
        notes = () if is_whole or raw.padded else (_NOT_FINITE,)
        if self.intercept:
            values = values + np.float32(self.intercept)
        by_values = raw.modality is None and float(values.min()) < (0 if self.window.preset else _AIR)
        hounsfield = not raw.fixed and (raw.modality == "CT" or self.intercept is not None or by_values)
        if raw.header_curve and self._follows_header(raw, hounsfield):
            # No linear window leads back from such pixels, so they are perturbed as an image without Hounsfield units.
            values, hounsfield = raw.header_curve(values), False
            spans: Spans = ((0, 1),)
        else:
            spans = self._spans(raw, values, hounsfield, None if is_whole else finite)
        spans = tuple((high, low) for low, high in spans) if raw.inverted else spans
        shape = values.shape[1:]
        scan = Scan(
            shape=shape,
            spacing=self.spacing_of(shape, raw.spacing),
            through=raw.through,
            turn=raw.turn,
            spans=spans if hounsfield else (),
            hounsfield=torch.from_numpy(values) if hounsfield else None,
            basis=None if self.spacing else sheared_basis(raw),
            text_free=raw.text_free or (raw.modality is None and self._says_ct),
            annotated=raw.annotated,
        )
        return torch.from_numpy(windowed(values[None], np.array([spans], np.float32))[0]), scan, notes

    def of_tensors(self, values: torch.Tensor) -> Iterator[tuple[torch.Tensor, Scan, tuple[str, ...]]]:
        """`apply` to each of a user's (n, c, ...) scans. Under a fixed window they count as Hounsfield units."""
        check_layout(values.shape)
        for own in values.float().cpu().numpy():
            try:
                modality = "CT" if self.window.spans else None
                yield self.apply(replace(self.of_levels(own), modality=modality, text_free=self._says_ct))
            except Unreadable as error:
                raise InputError(f"A tensor cannot be windowed: {error}.") from error
