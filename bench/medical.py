"""The MRI suite beside TorchIO, HD95 beside MONAI, and low-dose CT beside scikit-image."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from skimage import data, transform

import assay
from assay.metrics.overlap import surface_scores
from assay.runner.catalogue import SUITES, known
from assay_kernels.overlaps import class_overlaps
from bench.inputs import smooth
from bench.timing import Ratio, Row, race

VOLUMES = (16, 35, 50, 35), (2, 155, 203, 181)
SPACING = 0.8, 1.0, 2.5


def _strength(name: str) -> float:
    return (SUITES["mri"][name] or known(None)[name].severities)[2]


def _torchio(name: str) -> Any:
    """It has no Rician noise, so it adds Gaussian noise, which is half the work."""
    import torchio

    both = (strength := _strength(name),) * 2
    return {
        "rician_noise": lambda: torchio.RandomNoise(std=both),
        "bias_field": lambda: torchio.RandomBiasField(strength),
        "ghosting": lambda: torchio.RandomGhosting((3, 3), 1, both),
        "patient_motion": lambda: torchio.RandomMotion(strength, strength, 2),
        "gaussian_blur": lambda: torchio.RandomBlur(both),
        "low_resolution": lambda: torchio.RandomAnisotropy(1, both),
        "thick_slices": lambda: torchio.RandomAnisotropy(0, both),
    }.get(name, lambda: torchio.RandomGamma((float(np.log(strength)),) * 2))()


def _mri(engine: assay.Engine, shape: tuple[int, ...], pool: ThreadPoolExecutor) -> Row:
    volumes = torch.from_numpy(np.stack([smooth(shape[1:], seed) for seed in range(shape[0])]))[:, None]
    pixels, totals, worst = volumes.to(engine.device), np.zeros(2), {}
    for name in SUITES["mri"]:
        ours, peer = partial(engine.perturb, pixels, name, strength=_strength(name)), _torchio(name)
        likeness = float(
            (ours().cpu() - volumes).abs().mean() / (torch.stack([*map(peer, volumes)]) - volumes).abs().mean()
        )
        assert 0.1 < likeness < 10, f"{name} does {likeness:.2f} times the peer's damage"
        contenders = {
            "Assay": ours,
            "one": lambda peer=peer: [*map(peer, volumes)],
            "all": lambda peer=peer: [*pool.map(peer, volumes)],
        }
        times = race(contenders, engine.device, 1, warm=False)
        pair = np.array([times["Assay"].median, min(times["one"].median, times["all"].median)])
        totals, worst[name] = totals + pair * 1000 / shape[0], pair[1] / pair[0]
    return {
        "the MRI suite on": " x ".join(map(str, shape)),
        "Assay, ms per volume": f"{totals[0]:.3g}",
        "TorchIO, ms": f"{totals[1]:.0f}",
        "ratio": Ratio(totals[1] / totals[0], 3),
        "worst ratio": f"{min(worst.values()):.1f}x ({min(worst, key=worst.__getitem__)})",
    }


def _hd95(shape: tuple[int, ...], device: torch.device, pool: ThreadPoolExecutor) -> Row:
    from bench.peers.segmenters import metrics

    fields = [(smooth(shape[1:], seed), smooth(shape[1:], 99 + seed)) for seed in range(shape[0])]
    cases = [[np.digitize(x, (0.5, 0.65)).astype(np.uint8) for x in (a, 0.85 * a + 0.15 * b)] for a, b in fields]
    one_hot = [[torch.from_numpy(mask == np.arange(3)[:, None, None, None])[None] for mask in case] for case in cases]

    def ours() -> np.ndarray:
        def hd95(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
            return surface_scores(truth, predicted, class_overlaps(truth[None], predicted[None], 3)[0], 1, SPACING, 1)[
                0
            ]

        return np.array([*pool.map(hd95, *zip(*cases, strict=True))])

    def peer() -> torch.Tensor:
        return torch.cat(
            [*pool.map(lambda case: metrics.compute_hausdorff_distance(*case, percentile=95, spacing=SPACING), one_hot)]
        )

    np.testing.assert_allclose(ours(), peer(), rtol=1e-5)
    times = race({"Assay": ours, "MONAI": peer}, device, 2, warm=False)
    name = " x ".join(map(str, shape))
    return {
        "HD95 on": name,
        "Assay, s": times["Assay"],
        "MONAI, s": times["MONAI"],
        "ratio": Ratio.of(times, "MONAI", 2),
    }


def _low_dose(engine: assay.Engine, pool: ThreadPoolExecutor) -> Row:
    body, angles = transform.resize(data.shepp_logan_phantom(), (512, 512)), np.arange(360) / 2
    hounsfield = torch.tensor(1000 * body - 1000, dtype=torch.float32).expand(8, 1, -1, -1).to(engine.device)

    def one(seed: int) -> np.ndarray:
        depth = transform.radon(body * 0.02 * 0.7, angles)
        counts = np.random.default_rng(seed).poisson(1e5 * np.exp(-depth))
        return transform.iradon(-np.log(counts / 1e5) - depth, angles) * (1000 / 0.02 / 0.7)

    ours = partial(engine.perturb, hounsfield, "low_dose", strength=1e5, window=(0, 8000), spacing=0.7)
    middle = np.s_[..., 200:300, 200:300]
    assert 0.9 < (8000 * ours() - 4000 - hounsfield)[middle].std().item() / one(0)[middle].std() < 1.1
    times = race({"Assay": ours, "peer": lambda: [*pool.map(one, range(8))]}, engine.device, 1, warm=False)
    rates = {"Assay, slices/s": times["Assay"].rate(8), "scikit-image": times["peer"].rate(8)}
    return {"low_dose on": "8 x 512 x 512", **rates, "ratio": Ratio.of(times, "peer", 2)}


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        yield _low_dose(engine, pool)
        yield from (_mri(engine, shape, pool) for shape in VOLUMES)
        yield from (_hd95(shape, device, pool) for shape in VOLUMES)
