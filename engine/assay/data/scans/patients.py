"""Which DICOM files are of one patient. The ids are held only while they are compared."""

import io
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from assay.core.errors import import_extra
from assay.data.paths import is_dicom, list_files

_HEAD_BYTES, _MOST_HEADER = 2**14, 2**19
_ELEMENTS = {
    keyword: re.compile(re.escape(tag) + rb"(?:" + kind + rb"(.)\0|(.)\0\0\0)", re.DOTALL)
    for keyword, tag, kind in (("PatientID", b"\x10\0\x20\0", b"LO"), ("StudyInstanceUID", b"\x20\0\x0d\0", b"UI"))
}
"""How each element begins in a little-endian file, with or without its type, up to its length."""


def _start(file: str | bytes, size: int) -> bytes:
    if isinstance(file, bytes):
        return file[:size]
    with open(file, "rb", buffering=0) as opened:  # noqa: PTH123 - a Path for each of many files is slow
        return opened.read(size)


def _identifier(file: str | bytes, keyword: str) -> bytes:
    """Empty if there is none. pydicom would take a third of the time of reading the slice, so it is the second try."""
    try:
        head = _start(file, _HEAD_BYTES)
    except IsADirectoryError:
        path = os.fsdecode(file)
        slices = (name for name in list_files(Path(path)) if is_dicom(Path(path, name)))
        return next((_identifier(f"{path}/{name}", keyword) for name in slices), b"")
    except OSError:  # Reading reports it.
        return b""
    if len(found := list(_ELEMENTS[keyword].finditer(head))) == 1:
        return head[found[0].end() :][: ord(found[0][1] or found[0][2])].strip(b" \0")
    if not found and (b"\xe0\x7f\x10\0" in head):  # The pixels have begun without it.
        return b""
    pydicom = import_extra("pydicom", "medical")
    with suppress(Exception):
        start = io.BytesIO(_start(file, _MOST_HEADER))
        return str(
            pydicom.dcmread(start, stop_before_pixels=True, force=True, specific_tags=[keyword]).get(keyword) or ""
        ).encode()
    return b""


def patients(file_at: Callable[[int], str | bytes], count: int) -> np.ndarray | None:
    """A name for each file's patient, or None if no two files share one. `file_at` gives its path or its contents.

    Anonymisers often blank the patient's id, or give everyone the same. The study then stands for the patient.
    """
    ids = [_identifier(file_at(at), "PatientID") for at in range(count)]
    is_useless = len(set(ids)) == 1
    ids = [
        own if own and not is_useless else _identifier(file_at(at), "StudyInstanceUID") for at, own in enumerate(ids)
    ]
    numbers = pd.factorize(np.array([own or at for at, own in enumerate(ids)], object))[0]
    return None if numbers.max() + 1 == count else np.char.mod("group-%05d", numbers + 1).astype(object)
