"""Input past a limit is refused before anything of its size is allocated."""

import gzip
import json
import resource
import struct
import zlib
from pathlib import Path

import nibabel
import numpy as np
import pytest

from assay import Data, Engine, InputError
from tests import ranks, toys
from tests.scans import write_dicom


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def huge_png(folder):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0))
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))))
    return folder / "a.png"


def huge_nifti(folder):
    (header := nibabel.Nifti1Header()).set_data_shape((2000, 2000, 2000))
    (folder / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(99)))
    return folder / "a.nii.gz"


def many_boxes(folder):
    (folder / "a.json").write_text(
        json.dumps([{"image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2], "score": 1}] * 100_001)
    )
    return folder / "a.json"


CASES = {
    "pixels": huge_png,
    "voxels": huge_nifti,
    "frames": lambda folder: write_dicom(folder / "a.dcm", np.zeros((2, 2), np.uint16), Rows=40_000, Columns=40_000),
    "picture file": lambda folder: sparse(folder / "a.jpg", 2**36),
    "scan file": lambda folder: sparse(folder / "a.dcm", 2**36),
    "table": lambda folder: sparse(folder / "a.csv", 2**32),
    "box file": lambda folder: sparse(folder / "a.json", 2**32),
    "boxes": many_boxes,
}


def under_a_cap(path):
    """With 1 GiB more than the process has."""
    Engine("cpu").evaluate(toys.Brightest(), toys.images())
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + 2**30,) * 2)
    if path.suffix == ".json":
        return Engine().detections(path, path)
    return Engine("cpu").sweep(toys.Brightest(), Data(path, pseudonymise=False))


@pytest.mark.parametrize("case", CASES)
def test_refused_under_a_memory_cap(case, tmp_path):
    (error,) = ranks.Ranks(1, under_a_cap, path := CASES[case](tmp_path)).outcomes()
    assert isinstance(error, InputError) and "limit" in str(error) and path.name in str(error)
