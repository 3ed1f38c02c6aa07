"""DICOM files, of one frame or many, and folders that hold one series."""

import importlib
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from assay.core.errors import InputError, import_extra
from assay.data.headers import Unreadable, check_size, read_whole
from assay.data.paths import is_dicom, list_files
from assay.data.scans.raw import LPS_TO_RAS, Curve, Raw, check_voxels

_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNCOMPRESSED = ("1.2.840.10008.1.2", "1.2.840.10008.1.2.1")
"""The little-endian transfer syntaxes, implicit and explicit."""
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
_TEXT_FREE = tuple(
    f"1.2.840.10008.5.1.4.1.1.{number}" for number in ("2", "2.1", "2.2", "4", "4.1", "4.4", "128", "130")
)
"""The storage classes of CT, MR and PET, whose scanners burn no text into their own slices."""
_SHORT, _MOST_CONVERTED = 128, 4096
_CONVERTED: dict[tuple[Any, ...], Any] = {}
_UNEVEN = 0.1
"""How far the gaps between slices may stray from their median, as a share of it."""


@dataclass(frozen=True)
class _Slice:
    """`position` is the first pixel's, and `directions` those along a row and down a column."""

    raw: Raw
    position: np.ndarray | None
    directions: np.ndarray | None


@contextmanager
def _failures() -> Iterator[None]:
    """pydicom reads lazily and raises many kinds of error, whose texts may quote the header."""
    try:
        yield
    except (Unreadable, InputError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"its DICOM header is damaged ({type(error).__name__})"
        raise Unreadable(reason) from error


def _open(file: Path | bytes) -> Any:
    # From a file, pydicom gives the GIL up at each element, and threads then take turns instead of working together.
    if isinstance(file, Path):
        file = read_whole(file) or file
    if isinstance(file, Path):
        check_size(file)
    return import_extra("pydicom", "medical").dcmread(io.BytesIO(file) if isinstance(file, bytes) else file, force=True)


@cache
def _tag(keyword: str) -> Any:
    return importlib.import_module("pydicom.tag").Tag(keyword)


def _get(item: Any, keyword: str) -> Any:
    """An attribute or None. Headers hold the GIL and so set the pace, but slices share most of their short values."""
    if (tag := _tag(keyword)) not in item.keys():  # noqa: SIM118 - a third of the cost of asking the item
        return None
    raw = item.get_item(tag)
    if not raw.is_raw or raw.length > _SHORT or keyword.endswith("Sequence"):
        return item[tag].value
    if (value := _CONVERTED.get(key := (keyword, raw.VR, raw.value, raw.is_little_endian))) is None:
        if len(_CONVERTED) > _MOST_CONVERTED:
            _CONVERTED.clear()
        value = _CONVERTED[key] = item[tag].value
    return value


def _unpacked(dataset: Any, syntax: Any, channels: int, count: int) -> np.ndarray:
    """The usual 16-bit grey values are taken as they lie. pydicom takes longer to choose a decoder for them."""
    content, bits = _get(dataset, "PixelData") or b"", _get(dataset, "BitsStored")
    usual = (
        syntax in _UNCOMPRESSED
        and (channels, _get(dataset, "BitsAllocated")) == (1, 16)
        and bits in range(1, 17)
        and (signed := _get(dataset, "PixelRepresentation")) in (0, 1)
        and _get(dataset, "PhotometricInterpretation") in ("MONOCHROME1", "MONOCHROME2")
        and not any(_tag(name) in dataset for name in _PIXELS[1:])
    )
    if usual and len(content) == 2 * count > 0:
        values = np.frombuffer(content, ("<u2", "<i2")[signed])
        return values if bits == 16 else values << (16 - bits) >> (16 - bits)
    try:
        return importlib.import_module("pydicom.pixels").pixel_array(dataset, allow_excess_frames=False)
    except (RuntimeError, ValueError, NotImplementedError, AttributeError) as error:
        raise Unreadable(
            f"its pixel data ({bits}-bit {syntax.name}) is cut short, damaged or has no decoder"
        ) from error


def _stored(dataset: Any) -> np.ndarray:
    """(frames, channels, rows, columns) values, with colour as RGB."""
    if not any(_tag(name) in dataset for name in _PIXELS):
        raise Unreadable("it holds no DICOM pixel data")
    if _get(dataset.file_meta, "TransferSyntaxUID") is None:  # Such files are older than compression.
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = _UNCOMPRESSED[not implicit] if little else _BIG_ENDIAN
    syntax = _get(dataset.file_meta, "TransferSyntaxUID")
    frames = int(_get(dataset, "NumberOfFrames") or 1)
    shape = frames, *(_get(dataset, name) for name in ("Rows", "Columns", "SamplesPerPixel"))
    check_voxels(math.prod(shape))
    values = _unpacked(dataset, syntax, shape[3], math.prod(shape)).reshape(shape)
    if _get(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        values = importlib.import_module("pydicom.pixels").apply_color_lut(values[..., 0], dataset)[..., :3]
    return values.transpose(0, 3, 1, 2)


def _item(dataset: Any, frame: int, sequence: str) -> Any:
    """Where a frame's attributes stand: in its own functional group, in the shared one, or in the data set."""
    for name, at in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        if len(groups := _get(dataset, name) or ()) > at and (items := _get(groups[at], sequence)):
            return items[0]
    return dataset


def _numbers(item: Any, name: str) -> np.ndarray | None:
    return None if (value := _get(item, name)) in (None, "") else np.array(value, float).ravel()


def _header_span(item: Any) -> tuple[float, float] | None:
    centre, width = _numbers(item, "WindowCenter"), _numbers(item, "WindowWidth")
    if centre is None or width is None or width[0] <= 0:
        return None
    low, high = centre[0] - width[0] / 2, centre[0] + width[0] / 2
    # The standard's LINEAR counts levels, so it ends one short.
    return (low, high - 1) if (_get(item, "VOILUTFunction") or "LINEAR") == "LINEAR" and width[0] > 1 else (low, high)


def _header_curve(item: Any, span: tuple[float, float] | None) -> Curve | None:
    """The VOI transform (PS3.3 C.11.2) where it is not linear: a sigmoid over the window, or else the first table."""
    if span:
        centre, steepness = float(span[0] + span[1]) / 2, 2 / float(span[1] - span[0])
        is_sigmoid = _get(item, "VOILUTFunction") == "SIGMOID"
        return (lambda values: (1 + np.tanh(steepness * (values - centre))) / 2) if is_sigmoid else None
    if not (tables := _get(item, "VOILUTSequence")):
        return None
    (entries, first, bits), levels = tables[0].LUTDescriptor, tables[0].LUTData
    if isinstance(levels, bytes):  # 8-bit entries may take one byte each, or two.
        order = ">" if item.original_encoding[1] is False else "<"
        levels = np.frombuffer(levels, "u1" if len(levels) < 2 * (entries or 2**16) else f"{order}u2")
    table = np.array(levels, np.float32).ravel()[: entries or 2**16]
    table /= max(2**bits - 1, table.max())
    return lambda values: table[np.rint(values - first).clip(0, len(table) - 1).astype(np.intp)]


def _rescaled(stored: np.ndarray, item: Any) -> np.ndarray:
    """float32 values. The usual rescale only adds a whole number, which needs no detour through float64."""
    shifts_only = _get(item, "RescaleSlope") == 1 and stored.itemsize <= 2 and not _get(item, "ModalityLUTSequence")
    if shifts_only and (intercept := _get(item, "RescaleIntercept")) is not None and intercept.is_integer():
        return np.add(stored, float(intercept), dtype=np.float32)
    return importlib.import_module("pydicom.pixels").apply_modality_lut(stored, item).astype(np.float32)


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray | None:
    """Which pixels lie outside the field of view, if some do."""
    if (value := _get(dataset, "PixelPaddingValue")) is None or stored.dtype.kind not in "iu":
        return None
    limit = _get(dataset, "PixelPaddingRangeLimit")
    # Files often give these the wrong signedness, and some no type at all.
    ends = [
        int.from_bytes(end, "little") if isinstance(end, bytes) else end
        for end in (value, value if limit is None else limit)
    ]
    low, high = np.sort(np.array(ends).astype(stored.dtype))
    padding = (stored >= low) & (stored <= high)
    return padding if padding.any() and not padding.all() else None


def _grey(dataset: Any, number: int, stored: np.ndarray) -> Raw:
    values = _rescaled(stored, _item(dataset, number, "PixelValueTransformationSequence"))
    if gain := _get(dataset, "DoseGridScaling"):
        values *= np.float32(gain)
    if (padding := _padding(dataset, stored)) is not None:
        values[padding] = np.nan
    span = _header_span(window := _item(dataset, number, "FrameVOILUTSequence"))
    return Raw(
        values=values,
        header_span=span,
        header_curve=_header_curve(window, span),
        inverted=_get(dataset, "PhotometricInterpretation") == "MONOCHROME1",
        padded=padding is not None,
    )


def _is_secondary(dataset: Any) -> bool:
    """Dose reports and saved screens come with a CT series, and show the patient's name."""
    return "SECONDARY" in (_get(dataset, "ImageType") or ()) or _tag("ConversionType") in dataset


def _frames(dataset: Any) -> Iterator[_Slice]:
    offsets = _numbers(dataset, "GridFrameOffsetVector")
    for number, stored in enumerate(frames := _stored(dataset)):
        if len(stored) == 1:
            raw = _grey(dataset, number, stored)
        else:
            palette = dataset.PhotometricInterpretation == "PALETTE COLOR"
            white = 2.0 ** (8 * stored.itemsize if palette else dataset.BitsStored) - 1
            raw = Raw(values=stored.astype(np.float32), header_span=(0, white), fixed=True)
        spacing = _numbers(_item(dataset, number, "PixelMeasuresSequence"), "PixelSpacing")
        spacing = _numbers(dataset, "ImagerPixelSpacing") if spacing is None else spacing
        place = _item(dataset, number, "PlanePositionSequence")
        position = _numbers(place, "ImagePositionPatient")
        directions = _numbers(_item(dataset, number, "PlaneOrientationSequence"), "ImageOrientationPatient")
        if position is not None and directions is not None and len(frames) > 1 and place is dataset:
            normal = np.cross(directions[:3], directions[3:])
            position = None if offsets is None else position + (offsets[number] - offsets[0]) * normal
        modality = str(_get(dataset, "Modality") or "OT")
        burnt_in = _get(dataset, "BurnedInAnnotation")
        raw = replace(
            raw,
            spacing=tuple(spacing.tolist()) if spacing is not None and len(spacing) == 2 and spacing.all() else None,
            modality=modality,
            text_free=burnt_in == "NO" or (_get(dataset, "SOPClassUID") in _TEXT_FREE and not _is_secondary(dataset)),
            annotated=burnt_in == "YES",
        )
        yield _Slice(raw, position, directions)


def _stacked(frames: Sequence[_Slice]) -> Raw:
    """Frames as one volume, with the middle one's window."""
    if len({(frame.raw.values.shape, frame.raw.inverted) for frame in frames}) > 1:
        raise Unreadable("its slices differ in size or kind")
    return replace(
        frames[len(frames) // 2].raw,
        values=np.stack([frame.raw.values for frame in frames], axis=1),
        spacing=None,
        padded=any(frame.raw.padded for frame in frames),
        text_free=all(frame.raw.text_free for frame in frames),
        annotated=any(frame.raw.annotated for frame in frames),
    )


def _placed(frames: Sequence[_Slice]) -> bool:
    return all(frame.position is not None and frame.directions is not None for frame in frames)


def _volume(frames: Sequence[_Slice]) -> Raw:
    """Slices in order of their position along the normal, which no numbering can be trusted to give."""
    positions, directions = (np.array([getattr(f, name) for f in frames]) for name in ("position", "directions"))
    if np.ptp(directions, axis=0).max() > 1e-3:
        raise Unreadable("its slices are not parallel")
    across, down = directions[0, :3], directions[0, 3:]
    order = np.argsort(heights := positions @ np.cross(across, down), kind="stable")
    gaps = np.diff(heights[order])
    if gaps.min() < 1e-4:
        raise Unreadable("several of its slices lie at one position, as with echoes, phases or copies")
    if np.abs(gaps - np.median(gaps)).max() > _UNEVEN * np.median(gaps):
        raise Unreadable(f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart; some may be missing")
    volume, in_plane = _stacked([frames[at] for at in order]), frames[0].raw.spacing
    first, last, (row, column) = positions[order[0]], positions[order[-1]], in_plane or (1, 1)
    affine = np.eye(4)
    affine[:3] = np.column_stack([(last - first) / len(gaps), down * row, across * column, first])
    return replace(volume, affine=LPS_TO_RAS @ affine, spacing=in_plane and (float(gaps.mean()), *in_plane))


def _image(only: _Slice) -> Raw:
    if only.position is None or only.directions is None or only.raw.spacing is None:
        return only.raw
    (across, down), (row, column), affine = only.directions.reshape(2, 3), only.raw.spacing, np.eye(4)
    affine[:3] = np.column_stack([down * row, across * column, np.cross(across, down), only.position])
    return replace(only.raw, affine=LPS_TO_RAS @ affine)


def read_dicom(file: Path | bytes) -> Raw:
    """An image; or a volume if there are several frames, in their stored order if they have no places."""
    with _failures():
        frames = list(_frames(_open(file)))
        if len(frames) == 1:
            return _image(frames[0])
        return _volume(frames) if _placed(frames) else _stacked(frames)


def read_series(folder: Path) -> Raw:
    """The volume that a folder's DICOM images make."""
    frames: list[_Slice] = []
    series = set()
    for number, name in enumerate(list_files(folder), 1):
        try:
            with _failures():
                # A slice that is cut short has lost its pixels too, but still says that it had rows.
                if is_dicom(folder / name) and "Rows" in (dataset := _open(folder / name)):
                    series.add(_get(dataset, "SeriesInstanceUID"))
                    frames += _frames(dataset)
                    check_voxels(len(frames) * frames[0].raw.values.size)
        except Unreadable as error:
            raise Unreadable(f"its file number {number}, by name: {error}") from error
        if len(series) > 1:
            raise Unreadable("it holds several series; give each a folder of its own")
    if len(frames) < 2:
        raise Unreadable(f"it holds {'one DICOM slice' if frames else 'no DICOM slices'}, too few for a volume")
    if not _placed(frames):
        raise Unreadable("its slices give no positions to be sorted by")
    with _failures():
        return _volume(frames)
