"""How a job wants its samples read."""

import math
from dataclasses import dataclass, field

import torch

from assay.core.preprocessing import Preprocessing
from assay.data.decode.dali import DaliDecoder
from assay.data.decode.sample import SharedDecoding


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read. A source that skips a file puts the reason in `skipped`, under the sample's index."""

    preprocessing: Preprocessing
    device: torch.device
    dali: DaliDecoder | None = None
    """Decodes the files that it can. Without it, and for the others, Pillow's libraries do."""
    ahead: bool = False
    """Whether to start on the next chunks before they are asked for."""
    hounsfield: bool = True
    """Whether CT files keep their values from before the window, at their own size."""
    worker_seed: int = 0
    """Seeds the worker processes of a user's DataLoader."""
    skip_unreadable: bool = False
    may_skip: bool = True
    """Whether the user could have asked for that."""
    skipped: dict[int, str] = field(default_factory=dict)
    shared: SharedDecoding | None = None
    most_pixels: float = math.inf
    """Of a batch, where samples are larger than the one that its length was chosen by."""
    threads: int = field(default_factory=torch.get_num_threads)

    @property
    def loader(self) -> str:
        return "dali" if self.dali else "pillow"
