"""An `imagenet-c` sweep from JPEG files, beside imagecorruptions with a DataLoader and timm, and the bare model.

The usual peer makes a pass over the files for each condition, and runs the model as timm gives it. The tuned one
decodes each file once and runs the model channels-last. Each has its best number of workers.
"""

import importlib.util
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

import assay
from assay.jobs.catalogue import SUITES
from bench.inputs import image_folder
from bench.timing import Ratio, Row, bare, best_batch, command, race

MODELS = {"cpu": {"mobilenetv3_small_100": (32, 4), "resnet18": (16, 2)}, "cuda": {"resnet50": (1024, None)}}
"""Each with its images, and its target against the peer."""
CONDITIONS = [None, *((severity, name) for name in SUITES["imagenet-c"] for severity in range(1, 6))]


class _Corrupted(Dataset):
    """Each item is one file under some of the conditions."""

    def __init__(self, items: list[tuple[Path, list]], module: torch.nn.Module) -> None:
        steps = timm.data.create_transform(**timm.data.resolve_model_data_config(module)).transforms
        self.items, self.crop, self.finish = items, transforms.Compose(steps[:2]), transforms.Compose(steps[2:])

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> torch.Tensor:
        import cv2
        from imagecorruptions import corrupt

        cv2.setNumThreads(0)
        path, conditions = self.items[index]
        image = np.array(self.crop(Image.open(path).convert("RGB")))
        return torch.stack([self.finish(corrupt(image, *each) if each else image) for each in conditions])


def _peer(module: torch.nn.Module, files: list[Path], tuned: bool, workers: int) -> torch.Tensor:
    """The first file's clean scores."""
    items = (
        [(file, CONDITIONS) for file in files] if tuned else [(file, [each]) for each in CONDITIONS for file in files]
    )
    loader = DataLoader(_Corrupted(items, module), 1 if tuned else 16, num_workers=workers, collate_fn=torch.cat)
    layout, threads = torch.channels_last if tuned else torch.contiguous_format, torch.get_num_threads()
    module.to(memory_format=layout)
    torch.set_num_threads(1 if workers else threads)  # Threads that spin beside busy workers slow everything.
    try:
        return [module(part.to(memory_format=layout)) for batch in loader for part in batch.split(16)][0][0]  # noqa: RUF015
    finally:
        torch.set_num_threads(threads)
        module.to(memory_format=torch.channels_last)


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    for name, (count, target) in MODELS[device.type].items():
        module, passes = (
            timm.create_model(name).eval().to(device, memory_format=torch.channels_last),
            count * len(CONDITIONS),
        )
        batch = best_batch(module, 224, device)
        with TemporaryDirectory() as scratch:
            files = sorted((folder := image_folder(Path(scratch) / "images", count)).rglob("*.jpg"))
            torch.save(module.state_dict(), weights := Path(scratch) / "weights.pt")
            result = (sweep := partial(engine.sweep, module, folder, "imagenet-c"))()
            contenders = {"Assay": sweep, "bare": partial(bare, module, batch, passes)}
            if target and importlib.util.find_spec("imagecorruptions"):
                with torch.no_grad():
                    np.testing.assert_allclose(
                        _peer(module, files[:1], True, 0), result.samples["scores"][0], atol=1e-4
                    )
                for kind in ("usual", "tuned"):
                    tries = {
                        str(workers): partial(_peer, module, files[:4], kind == "tuned", workers)
                        for workers in (0, 1, 2)
                    }
                    times = race(tries, device, 1, warm=False)
                    workers = int(min(times, key=lambda each: times[each].median))
                    contenders[kind] = partial(_peer, module, files, kind == "tuned", workers)
            times, start = race(contenders, device, 1, warm=False), time.perf_counter()
            options = (
                "-p",
                "imagenet-c",
                "--weights",
                weights,
                "--device",
                device,
                "--json",
                "--out",
                Path(scratch) / "run",
            )
            assert json.loads(command("sweep", f"timm:{name}", folder, *options)) == result.metrics
            whole = time.perf_counter() - start
        row = {"model": name, "images": count, **{f"{key}, s": f"{timing.median:.1f}" for key, timing in times.items()}}
        yield row | {
            "command with report, s": f"{whole:.1f}",
            "share of bare": Ratio.of(times, "bare", None if target else 0.85, share=True),
            **{f"x {kind}": Ratio.of(times, kind, target) for kind in ("usual", "tuned") if kind in times},
        }
