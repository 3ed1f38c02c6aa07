"""The time that the loader's own thread spends on each file. No number of cores makes that part faster."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import assay
from assay.core.preprocessing import Preprocessing
from assay.data.loader import read_in_turn
from assay.data.sources.registry import open_source
from assay.runner.loading import open_loader
from bench.inputs import image_folder
from bench.timing import Row

IMAGES, BATCH, TARGETS = 4096, 256, {"dali": 20, "pillow": 10}


def run(device: torch.device) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        source = open_source(assay.Data(image_folder(Path(scratch), IMAGES)))
        for name, target in TARGETS.items():
            settings = assay.Engine(device, batch_size=BATCH, loader=name)._settings
            reading = open_loader(source, Preprocessing(size=(224, 224), resize=256), settings).reading
            batches = read_in_turn(source, np.arange(IMAGES), replace(reading, ahead=True), BATCH)
            next(batches)  # DALI builds its pipeline.
            start = time.thread_time()
            files = sum(map(len, batches))
            each = 1e6 * (time.thread_time() - start) / files
            yield {"loader": name, "µs a file": f"{each:.1f}" + " (**missed**)" * (each >= target), "target": target}
