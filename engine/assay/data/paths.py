"""File names and folder listings."""

import os
import re
from pathlib import Path

from assay.core.errors import InputError

IMAGE_SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .gif .ppm .pgm .pbm".split())  # noqa: SIM905
_NIFTI, _ITK, _DICOM = (".nii.gz", ".nii"), (".nrrd", ".nhdr", ".mha", ".mhd"), (".dcm", ".dicom", ".ima")
SAMPLE_SUFFIXES = (*IMAGE_SUFFIXES, *_NIFTI, *_ITK, *_DICOM)
SPLIT_NAMES = ("train", "training", "val", "valid", "validation", "test", "testing")
_BARE_DICOM = re.compile(rb"(\x08\0[\0-\x18]\0|\x02\0[\0-\x02]\0)([A-Z]{2}|.\0\0\0)", re.DOTALL)
"""A file without DICOM's preamble begins with one of the first elements, and its type or its length."""


def suffix(name: str) -> str:
    return name[len(stem(name)) :].lower()


def suffix_of_sample(name: str) -> str | None:
    """The suffix by which a file is a picture or a scan, such as ``.nii.gz``."""
    return next((own for own in SAMPLE_SUFFIXES if name.lower().endswith(own)), None)


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_nifti(name: str) -> bool:
    return name.lower().endswith(_NIFTI)


def is_itk(name: str) -> bool:
    """NRRD and MetaImage."""
    return name.lower().endswith(_ITK)


def may_be_dicom(name: str) -> bool:
    return not (is_picture(name) or is_nifti(name) or is_itk(name))


def scan_format(content: bytes) -> str | None:
    """``"dicom"``, ``"nifti"`` or None, by a file's first bytes."""
    if content[128:132] == b"DICM" or _BARE_DICOM.match(content):
        return "dicom"
    is_nifti = content.startswith(b"\x1f\x8b") or content[344:348] == b"n+1\0" or content[4:8] == b"n+2\0"
    return "nifti" if is_nifti else None


def is_dicom(path: Path) -> bool:
    """By its suffix, or by its first bytes: scanners name files without one, or by dotted numbers."""
    if suffix(path.name) in _DICOM:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(132)
    except OSError:
        return False
    return scan_format(start) == "dicom" and not path.name.upper().startswith("DICOMDIR")


def is_sample(root: Path, name: str) -> bool:
    """Whether a file is a picture or a scan."""
    return not may_be_dicom(name) or is_dicom(root / name)


def printable(name: str) -> str:
    """A file's name as valid text. Bytes that are not UTF-8 are written as escapes."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def plain_header(header: object) -> str:
    """The name of a column or a field, without case, spaces or punctuation."""
    return "".join(filter(str.isalnum, str(header).casefold()))


def stem(name: str) -> str:
    """A relative path without its suffix."""
    dot = name.rfind(".")  # A Path, or even splitext, is slow for each of a million files.
    return name[:dot] if dot > name.rfind("/") + 1 else name


def short_name(path: Path) -> str:
    """The last two parts of a path: enough to know the data by, in a report that leaves this machine."""
    return printable("/".join(Path(os.path.normpath(path.absolute())).parts[1:][-2:]))


def list_files(root: Path) -> list[str]:
    """Every file under `root` as a sorted relative path, without hidden files and the litter of archivers."""

    def fail(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    found: list[str] = []
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        here = Path(folder)
        if here.is_symlink() and any(here.samefile(above) for above in here.parents if above.is_relative_to(root)):
            raise InputError(f"{here} links to a folder above itself. Remove the link.")
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "__MACOSX"]
        prefix = "".join(f"{part}/" for part in here.relative_to(root).parts)
        found += [prefix + name for name in names if not name.startswith(".")]
    return sorted(found)


def swap_folder(path: Path, old: str, new: str) -> Path:
    """The path with its last part called `old` renamed: YOLO's rule for going between images and labels."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)
