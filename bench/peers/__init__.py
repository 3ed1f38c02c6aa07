"""The jobs as people write them without Assay. Each module imports only what it needs, so it also runs from cold."""

from typing import Any


def forked(workers: int) -> dict[str, Any]:
    """A DataLoader's options for workers that start at once. By default each would import torch again."""
    return {"num_workers": workers, "multiprocessing_context": "fork" if workers else None}
