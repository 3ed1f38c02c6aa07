"""Sweeps from files, beside the bare model: float32, with Assay's speed-ups, at its best batch size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import timm
import torch

import assay
from bench.inputs import image_folder
from bench.networks import sped_up
from bench.timing import Ratio, Row, bare, best_batch, cold_start, race


class Case(NamedTuple):
    """`count` images make a sweep of some seconds on two cores. The model takes `channels` and `size`."""

    model: str
    suite: str
    count: int
    file: tuple[int, int, str]
    channels: int
    size: int


CASES = (
    Case("mobilenetv3_small_100", "quick", 256, (375, 500, "jpg"), 3, 224),
    Case("resnet18", "quick", 32, (375, 500, "jpg"), 3, 224),
    Case("mobilenetv3_small_100", "xray", 4, (1201, 1033, "png"), 1, 1024),
    Case("resnet18", "ct", 12, (512, 512, "dcm"), 1, 224),
)


def _row(case: Case, device: torch.device, root: Path) -> Row:
    count, window = case.count * (32 if device.type == "cuda" else 1), "lung" if case.suite == "ct" else None
    module = timm.create_model(case.model, in_chans=case.channels).eval().to(device, memory_format=torch.channels_last)
    folder = image_folder(root / "images", count, *case.file, "RGB" if case.channels == 3 else "L")
    torch.save(module.state_dict(), weights := root / "weights.pt")
    model, data = assay.Model(module, size=case.size, mean=0.5, std=0.25), assay.Data(folder, window=window)
    result = (sweep := partial(assay.Engine(device, progress=False).sweep, model, data, case.suite))()
    alone = sped_up(module, case.channels)
    batch, passes = best_batch(alone, (case.channels, case.size, case.size), device), count * len(result.table)
    times = race({"bare": partial(bare, alone, batch, passes), "Assay": sweep}, device, 1, warm=False)
    line = "sweep", f"timm:{case.model}", folder, "-p", case.suite, "--weights", weights, "--size", case.size
    line += "--mean=0.5", "--std=0.25", "--device", device, "--out", root / "run", *["--window=lung"] * bool(window)
    cold = cold_start(line, None, device)
    assert assay.load(root / "run").metrics == result.metrics
    return {
        "model": f"{case.model}, {case.size} px",
        "sweep": f"{case.suite} on {count:,} {case.file[2].upper()}, {case.file[0]} x {case.file[1]}",
        "bare, images/s": f"{times['bare'].rate(passes)} (batch {len(batch)})",
        "Assay, images/s": times["Assay"].rate(passes),
        "share": Ratio.of(times, "bare", 0.9, share=True),
        "Assay, s": times["Assay"],
        **cold,
    }


def run(device: torch.device) -> Iterator[Row]:
    for case in CASES:
        with TemporaryDirectory() as scratch:
            yield _row(case, device, Path(scratch))
