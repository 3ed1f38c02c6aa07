"""File names and folder listings."""

import os
from pathlib import Path

from assay.core.errors import InputError

IMAGE_SUFFIXES = tuple(".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .gif .ppm .pgm .pbm".split())  # noqa: SIM905


def suffix(name: str) -> str:
    return name[len(stem(name)) :].lower()


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_nifti(name: str) -> bool:
    return name.lower().endswith((".nii", ".nii.gz"))


def is_dicom(path: Path) -> bool:
    """By its suffix, or by its first bytes: scanners name files without one, or by dotted numbers."""
    if suffix(path.name) in (".dcm", ".dicom", ".ima"):
        return True
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM" and not path.name.upper().startswith("DICOMDIR")
    except OSError:
        return False


def is_sample(root: Path, name: str) -> bool:
    """Whether a file is a picture or a scan."""
    return is_picture(name) or is_nifti(name) or is_dicom(root / name)


def stem(name: str) -> str:
    """A relative path without its suffix."""
    dot = name.rfind(".")  # A Path, or even splitext, is slow for each of a million files.
    return name[:dot] if dot > name.rfind("/") + 1 else name


def short_name(path: Path) -> str:
    """The last two parts of a path: enough to know the data by, in a report that leaves this machine."""
    return "/".join(Path(os.path.normpath(path.absolute())).parts[1:][-2:])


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
