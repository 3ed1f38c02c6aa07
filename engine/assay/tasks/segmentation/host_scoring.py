"""Scoring on the host what a GPU has made, while the GPU goes on."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import numpy as np
import torch

from assay.core.devices import marker
from assay.core.threads import side_pool
from assay.tasks.records import Pending, Record

_MOST = 4
"""Records under way. The device then waits for the oldest, so that memory stays bounded."""


class HostScorer:
    def __init__(self) -> None:
        self._pool, self._under_way = side_pool(_MOST, "score"), deque[Future[Record]]()

    def add(self, score: Callable[[list[np.ndarray]], Record], tensors: Sequence[torch.Tensor]) -> Pending:
        """`score` gets the tensors as arrays. Nothing may write to them meanwhile."""
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        arrays, copied = [copy.numpy() for copy in copies], marker(tensors[0].device)
        if copied is None:  # A CPU's cores are the model's.
            return score(arrays)

        def scored() -> Record:
            copied.synchronize()
            return score(arrays)

        while len(self._under_way) >= _MOST:
            self._under_way.popleft().result()
        self._under_way.append(self._pool.submit(scored))
        return self._under_way[-1]
