"""Which of a launcher's processes this is. Nothing here loads torch."""

import os
import sys
from pathlib import Path


def under_torchrun() -> bool:
    """Whether torchrun started this very process. The children of a training script inherit its variables."""
    parent = Path(f"/proc/{os.getppid()}/environ")
    return "TORCHELASTIC_RUN_ID" in os.environ and not (
        os.access(parent, os.R_OK) and b"TORCHELASTIC_RUN_ID=" in parent.read_bytes()
    )


def is_first_rank(had_ranks: bool = False) -> bool:
    """By the process group, or else by the launcher. `had_ranks` says that there was a group, which may have ended."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return not (had_ranks or under_torchrun()) or os.environ.get("RANK", "0") == "0"
