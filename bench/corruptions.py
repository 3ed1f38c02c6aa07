"""The ImageNet-C corruptions through `Engine.perturb`, beside imagecorruptions-imaug with a process on every core."""

import multiprocessing
import os
from collections.abc import Iterator
from functools import cache, partial
from multiprocessing.pool import Pool

import numpy as np
import torch

import assay
from assay.runner.catalogue import SUITES
from bench.inputs import photos
from bench.timing import Ratio, Row, race

SHAPES = [(16, 3, 224, 224), (256, 3, 32, 32), (2, 3, 512, 512)]
SEVERITIES = range(1, 6)


@cache
def _images(shape: tuple[int, ...]) -> np.ndarray:
    return photos(*shape).permute(0, 2, 3, 1).contiguous().numpy()


def _peer_share(name: str, shape: tuple[int, ...], workers: int, worker: int) -> float:
    """One worker's images at every severity. No image crosses between processes; it returns their mean damage."""
    import cv2
    from imagecorruptions import corrupt

    cv2.setNumThreads(1)
    images = _images(shape)[worker::workers]
    corrupted = [[corrupt(image, severity, name) for image in images] for severity in SEVERITIES]
    return float(np.abs(np.array(corrupted[2], np.float32)[:, ::8] - images[:, ::8]).mean())


def _peer(pool: Pool, workers: int, name: str, shape: tuple[int, ...]) -> float:
    return float(np.mean(pool.map(partial(_peer_share, name, shape, workers), range(min(workers, shape[0])), 1)))


def _ours(engine: assay.Engine, pixels: torch.Tensor, name: str) -> list[torch.Tensor]:
    return [engine.perturb(pixels, name, severity) for severity in SEVERITIES]


def run(device: torch.device) -> Iterator[Row]:
    engine, workers, common = assay.Engine(device), torch.get_num_threads(), SUITES["imagenet-c"]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        for shape in SHAPES:
            pixels, times = photos(*shape).to(device), {}
            for name in common:
                ours, peer = partial(_ours, engine, pixels, name), partial(_peer, pool, workers, name, shape)
                likeness = (ours()[2].float() - pixels).abs().mean().item() / peer()
                assert 0.5 < likeness < 2, f"{name} does {likeness:.2f} times the peer's damage"
                timed = race({"Assay": ours, "peer": peer}, device, 1, warm=False)
                times[name] = (
                    np.array([timing.median for timing in timed.values()]) * 1000 / (shape[0] * len(SEVERITIES))
                )
            worst = min(common, key=lambda name: times[name][1] / times[name][0])
            yield (
                {"the common 15 on": " x ".join(map(str, shape))}
                | _compared(np.mean([times[name] for name in common], axis=0), 8)
                | {"worst ratio": f"{_compared(times[worst])['ratio']} ({worst})"}
            )


def _compared(milliseconds: np.ndarray, target: float = 1) -> Row:
    ours, peer = milliseconds
    return {
        "Assay, ms per image": f"{ours:.3g}",
        "peer, ms per image": f"{peer:.3g}",
        "ratio": Ratio(peer / ours, target),
    }
