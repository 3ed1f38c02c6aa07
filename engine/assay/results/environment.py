"""The software and hardware that a result came from."""

import os
import platform
import sys
from datetime import UTC, datetime
from typing import Any

from assay.version import __version__

_LIBRARIES = (
    "torch",
    "numpy",
    "numba",
    "triton",
    "kornia",
    "PIL",
    "imagecodecs",
    "nvidia.dali",
    "timm",
    "transformers",
    "onnxruntime",
)


def environment(accelerator: str | None = None) -> dict[str, Any]:
    """The versions of the libraries in use, and the machine's kind. Nothing that names a host or a user."""
    versions = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"assay": __version__, "python": platform.python_version(), **versions},
        "hardware": {"machine": platform.machine(), "cores": os.cpu_count(), "accelerator": accelerator},
    }
