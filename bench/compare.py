"""Comparing three small classifiers, beside a DataLoader with scikit-learn, which takes no intervals."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import assay
from assay.metrics.comparison import PARTS
from bench import networks
from bench.evaluate import best_loop
from bench.inputs import image_folder
from bench.peers.classifiers import score
from bench.timing import Ratio, Row, cold_start, race

NAMES, SIZE = ("tiny", "small", "large"), 64


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    models = {name: assay.Model(getattr(networks, name)(), size=SIZE, mean=0, std=1) for name in NAMES}
    for count in (300, 6000):
        with TemporaryDirectory() as scratch:
            ours = partial(engine.compare, models, folder := image_folder(Path(scratch), count, 257, 301))
            plain = best_loop(NAMES, folder, SIZE, ["Pillow", "torchvision.io"], device)
            exact = score(NAMES, str(folder), SIZE, "Pillow", 0, 64)
            np.testing.assert_allclose(ours().table[list(PARTS)], exact, atol=1e-3)
            times = race({"Assay": ours, "plain": plain}, device, 3, warm=False)
            specs = (f"{name}={networks.__file__}:{name}" for name in NAMES)
            yield {
                "data": f"{count:,} JPG, 257 x 301",
                "Assay, s": times["Assay"],
                "peer, s": times["plain"],
                "ratio": Ratio.of(times, "plain", 2),
                **cold_start(
                    ("compare", *specs, "--data", folder, "--size", SIZE, "--mean=0", "--std=1"), plain, device
                ),
            }
