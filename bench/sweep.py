"""A `quick` sweep from JPEG files, beside the bare model: float32, channels-last, at its best batch size."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

import assay
from bench.inputs import image_folder
from bench.timing import Ratio, Row, bare, best_batch, command, race

MODELS = {"mobilenetv3_small_100": 256, "resnet18": 64}
"""Each with the images that make a sweep of some ten seconds on two cores."""

CONDITIONS = 16


def run(device: torch.device) -> Iterator[Row]:
    on_gpu, engine = device.type == "cuda", assay.Engine(device, progress=False)
    for name, count in MODELS.items():
        count *= 32 if on_gpu else 1
        module = timm.create_model(name).eval().to(device, memory_format=torch.channels_last)
        best = best_batch(module, 224, device)
        with TemporaryDirectory() as scratch:
            folder, weights = image_folder(Path(scratch) / "images", count), Path(scratch) / "weights.pt"
            torch.save(module.state_dict(), weights)
            sweep = partial(engine.sweep, module, folder, "quick")
            metrics = sweep().metrics
            times = race(
                {"bare": partial(bare, module, best, count * CONDITIONS), "Assay": sweep}, device, 3, warm=False
            )
            start = time.perf_counter()
            options = "--weights", weights, "--device", device, "--json", "--out", Path(scratch) / "run"
            assert json.loads(command("sweep", f"timm:{name}", folder, *options)) == metrics
            whole = time.perf_counter() - start
        yield {
            "model": name,
            "images": count,
            "bare, images/s": f"{times['bare'].rate(count * CONDITIONS)} (batch {len(best)})",
            "sweep, images/s": times["Assay"].rate(count * CONDITIONS),
            "share": Ratio.of(times, "bare", 0.9, share=True),
            "sweep, s": f"{times['Assay'].median:.1f}",
            "command with report, s": f"{whole:.1f}",
        }
