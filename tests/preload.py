"""What the fork server of `tests.ranks` loads, so that each rank need not."""

import lightning  # noqa: F401

from assay import engine  # noqa: F401
from assay.jobs import sweep  # noqa: F401
from assay_kernels.cpu import noise, occlusion  # noqa: F401
