"""An `imagenet-c` sweep from JPEG files, beside imagecorruptions with a DataLoader and timm, and the bare model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch

import assay
from bench.inputs import image_folder
from bench.networks import sped_up
from bench.peers import corruptions
from bench.timing import Ratio, Row, bare, best_batch, cold_start, fastest, race

MODELS = {"mobilenetv3_small_100": (32, 4), "resnet18": (8, 2)}
"""Each with its images, and its target against the peer."""


def _peer(name: str, weights: Path, folder: Path, scores: np.ndarray) -> partial[Any]:
    """With its best number of workers. `scores` are Assay's for the first file."""
    loop = partial(corruptions.sweep, name, str(weights), str(folder))
    np.testing.assert_allclose(loop(0, 1), scores, atol=1e-4)
    tries = {str(workers): partial(loop, workers, 2) for workers in (0, 1, 2)}
    return partial(loop, int(fastest(tries, torch.device("cpu"))))


def _row(name: str, count: int, target: float, device: torch.device, root: Path) -> Row:
    module = timm.create_model(name).eval().to(device, memory_format=torch.channels_last)
    folder, batch = image_folder(root / "images", count), best_batch(alone := sped_up(module), (3, 224, 224), device)
    torch.save(module.state_dict(), weights := root / "weights.pt")
    result = (sweep := partial(assay.Engine(device, progress=False).sweep, module, folder, "imagenet-c"))()
    peer = _peer(name, weights, folder, result.samples["scores"][0])
    contenders = {"Assay": sweep, "bare": partial(bare, alone, batch, count * len(result.table)), "peer": peer}
    times = race(contenders, device, 1, warm=False)
    line = "sweep", f"timm:{name}", folder, "-p", "imagenet-c", "--weights", weights, "--device", device
    cold = cold_start((*line, "--out", root / "run"), None, device)
    assert assay.load(root / "run").metrics == result.metrics
    return {
        "model": name,
        "images": count,
        **{f"{key}, s": timing for key, timing in times.items()},
        "share of bare": Ratio.of(times, "bare", share=True),
        "ratio": Ratio.of(times, "peer", target),
        **cold,
    }


def run(device: torch.device) -> Iterator[Row]:
    for name, (count, target) in MODELS.items():
        with TemporaryDirectory() as scratch:
            yield _row(name, count, target, device, Path(scratch))
