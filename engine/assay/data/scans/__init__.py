"""Medical files: DICOM and NIfTI, read at full depth and brought to pixels by a stated window."""
