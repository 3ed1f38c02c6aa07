"""An `imagenet-c` sweep from JPEG files, beside imagecorruptions with a DataLoader and timm, and the bare model."""

import importlib.util
import json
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
from bench.timing import Ratio, Row, bare, best_batch, cold_start, command, fastest, race

MODELS = {"mobilenetv3_small_100": (64, 4), "resnet18": (16, 2)}
"""Each with its images, and its target against the peer."""


def _peers(name: str, weights: Path, folder: Path, scores: np.ndarray) -> dict[str, partial[Any]]:
    """Each with its best number of workers. `scores` are Assay's for the first file."""
    from bench.peers.corruptions import sweep

    peers, loop = {}, partial(sweep, name, str(weights), str(folder))
    np.testing.assert_allclose(loop(True, 0, 1), scores, atol=1e-4)
    for kind in ("usual", "tuned"):
        tries = {str(workers): partial(loop, kind == "tuned", workers, 4) for workers in (0, 1, 2)}
        peers[kind] = partial(loop, kind == "tuned", int(fastest(tries, torch.device("cpu"))))
    return peers


def _row(name: str, count: int, target: float, device: torch.device, root: Path) -> Row:
    module = timm.create_model(name).eval().to(device, memory_format=torch.channels_last)
    folder, batch = image_folder(root / "images", count), best_batch(module, (3, 224, 224), device)
    torch.save(module.state_dict(), weights := root / "weights.pt")
    result = (sweep := partial(assay.Engine(device, progress=False).sweep, module, folder, "imagenet-c"))()
    contenders = {"Assay": sweep, "bare": partial(bare, module, batch, count * len(result.table))}
    if importlib.util.find_spec("imagecorruptions"):
        contenders |= _peers(name, weights, folder, result.samples["scores"][0])
    times = race(contenders, device, 1, warm=False)
    line = "sweep", f"timm:{name}", folder, "-p", "imagenet-c", "--weights", weights, "--device", device
    cold = cold_start((*line, "--out", root / "run"), contenders.get("tuned"), device)
    assert json.loads(command(*line, "--out", root / "run", "--json")) == result.metrics
    return {
        "model": name,
        "images": count,
        **{f"{key}, s": timing for key, timing in times.items()},
        "share of bare": Ratio.of(times, "bare", share=True),
        **{f"x {kind}": Ratio.of(times, kind, target) for kind in ("usual", "tuned") if kind in times},
        **cold,
    }


def run(device: torch.device) -> Iterator[Row]:
    for name, (count, target) in MODELS.items():
        with TemporaryDirectory() as scratch:
            yield _row(name, count, target, device, Path(scratch))
