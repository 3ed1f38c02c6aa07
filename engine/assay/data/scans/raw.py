"""A scan as its file holds it, and its place in the patient."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from assay.core.errors import InputError, import_extra
from assay.core.frames import NO_TURN, STORED, Frame, Turn
from assay.data.headers import Unreadable

MAX_VOXELS = 2**29
LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])
"""From the directions of DICOM and ITK to those of NIfTI."""

Curve = Callable[[np.ndarray], np.ndarray]
"""Maps a scan's values to float32 pixels in [0, 1]."""


@dataclass(frozen=True, kw_only=True)
class Raw:
    """(channels, ...) `values` in the file's own unit, with two or three further axes.

    Attributes:
        spacing: mm along each of those axes.
        doubt: Why that spacing cannot be trusted, if it cannot.
        affine: With `turn`, `rows_first` and `is_cropped`, as in `Frame`.
        modality: DICOM's code for it.
        header_span: The values that the header's first window shows as black and white.
        header_curve: What the header gives in place of a linear window: a sigmoid, or a lookup table.
        fixed: Whether `header_span` is the only one that makes sense, as for colour.
        inverted: Whether low values are white.
        padded: Whether NaN marks padding, which is no part of the scan.
        text_free: With `annotated`, as in `Scan`.
    """

    values: np.ndarray
    spacing: tuple[float, ...] | None = None
    doubt: str | None = None
    affine: np.ndarray | None = None
    turn: Turn = NO_TURN
    rows_first: bool | None = True
    is_cropped: bool = False
    through: int = 0
    modality: str | None = None
    header_span: tuple[float, float] | None = None
    header_curve: Curve | None = None
    fixed: bool = False
    inverted: bool = False
    padded: bool = False
    text_free: bool = False
    annotated: bool = False

    @property
    def frame(self) -> Frame:
        shape = self.values.shape[1:]
        return Frame(
            shape=shape, turn=self.turn, affine=self.affine, rows_first=self.rows_first, is_cropped=self.is_cropped
        )


def check_voxels(count: int) -> None:
    if count > MAX_VOXELS:
        raise Unreadable(f"its {count:,} values are over the limit of {MAX_VOXELS:,}")


def check_orientation(codes: str) -> None:
    if codes != STORED and (len(codes) != 3 or not all(set(codes) & set(pair) for pair in ("LR", "AP", "SI"))):
        raise InputError(f"orientation takes 'stored' or a direction for each axis, as RAS or SPL; not {codes!r}.")


def oriented(raw: Raw, codes: str) -> Raw:
    """Swap and flip a volume's axes, so that each runs towards its letter in `codes`. Nothing is resampled."""
    if raw.affine is None or codes == STORED or raw.values.ndim == 3:
        return raw
    tools = import_extra("nibabel", "medical").orientations
    if not np.isfinite(raw.affine).all() or np.isnan(own := tools.io_orientation(raw.affine)).any():
        raise Unreadable("its axes have no valid directions; use --orientation stored")
    change = tools.ornt_transform(own, tools.axcodes2ornt(codes))
    order = np.argsort(change[:, 0]).tolist()
    return replace(
        raw,
        values=np.moveaxis(tools.apply_orientation(np.moveaxis(raw.values, 0, -1), change), -1, 0),
        spacing=raw.spacing and tuple(raw.spacing[axis] for axis in order),
        affine=raw.affine @ tools.inv_ornt_aff(change, raw.values.shape[1:]),
        turn=Turn(tuple(order), tuple(np.flatnonzero(change[order, 1] < 0).tolist())),
        through=order.index(raw.through),
    )


def sheared_basis(raw: Raw) -> np.ndarray | None:
    """Each axis's step in space, if they are not at right angles."""
    if raw.affine is None or raw.spacing is None or raw.values.ndim < 4:
        return None
    directions = (basis := raw.affine[:3, :3]) / np.linalg.norm(basis, axis=0)
    return basis if np.abs(directions.T @ directions - np.eye(3)).max() > 0.005 else None
