"""From a scan's values to pixels in [0, 1]: rescale, window, and invert once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from assay.core.calibration import PRESETS, Scan, Spans, Window, as_spacing, windowed
from assay.core.errors import InputError
from assay.core.pixels import check_layout
from assay.data.headers import Unreadable
from assay.data.options import Data
from assay.data.scans.raw import STORED, Raw, check_orientation

_AIR = -900
"""A scan of unknown kind with values below this is in Hounsfield units."""

_OPTION = "--window (assay.Data(window=...))"


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """The user's statements about values and distances."""

    window: Window = field(default_factory=Window)
    intercept: float | None = None
    spacing: tuple[float, ...] | None = None
    orientation: str = "RAS"

    @classmethod
    def of(cls, options: Data) -> "Scaling":
        codes = options.orientation or "RAS"
        check_orientation(codes := STORED if codes.lower() == STORED else codes.upper())
        if options.intercept is not None and not (options.window and np.isfinite(options.intercept)):
            raise InputError("intercept takes a finite number, and goes with a window.")
        window, spacing = Window.of(options.window), as_spacing(options.spacing)
        return cls(window=window, intercept=options.intercept, spacing=spacing, orientation=codes)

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
        return Scan(shape=shape, spacing=self.spacing_of(shape), spans=self.window.spans)

    def _spans(self, raw: Raw, values: np.ndarray, hounsfield: bool) -> Spans:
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
        if raw.header_span and (window.rule == "header" or (not window and raw.modality != "MR")):
            return (raw.header_span,)
        if window.rule == "header":
            raise Unreadable("its header gives no window")
        if window.rule == "percentile":
            return tuple(map(tuple, np.percentile(values.reshape(len(values), -1), [0.5, 99.5], axis=1).T.tolist()))
        return tuple((float(channel.min()), float(channel.max())) for channel in values)

    def apply(self, raw: Raw) -> tuple[torch.Tensor, Scan, tuple[str, ...]]:
        """(channels, ...) float32 pixels on the scan's own grid, what is known about them, and notes."""
        values, notes = np.ascontiguousarray(raw.values, np.float32), raw.notes
        if not (finite := np.isfinite(values)).all():
            if not finite.any():
                raise Unreadable("none of its values is finite")
            least, most = values[finite].min(), values[finite].max()
            values = np.nan_to_num(values, nan=least, neginf=least, posinf=most)
            notes += ("Some scans hold NaN or infinite values. NaN was taken as the scan's least value.",)
        if self.intercept:
            values = values + np.float32(self.intercept)
        by_values = raw.modality is None and values.min() < (0 if self.window.preset else _AIR)
        hounsfield = not raw.fixed and (raw.modality == "CT" or self.intercept is not None or by_values)
        spans = self._spans(raw, values, hounsfield)
        spans = tuple((high, low) for low, high in spans) if raw.inverted else spans
        shape = values.shape[1:]
        scan = Scan(
            shape=shape,
            spacing=self.spacing_of(shape, raw.spacing),
            through=raw.through,
            spans=spans if hounsfield else (),
            hounsfield=torch.from_numpy(values) if hounsfield else None,
            annotated=raw.annotated,
        )
        return torch.from_numpy(windowed(values[None], np.array([spans], np.float32))[0]), scan, notes

    def of_tensors(self, values: torch.Tensor) -> Iterator[tuple[torch.Tensor, Scan, tuple[str, ...]]]:
        """`apply` to each of a user's (n, c, ...) scans. Under a fixed window they count as Hounsfield units."""
        check_layout(values.shape)
        for own in values.float().cpu().numpy():
            try:
                yield self.apply(Raw(values=own, modality="CT" if self.window.spans else None))
            except Unreadable as error:
                raise InputError(f"A tensor cannot be windowed: {error}.") from error
