"""The diff of two saved sweeps, beside a paired bootstrap in NumPy and SciPy that reads the same folders."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import assay
from bench.peers import diff as peer
from bench.timing import Ratio, Row, cold_start, race

SIZES = ((2000, 10, 15), (50_000, 100, 75))
"""Images, classes and conditions."""


def save_sweeps(folder: Path, count: int, classes: int, conditions: int) -> list[str]:
    """Two linear models of about the same quality, on noisy copies of a pattern for each class."""
    generator, labels = torch.Generator().manual_seed(0), torch.arange(count) % classes
    patterns = torch.randn(classes, 48, generator=generator)
    images = 0.5 + 0.04 * patterns[labels] + 0.1 * torch.randn(count, 48, generator=generator)
    data, plan = (
        (images.clamp(0, 1).view(-1, 3, 4, 4), labels),
        {"gaussian_noise": np.linspace(0.01, 0.2, conditions).tolist()},
    )
    for name in "ab":
        layer = torch.nn.Linear(48, classes, bias=False)
        layer.weight.data = patterns + 0.3 * torch.randn(classes, 48, generator=generator)
        model = assay.Model(torch.nn.Sequential(torch.nn.Flatten(), layer), mean=0.5, std=0.25)
        assay.Engine("cpu", batch_size=4096, progress=False).sweep(model, data, plan, folder / name, pictures=False)
    return [str(folder / name) for name in "ab"]


def run(device: torch.device) -> Iterator[Row]:
    for count, classes, conditions in SIZES:
        with TemporaryDirectory() as scratch:
            runs = save_sweeps(Path(scratch), count, classes, conditions)
            result = (ours := partial(assay.Engine().diff, *runs))()
            expected = (plain := partial(peer.diff, *runs, classes, "auc_change_low" in result.metrics))()
            assert [len(result.samples)] == expected.pop("changed")
            for name, bounds in expected.items():
                own = [result.metrics[f"{name}_change_{end}"] for end in ("low", "high")]
                np.testing.assert_allclose(own, bounds, atol=0.15 * np.ptp(bounds))
            times = race({"Assay": ours, "plain": plain}, device, 3, warm=False)
            yield {
                "runs": f"{count:,} images, {classes} classes, {conditions} conditions",
                "Assay, s": times["Assay"],
                "NumPy, s": times["plain"],
                "ratio": Ratio.of(times, "plain", 2),
                **cold_start(("diff", *runs), plain, device),
            }
