"""Benchmarks, each beside its peers. They run from the source tree, whether or not Assay is installed."""

import os
import sys
from pathlib import Path

_ROOTS = [str(Path(__file__).parents[1] / name) for name in ("engine", "kernels")]
sys.path[:0] = _ROOTS
os.environ["PYTHONPATH"] = os.pathsep.join([*_ROOTS, *filter(None, [os.environ.get("PYTHONPATH")])])
