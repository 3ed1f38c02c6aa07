"""The global random generators of Python, NumPy and torch. Assay draws nothing from them, but users' code may."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def own_generators(device: torch.device) -> Iterator[None]:
    """Put their states back on leaving."""
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"))
        yield


def seed_generators(seed: int, device: torch.device) -> None:
    """Unlike torch.manual_seed, this leaves every other GPU's generator alone."""
    random.seed(seed)
    np.random.seed(divmod(seed % 2**64, 2**32))
    torch.default_generator.manual_seed(seed % 2**63)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed % 2**63)
