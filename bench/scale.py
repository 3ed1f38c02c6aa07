"""Half a million samples under 76 conditions with 1,000 classes: the memory, the folder and the time."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import assay
from bench.memory import peak_megabytes
from bench.timing import Row

SIDE = 4


def _sweep(count: int, out: str | None = None) -> None:
    """Without `out`, it only makes the input."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIDE**2, 1000))
    data = torch.randint(256, (count, 3, SIDE, SIDE), dtype=torch.uint8), torch.randint(1000, (count,))
    strengths = {name: torch.linspace(0.01, 0.25, 25) for name in ("gaussian_noise", "salt_and_pepper", "occlusion")}
    assert out is None or len(assay.Engine("cpu").sweep(model, data, strengths, out).table) == 76


def run(device: torch.device) -> Iterator[Row]:
    idle = peak_megabytes("-m", "bench.scale", 500_000)
    for count in (50_000, 500_000):
        with TemporaryDirectory() as scratch:
            start = time.perf_counter()
            peak = peak_megabytes("-m", "bench.scale", count, scratch)
            yield {
                "samples": f"{count:,}",
                "seconds": f"{time.perf_counter() - start:.0f}",
                "peak memory of the process, MB": f"{peak:,.0f}",
                "beyond the libraries and the input, MB": f"{peak - idle:,.0f}",
                "folder, MB": f"{sum(path.stat().st_size for path in Path(scratch).rglob('*')) / 2**20:,.0f}",
            }


if __name__ == "__main__":
    _sweep(int(sys.argv[1]), *sys.argv[2:])
