"""Medical files: DICOM, NIfTI, NRRD and MetaImage, read at full depth and brought to pixels by a stated window."""
