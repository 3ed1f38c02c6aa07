"""``python -m bench [NAME...] [--device cuda]``: Markdown tables, and a plot of every ratio beside its target."""

import argparse
import importlib.util
import re
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from bench.sections import rows_of
from bench.timing import Ratio, hardware

ON_GPU = {"gpu_sweep": 150, "gpu_evaluate": 110, "fid": 70, "noise": 40, "generators": 50, "loading": 30}
"""The most important first, each with its most seconds. They need no network and no test data."""
GPU_SECONDS = 450
ON_CPU = (
    *("sweep", "imagenet_c", "corruptions", "noise", "attacks", "auto", "medical", "masks", "evaluate", "shards"),
    *("compare", "diff", "detections", "instances", "fid", "generators", "faces"),
)
ON_REQUEST = "memory", "scale", "clusters", "probes", "agreement", "screening", "architectures", "shortcuts", "cost"
"""These check a limit or an answer, and race no peer."""
BENCHMARKS = tuple(dict.fromkeys((*ON_CPU, *ON_GPU, *ON_REQUEST)))
_UNIT = re.compile(r", (m?s\b|\w+/s)")
"""Marks a column of measurements, as in "Assay, ms per image"."""


def _section(name: str, device: torch.device, seconds: float | None, ratios: dict[str, Ratio]) -> Iterator[str]:
    yield f"\n## {name}"
    columns: list[str] = []
    for row in rows_of(f"bench.{name}", device, seconds):
        if isinstance(row, str):
            yield f"\nThe rest was not run: {row}"
            continue
        if list(row) != columns:
            columns = list(row)
            yield f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}"
        yield f"| {' | '.join(map(str, row.values()))} |"
        naming = (cell for key, cell in list(row.items())[:2] if not _UNIT.search(key))
        case = ", ".join(str(cell) for cell in naming if isinstance(cell, str | int))
        ratios |= {
            f"{name}: {case}: {key}": cell for key, cell in row.items() if isinstance(cell, Ratio) and cell.target
        }


def _plot(ratios: dict[str, Ratio], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure((11, 1 + 0.2 * len(ratios)), layout="constrained").subplots()
    values, targets = ([getattr(ratio, name) for ratio in ratios.values()] for name in ("value", "target"))
    axes.barh(
        list(ratios), values, color=["#0072b2" if ratio.met else "#d55e00" for ratio in ratios.values()], log=True
    )
    axes.plot(targets, list(ratios), "k|", markersize=10)
    axes.set(xlabel="times the peer's speed; the tick is the target", ylim=(len(ratios), -1))
    axes.tick_params(labelsize=8)
    axes.figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; default: those for the device"
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="for results.md and ratios.png")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark called {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    device, ratios = arguments.device, dict[str, Ratio]()
    with (arguments.out / "results.md").open("w") as file:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=file, flush=True)

        say(hardware(device))
        is_limited, deadline = device.type == "cuda" and not arguments.names, time.perf_counter() + GPU_SECONDS
        for name in arguments.names or (ON_GPU if is_limited else ON_CPU):
            start = time.perf_counter()
            for line in _section(name, device, min(ON_GPU[name], deadline - start) if is_limited else None, ratios):
                say(line)
            say(f"\n{name} took {time.perf_counter() - start:.0f} s.")
        say(f"\n{sum(ratio.met for ratio in ratios.values())} of {len(ratios)} targets were met.")
    if ratios and importlib.util.find_spec("matplotlib"):
        _plot(ratios, arguments.out / "ratios.png")


if __name__ == "__main__":
    main()
