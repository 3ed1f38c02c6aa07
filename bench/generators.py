"""Precision, recall, density and coverage beside the prdc package, and their memory on 50,000 features."""

import io
import math
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import prdc
import torch

import assay
from assay_kernels.neighbours import neighbourhoods
from bench.timing import Ratio, Row, race

SAMPLES, DIMENSIONS, NEIGHBOURS = 10_000, 2048, 5
MANY, FEWER_DIMENSIONS = 50_000, 256
"""A CPU takes minutes over 50,000 features of full width. Only the features' own memory depends on their width."""


def features(count: int, dimensions: int, seed: int) -> np.ndarray:
    """Positive and correlated, with a falling spectrum, as pooled activations are."""
    spreads = np.arange(8, dimensions + 8, dtype=np.float32)[:, None] ** -0.75
    mixing = np.random.default_rng(0).standard_normal((dimensions, dimensions), np.float32) * spreads
    values = np.random.default_rng(seed).standard_normal((count, dimensions), np.float32) @ mixing
    return (values + np.float32(0.02 * seed)).clip(0)


def _speed(device: torch.device, count: int) -> Row:
    """`engine.fid` also takes FID and KID, which prdc does not. The search alone is the same work as prdc's."""
    engine, found = assay.Engine(device, progress=False), {}
    real, generated = features(count, DIMENSIONS, 1), features(count, DIMENSIONS, 2)

    def peer() -> None:
        with redirect_stdout(io.StringIO()):
            found["prdc"] = prdc.compute_prdc(real, generated, NEIGHBOURS)

    contenders = {
        "Assay": lambda: neighbourhoods(*(torch.from_numpy(own).to(device) for own in (real, generated)), NEIGHBOURS),
        "with FID and KID": lambda: found.update(ours=engine.fid(real, generated, metrics="all").metrics),
        "prdc": peer,
    }
    engine.fid(*((real, generated) if device.type == "cuda" else (real[:99], generated[:99])), metrics="all")
    times = race(contenders, device, rounds=1, warm=False)
    assert all(math.isclose(found["ours"][name], value, rel_tol=1e-12) for name, value in found["prdc"].items()), found
    return {
        "samples": count,
        **{f"{name}, s": timing for name, timing in times.items()},
        "x prdc": Ratio.of(times, "prdc", 3),
        "x prdc, with FID and KID": Ratio(times["prdc"].median / times["with FID and KID"].median),
    }


def _memory(device: torch.device, count: int) -> Row:
    """The peak of a whole command on a CPU, and of the GPU's own memory on a GPU."""
    dimensions = DIMENSIONS if device.type == "cuda" else FEWER_DIMENSIONS
    sets = [features(count, dimensions, seed) for seed in (1, 2)]
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        assay.Engine(device, progress=False).fid(*sets, metrics="all")
        peak = torch.cuda.max_memory_allocated(device) / 2**20
    else:
        from bench.memory import peak_megabytes

        with TemporaryDirectory() as scratch:
            for file, values in zip(files := [Path(scratch, f"{name}.npy") for name in "ab"], sets, strict=True):
                np.save(file, values)
            peak = peak_megabytes("-m", "assay", "fid", *files, "-m", "all", "--device", device)
    return {"samples": count, "dimensions": dimensions, "peak memory, MB": f"{peak:.0f}"}


def run(device: torch.device) -> Iterator[Row]:
    yield _speed(device, SAMPLES)
    yield _memory(device, MANY)
