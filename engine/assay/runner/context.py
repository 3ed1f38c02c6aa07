"""What a job has at hand while it runs."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch

from assay.core import rng
from assay.core.fingerprint import checksum
from assay.models.network import Network
from assay.models.prepare import Preparation, prepare
from assay.runner.ranks import Ranks
from assay.runner.settings import Settings
from assay.store.lock import check_usable


@dataclass(frozen=True, kw_only=True)
class Context:
    """When the job ends, `undo` restores the user's models, and then `locks` releases the run folders."""

    settings: Settings
    ranks: Ranks
    undo: ExitStack
    locks: ExitStack
    started: float = field(default_factory=time.perf_counter)

    def check_folders(self, *folders: Path | None) -> None:
        """Refuse folders that cannot be used, before any work is done."""
        for folder in filter(None, folders if self.ranks.rank == 0 else ()):
            check_usable(folder)

    def _share_buffers(self, buffers: list[torch.Tensor]) -> None:
        """DDP leaves each rank with running statistics of its own. All use the first's, as its checkpoint would."""
        for own, first in zip(buffers, self.ranks.first(lambda: [each.cpu() for each in buffers]), strict=True):
            own.data.copy_(first)

    def prepare(self, network: Network, samples: Sequence[torch.Tensor]) -> Preparation:
        """Make a network ready to run for the rest of the job. Ranks whose weights differ are refused."""
        shared, function = self.ranks.size > 1, network.function
        if shared:
            trained = [*function.parameters()] if isinstance(function, torch.nn.Module) else None
            self.ranks.agree({"weights": checksum(trained) if trained else network.weights_digest()()})
        in_batches = self.settings.batch_size != 1
        prepared = prepare(
            network, samples, self.undo, in_batches=in_batches, set_buffers=self._share_buffers if shared else None
        )
        rng.seed(prepared.seen.generators or (), self.settings.seed + self.ranks.rank)
        return prepared
