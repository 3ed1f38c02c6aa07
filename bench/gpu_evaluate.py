"""Clean evaluation of JPEG files on a GPU, with each loader, beside the loop that users write."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import assay
from assay.data.loader import choose_loader
from bench import gpu_sweep
from bench.inputs import image_folder
from bench.peers.classifiers import users_loop
from bench.timing import Ratio, Row, race

IMAGES, MODELS = 16_384, ("mobilenetv3_small_100", "resnet50")


def run(device: torch.device) -> Iterator[Row]:
    size, loaders = gpu_sweep.SIZE, dict.fromkeys((choose_loader("auto", device), "pillow"))
    with TemporaryDirectory() as scratch:
        folder = image_folder(Path(scratch), IMAGES)
        for name in MODELS:
            module = gpu_sweep.undecided_model(name, device)
            model = assay.Model(module, size=size, resize=size * 8 // 7, mean=0, std=1)
            loop = partial(users_loop, module, folder, size, gpu_sweep.BATCH, gpu_sweep.WORKERS)
            ours = {
                own: partial(assay.Engine(device, loader=own, progress=False).evaluate, model, folder)
                for own in loaders
            }
            agreement = np.mean(ours["pillow"]().samples["prediction"] == loop(autocast=False))
            peers = {"torch's defaults": partial(loop, autocast=False), "autocast": partial(loop, autocast=True)}
            times = race(ours | peers, device, 1, warm=False, torch_defaults=True)
            fastest = min(times[peer].median for peer in peers)
            for loader in loaders:
                yield {
                    "model": name,
                    "loader": loader,
                    "Assay, images/s": times[loader].rate(IMAGES),
                    **{f"{peer}, images/s": times[peer].rate(IMAGES) for peer in peers},
                    "ratio": Ratio(fastest / times[loader].median, 2 if loader == "dali" else 1),
                    "same predictions with Pillow": f"{agreement:.1%}",
                }
