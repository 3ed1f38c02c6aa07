"""The peak memory of ``assay sweep`` and ``assay fid`` as the images grow, and ``assay --help``'s time."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

import assay
from bench.inputs import image_folder
from bench.timing import Row, command, race

MODEL, IMAGES = "mobilenetv3_small_100", 200
FID_IMAGES = 6_000, 24_000
"""Both are past the features that KID keeps."""


def peak_megabytes(*arguments: object) -> float:
    """The peak resident memory of ``python ARGUMENTS``."""
    # A child's peak starts at its parent's size, so a small process stands between.
    between = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    between += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    return int(subprocess.check_output([sys.executable, "-c", between, sys.executable, *map(str, arguments)])) / 1024


def wide_and_light() -> assay.Model:
    """As many features as Inception has, for next to no work."""
    layers = torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2048)
    return assay.Model(torch.nn.Sequential(*layers), size=32)


def _fid(device: torch.device, scratch: Path) -> Iterator[Row]:
    peaks, network = [], f"{__file__}:wide_and_light"
    for count in FID_IMAGES:
        folder = image_folder(scratch / str(count), count, 48, 48)
        peaks.append(peak_megabytes("-m", "assay", "fid", folder, folder, "--network", network, "--device", device))
        yield {
            "images a set": count,
            "peak memory, MB": f"{peaks[-1]:.0f}",
            "growth": f"{peaks[-1] / peaks[0] - 1:.0%}",
        }


def run(device: torch.device) -> Iterator[Row]:
    peaks = []
    with TemporaryDirectory() as scratch:
        torch.save(timm.create_model(MODEL).state_dict(), weights := Path(scratch) / "weights.pt")
        for count in (IMAGES, 10 * IMAGES):
            folder = image_folder(Path(scratch) / str(count), count)
            options = "--weights", weights, "--device", device, "--out", Path(scratch) / f"run-{count}"
            peaks.append(peak_megabytes("-m", "assay", "sweep", f"timm:{MODEL}", folder, *options))
            yield {"images": count, "peak memory, MB": f"{peaks[-1]:.0f}", "growth": f"{peaks[-1] / peaks[0] - 1:.0%}"}
        yield from _fid(device, Path(scratch))
    yield {"command": "assay --help", "seconds": race({"help": partial(command, "--help")}, device)["help"]}
