"""NRRD and MetaImage files, read by SimpleITK."""

import math
import re
from pathlib import Path

import numpy as np

from assay.core.errors import import_extra
from assay.data.headers import Unreadable, check_size
from assay.data.scans.raw import LPS_TO_RAS, Raw, check_voxels

_DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)


def data_file(path: str) -> str | None:
    """The file in which a detached header keeps its values."""
    if not path.lower().endswith((".mhd", ".nhdr")):
        return None
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            found = _DATA_FILE.search(file.read(2**16))
    except OSError:  # Reading reports it.
        return None
    return found and str(Path(path).parent / found[1].decode(errors="surrogateescape"))


def read_itk(path: Path) -> Raw:
    """A volume's axes are the file's own, as nibabel would give them. An image has its rows first."""
    itk = import_extra("SimpleITK", "medical")
    check_size(path)
    try:
        (reader := itk.ImageFileReader()).SetFileName(str(path))
        reader.ReadImageInformation()
        check_voxels(math.prod(reader.GetSize()) * reader.GetNumberOfComponents())
        image = reader.Execute()
    except (RuntimeError, TypeError) as error:  # Their texts quote the path.
        raise Unreadable("it is cut short, or is not NRRD or MetaImage") from error
    values, axes = itk.GetArrayFromImage(image), image.GetDimension()
    if axes > 3 or values.dtype.kind not in "iuf":
        raise Unreadable("it is not an image or a volume of real numbers")
    values = (values if values.ndim > axes else values[..., None]).T.astype(np.float32)
    affine, spacing = np.eye(4), image.GetSpacing()
    affine[:axes, :axes], affine[:axes, 3] = np.reshape(image.GetDirection(), (axes, axes)) * spacing, image.GetOrigin()
    affine, is_cropped = LPS_TO_RAS @ affine, image.HasMetaDataKey("Segment0_ID")
    if axes == 3 and values.shape[3] > 1:
        return Raw(values=values, spacing=spacing, affine=affine, through=2, is_cropped=is_cropped, text_free=True)
    rows = values.reshape(values.shape[:3]).swapaxes(1, 2)
    return Raw(values=rows, spacing=spacing[1::-1], affine=affine[:, [1, 0, 2, 3]], is_cropped=is_cropped)
