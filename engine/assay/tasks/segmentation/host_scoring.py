"""Scoring on the host what a GPU has made, while the GPU goes on."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np
import torch

from assay.core.threads import side_pool
from assay.tasks.records import Pending, Record

_MOST = 4
"""Records under way. The device then waits for the oldest, so that memory stays bounded."""


def arrival(device: torch.device) -> Callable[[], None] | None:
    """Waits for what is now in a GPU's queue. None for a CPU, whose cores the model needs for itself."""
    return torch.cuda.current_stream(device).record_event().synchronize if device.type == "cuda" else None


class HostScorer:
    def __init__(self) -> None:
        self._pool, self._under_way = side_pool(_MOST, "score"), deque[Future[Record]]()

    def add(self, score: Callable[[list[np.ndarray]], Record], tensors: Sequence[torch.Tensor]) -> Pending:
        """`score` gets the tensors as arrays. Nothing may write to them meanwhile."""
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        arrays, wait = [copy.numpy() for copy in copies], arrival(tensors[0].device)
        if wait is None:
            return score(arrays)

        def scored() -> Record:
            wait()
            return score(arrays)

        while len(self._under_way) >= _MOST:
            self._under_way.popleft().result()
        self._under_way.append(self._pool.submit(scored))
        return self._under_way[-1]
