"""Timing contenders fairly: in one process, on the same cores, in turns."""

import itertools
import json
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from assay.core.devices import finish
from assay.runner.isolation import isolated

Row = dict[str, object]
_LEAST_SECONDS = 0.2


@dataclass(frozen=True)
class Timing:
    """Seconds per call: the median round, and the range of the rounds as a share of it."""

    median: float
    spread: float

    def rate(self, items: int) -> str:
        return f"{items / self.median:,.0f}{self._range()}"

    def __str__(self) -> str:
        return f"{self.median:.3g}{self._range()}"

    def _range(self) -> str:
        return f" ±{self.spread / 2:.0%}" if self.spread >= 0.02 else ""


@dataclass(frozen=True)
class Ratio:
    """Assay's speed over another's, and the least that it should be."""

    value: float
    target: float | None = None
    share: bool = False

    @classmethod
    def of(cls, times: Mapping[str, Timing], peer: str, target: float | None = None, share: bool = False) -> "Ratio":
        return cls(times[peer].median / times["Assay"].median, target, share)

    @property
    def met(self) -> bool:
        return self.value >= (self.target or 0)

    def __str__(self) -> str:
        return (f"{self.value:.0%}" if self.share else f"{self.value:.1f}x") + " (**missed**)" * (not self.met)


def seconds(call: Callable[[], object], device: torch.device, torch_defaults: bool = False) -> float:
    """Seconds per call, repeating short ones. Peers get Assay's own float32, without TF32, unless `torch_defaults`."""
    with nullcontext() if torch_defaults else isolated(device):
        stamps = [time.perf_counter()]
        while stamps[-1] - stamps[0] < _LEAST_SECONDS:
            call()
            finish(device)
            stamps.append(time.perf_counter())
    return statistics.median(end - start for start, end in itertools.pairwise(stamps))


def race(
    contenders: Mapping[str, Callable[[], object]],
    device: torch.device,
    rounds: int = 5,
    warm: bool = True,
    *,
    torch_defaults: bool = False,
) -> dict[str, Timing]:
    """Warm each contender up, then time them in turns, so that a noisy neighbour slows them all alike."""
    for call in contenders.values() if warm else ():
        call()
    times = zip(
        *([seconds(call, device, torch_defaults) for call in contenders.values()] for _ in range(rounds)), strict=True
    )
    medians = ((statistics.median(each), max(each) - min(each)) for each in times)
    return {name: Timing(median, span / median) for name, (median, span) in zip(contenders, medians, strict=True)}


@torch.inference_mode()
def bare(module: torch.nn.Module, batch: torch.Tensor, images: int) -> None:
    for done in range(0, images, len(batch)):
        module(batch[: images - done])


@torch.inference_mode()
def best_batch(module: torch.nn.Module, shape: tuple[int, int, int], device: torch.device) -> torch.Tensor:
    """A channels-last batch of the size at which the model is fastest."""
    sizes_at_224 = (128, 256, 512) if device.type == "cuda" else (4, 8, 16, 32)
    sizes = sorted({max(1, size * 224**2 // (shape[1] * shape[2])) for size in sizes_at_224})
    batches = {
        str(size): torch.rand(size, *shape, device=device).to(memory_format=torch.channels_last) for size in sizes
    }
    times = race({size: partial(module, batch) for size, batch in batches.items()}, device, 2)
    return batches[min(times, key=lambda size: times[size].median / int(size))]


def command(*arguments: object) -> str:
    """Run ``assay`` in a process of its own, and return its stdout."""
    line = [sys.executable, "-m", "assay", *map(str, arguments)]
    return subprocess.run(line, check=True, capture_output=True, text=True).stdout


def from_cold(call: partial[Any]) -> Any:
    """Make a call in a process of its own, as a script would. Its arguments and its result go as JSON."""
    code = f"import json, sys; from {call.func.__module__} import {call.func.__name__} as job; "
    code += "print(json.dumps(job(*json.loads(sys.argv[1]))))"
    output = subprocess.run([sys.executable, "-c", code, json.dumps(call.args)], check=True, capture_output=True)
    return json.loads(output.stdout.splitlines()[-1])


def fastest(tries: Mapping[str, Callable[[], object]], device: torch.device) -> str:
    """The name of the peer, or of the way to run it, that wins one round."""
    times = race(tries, device, 1, warm=False)
    return min(times, key=lambda name: times[name].median)


def cold_start(arguments: Sequence[object], peer: partial[Any] | None, device: torch.device, rounds: int = 1) -> Row:
    """The columns for a whole command, beside the peer's whole script if there is one."""
    contenders = {"Assay": partial(command, *arguments)} | ({"script": partial(from_cold, peer)} if peer else {})
    times = race(contenders, device, rounds, warm=False)
    beside = {"script, s": times["script"], "from cold": Ratio.of(times, "script", 1)} if peer else {}
    return {"command, s": times["Assay"], **beside}


def hardware(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    gpu = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
    cpu = f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"
    return f"{cpu}{gpu}; Python {platform.python_version()}, torch {torch.__version__}"
