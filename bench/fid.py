"""FID from features beside torchmetrics and pytorch-fid, from JPEG files beside the bare network, and its memory."""

import importlib.util
import math
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from torchvision.models import Inception3

import assay
from assay.models.inception import fid_inception
from bench.inputs import image_folder
from bench.memory import peak_megabytes
from bench.timing import Ratio, Row, bare, best_batch, race

DIMENSIONS, SAMPLES, IMAGES = 2048, (200, 10_000), 256
MEMORY_IMAGES = 6_000, 24_000
"""Both are past the features that KID keeps."""


def random_inception(file: Path) -> dict[str, torch.Tensor]:
    """Save weights for FID's Inception that keep its activations alive. Speed does not depend on their values."""
    torch.manual_seed(0)
    module = Inception3(num_classes=1008, aux_logits=False, init_weights=False)
    for part in module.modules():
        if isinstance(part, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(part.weight)
    torch.save(module.state_dict(), file)
    return module.state_dict()


def reference_inception(state: dict[str, torch.Tensor]) -> torch.nn.Module:
    """pytorch-fid's network, with `state` in place of its download."""
    from pytorch_fid import inception

    with mock.patch.object(inception, "load_state_dict_from_url", return_value=state):
        return inception.InceptionV3().eval()


def _features(count: int, seed: int) -> torch.Tensor:
    """Positive and correlated, with a falling spectrum, as pooled activations are."""
    mixing = np.random.default_rng(0).normal(size=(DIMENSIONS, DIMENSIONS)) / np.arange(8, DIMENSIONS + 8)[:, None]
    values = np.random.default_rng(seed).normal(size=(count, DIMENSIONS)) @ mixing
    return torch.from_numpy((values + 0.1 * seed).clip(0)).float()


class _Given(torch.nn.Identity):
    num_features = DIMENSIONS


def _torchmetrics(a: torch.Tensor, b: torch.Tensor) -> float:
    from torchmetrics.image.fid import FrechetInceptionDistance

    metric = FrechetInceptionDistance(_Given()).to(a.device)
    metric.update(a, real=True)
    metric.update(b, real=False)
    return float(metric.compute())


def _pytorch_fid(a: torch.Tensor, b: torch.Tensor) -> float:
    from pytorch_fid import fid_score

    arrays = (side.cpu().double().numpy() for side in (a, b))
    moments = [moment for rows in arrays for moment in (rows.mean(axis=0), np.cov(rows, rowvar=False))]
    with warnings.catch_warnings(action="ignore"):
        return float(fid_score.calculate_frechet_distance(*moments))


def _from_features(engine: assay.Engine, count: int) -> Row:
    a, b = (_features(count, seed).to(engine.device) for seed in (1, 2))
    contenders = {
        "Assay": lambda: engine.fid(a, b, kid_pairs=0).metrics["fid"],
        "with KID": lambda: engine.fid(a, b).metrics["fid"],
    }
    peers = {"torchmetrics": (_torchmetrics, 5 if a.is_cuda else 3), "pytorch-fid": (_pytorch_fid, 8)}
    peers = {name: peer for name, peer in peers.items() if importlib.util.find_spec(name.replace("-", "_"))}
    contenders |= {name: partial(peer, a, b) for name, (peer, _) in peers.items()}
    values = [call() for call in contenders.values()]
    assert all(math.isclose(value, values[0], rel_tol=1e-3) for value in values), values
    times = race(contenders, engine.device, rounds=2, warm=False)
    ratios = {
        f"x {peer}": Ratio.of(times, peer, target if count > DIMENSIONS else 20) for peer, (_, target) in peers.items()
    }
    return {"samples": count, **{f"{name}, s": timing for name, timing in times.items()}, **ratios}


def _from_folders(engine: assay.Engine, scratch: Path) -> Row:
    from pytorch_fid import fid_score

    device, weights = engine.device, scratch / "inception.pth"
    count = IMAGES * (8 if device.type == "cuda" else 1)
    state = random_inception(weights)
    module = fid_inception(state).to(device, memory_format=torch.channels_last)
    theirs = reference_inception(state).to(device)
    best = best_batch(module, 299, device)
    folders = image_folder(scratch / "a", count), image_folder(scratch / "b", count, 256, 256)
    files = [sorted(folder.rglob("*.jpg")) for folder in folders]
    values = []

    def their_features() -> None:
        values[:] = [fid_score.get_activations(own, theirs, 50, DIMENSIONS, device, 2) for own in files]

    ours = partial(engine.fid, *folders, weights=weights)
    contenders = {"bare": partial(bare, module, best, 2 * count), "Assay": ours, "pytorch-fid": their_features}
    times = race(contenders, device, rounds=1, warm=False)
    assert math.isclose(ours().metrics["fid"], engine.fid(*values).metrics["fid"], rel_tol=1e-3)
    return {
        "JPEG files": 2 * count,
        "bare network, images/s": f"{times['bare'].rate(2 * count)} (batch {len(best)})",
        "Assay, images/s": times["Assay"].rate(2 * count),
        "share": Ratio.of(times, "bare", 0.9, share=True),
        "pytorch-fid's features alone, images/s": times["pytorch-fid"].rate(2 * count),
    }


def wide_and_light() -> assay.Model:
    """As many features as Inception has, for next to no work."""
    layers = torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, DIMENSIONS)
    return assay.Model(torch.nn.Sequential(*layers), size=32)


def _memory(device: torch.device, scratch: Path) -> Iterator[Row]:
    peaks, network = [], f"{__file__}:wide_and_light"
    for count in MEMORY_IMAGES:
        folder = image_folder(scratch / str(count), count, 48, 48)
        peaks.append(peak_megabytes("-m", "assay", "fid", folder, folder, "--network", network, "--device", device))
        yield {
            "images a set": count,
            "peak memory, MB": f"{peaks[-1]:.0f}",
            "growth": f"{peaks[-1] / peaks[0] - 1:.0%}",
        }


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    yield from (_from_features(engine, count) for count in SAMPLES)
    with TemporaryDirectory() as scratch:
        yield _from_folders(engine, Path(scratch))
        yield from _memory(device, Path(scratch)) if device.type == "cpu" else ()
