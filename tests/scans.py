"""DICOM and NIfTI files with known contents."""

import nibabel
import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

PATIENT = "Secret^Name", "ID-4711"


def write_dicom(path, stored, **attributes):
    """A CT slice, unless the attributes say otherwise."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.set_pixel_data(stored, attributes.pop("PhotometricInterpretation", "MONOCHROME2"), 16)
    usual = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": generate_uid(),
        "SeriesInstanceUID": "1.2.3",
        "Modality": "CT",
        "PatientName": PATIENT[0],
        "PatientID": PATIENT[1],
        "PixelSpacing": [0.5, 0.75],
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    }
    for name, value in (usual | attributes).items():
        setattr(dataset, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_nifti(path, values, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine), path)
    return path


def phantom(side, radius):
    """A disc of water in air, in Hounsfield units."""
    steps = np.arange(side) - (side - 1) / 2
    return np.where(np.hypot(*np.meshgrid(steps, steps)) < radius, 0, -1000).astype(np.float32)
