"""What the GPU path would cost on an H100, counted without a GPU.

Launches and bytes are counted on meta tensors: a launch for each operation that is not a view or an allocation, and
each operand's distinct values once. Triton kernels are compiled for sm_90, and their instructions are counted with the
loops multiplied out. Times are estimates that take every access as coalesced, and so err low.
"""

import math
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import pairwise
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from assay.perturb.catalogue import PERTURBATIONS
from assay.perturb.draws import Draws
from assay.runner.catalogue import SUITES
from assay_kernels.build import compile_for, compiled_kernel
from assay_kernels.normalise import InputFormat
from bench.timing import Row

META, aten = torch.device("meta"), torch.ops.aten
SHAPE = 256, 3, 224, 224

_BYTES_A_SECOND = 3e12
_INSTRUCTIONS_A_SECOND, _ACCESSES_A_SECOND = 132 * 128 * 1.755e9 * 0.7, 132 * 32 * 1.755e9 * 0.7
"""Of all threads, at 70% of the peak of 132 multiprocessors at 1.755 GHz."""
_HOST_SECONDS, _TRITON_HOST_SECONDS, _SHORTEST_SECONDS = 5e-6, 15e-6, 2e-6

_FREE = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten._unsafe_view, aten.scalar_tensor}
_FIRST_IS_NOT_READ = {aten.copy_, aten.fill_, aten.zero_, aten.zeros_like, aten.ones_like, aten.full_like}
_FIRST_IS_NOT_READ |= {aten.new_zeros, aten.new_ones, aten.new_full}
_GATHERS = {aten.gather, aten.index, aten.index_select}
_LONGEST_CHAIN = 10
"""Of the copies that a block of glass blur's shuffle follows in one pass, typically."""


def _bytes_of(tree: Any) -> list[int]:
    """Of each tensor on the device. A broadcast axis is read once."""
    tensors = (leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.is_meta)
    return [
        math.prod(size for size, step in zip(own.shape, own.stride(), strict=True) if step) * own.element_size()
        for own in tensors
    ]


def _trips(name: str, given: dict[str, Any]) -> list[int]:
    """How often a kernel's loops run, from the outermost in."""
    copies = [given["input_format"][3]] if given.get("input_format") else []
    nested: dict[str, Callable[[], list[int]]] = {
        "_convolve": lambda: [given["taps"]],
        "_resample": lambda: [given["layers"], given["row_taps"], given["column_taps"]],
        "_project_lines": lambda: [given["terms"]],
        "_shot_noise": lambda: [given["most"]],
        "_salt_and_pepper": lambda: [given["channels"], *copies],
        "_occlusion": lambda: [given["channels"], *copies],
        "_shuffle": lambda: [max(given["passes"], given["channels"]), _LONGEST_CHAIN],
        "_plasma": lambda: [max(1, given["side"] ** 2 // given["BLOCK"])],
    }
    return nested.get(name, lambda: copies)()


@cache
def _machine_code(cubin: bytes) -> list[tuple[int, str]]:
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, file.name, "-sass"]
        listing = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    code = [(int(at, 16), text) for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", listing)]
    return code[: 1 + max(place for place, (_, text) in enumerate(code) if "EXIT" in text)]


def _executed(code: Sequence[tuple[int, str]], trips: Sequence[int], stores_repeat: int) -> Counter[str]:
    """One thread's instructions and memory accesses. A last loop that only stores runs `stores_repeat` times."""
    ends: dict[int, int] = {}
    for at, text in code:
        if (jump := re.search(r"BRA .*?0x([0-9a-f]+)", text)) and (start := int(jump[1], 16)) < at:
            ends[start] = at
    storing = {start for start, end in ends.items() if any("STG" in text for at, text in code if start <= at <= end)}
    loads = {start: sum("LDG" in text for at, text in code if start <= at <= end) for start, end in ends.items()}
    # The compiler follows a loop that it has unrolled with a plain copy for the remainder. Only the copy is counted.
    unrolled = {
        start
        for start, plain in pairwise(sorted(ends))
        if ends[start] < plain and storing.isdisjoint((start, plain)) and loads[start] == 4 * loads[plain]
    }
    totals = Counter[str]()
    for at, text in code:
        within = [start for start, end in ends.items() if start <= at <= end]
        if unrolled.intersection(within):
            continue
        only_stores = stores_repeat and within and storing.issuperset(within)
        times = stores_repeat if only_stores else math.prod(trips[: len(within)])
        totals.update(instructions=times, accesses=times * ("LDG" in text or "STG" in text))
    return totals


class Cost(TorchDispatchMode):
    """Adds up what is done on the meta device. Triton's instructions are counted only if `compiling`."""

    def __init__(self, compiling: bool) -> None:
        super().__init__()
        self._compiling, self.launches, self.bytes, self._device, self._host = compiling, 0, 0, 0.0, 0.0

    @property
    def seconds(self) -> float:
        return max(self._device, self._host)

    def _add(self, moved: int, busy: float, host: float) -> None:
        self.launches, self.bytes, self._host = self.launches + 1, self.bytes + moved, self._host + host
        self._device += max(busy, moved / _BYTES_A_SECOND, _SHORTEST_SECONDS)

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result, kind = function(*arguments, **options or {}), function.overloadpacket
        if (written := _bytes_of(result)) and not function.is_view and kind not in _FREE:
            others = [value for name, value in (options or {}).items() if name != "out"]
            read = _bytes_of((arguments[kind in _FIRST_IS_NOT_READ :], others))
            if kind in _GATHERS:
                read[0] = min(read[0], written[0])
            self._add(sum(read + written), 0, _HOST_SECONDS)
        return result

    def launch(self, kernel: Any, arguments: tuple[Any, ...], programs: int) -> None:
        busy = 0.0
        if self._compiling:
            given, threads = dict(zip(kernel.arg_names, arguments, strict=True)), 128 * programs
            code = _machine_code(compiled_kernel(kernel, arguments, programs).asm["cubin"])
            stores_last = kernel.__name__ in ("_convolve", "_resample", "_shot_noise") and given["input_format"]
            own = _executed(code, _trips(kernel.__name__, given), given["input_format"][3] if stores_last else 0)
            busy = threads * max(own["instructions"] / _INSTRUCTIONS_A_SECOND, own["accesses"] / _ACCESSES_A_SECOND)
        self._add(sum(_bytes_of(arguments)), busy, _TRITON_HOST_SECONDS)


@contextmanager
def gpu_bodies(start: Callable[..., None]) -> Iterator[None]:
    """Send meta tensors to the kernels' GPU bodies, and Triton's launches to `start`."""
    with ExitStack() as patches:
        patches.enter_context(mock.patch("assay_kernels.backend.family", lambda own: "gpu" if own.is_meta else "cpu"))
        patches.enter_context(mock.patch("assay_kernels.gpu.launch.start", start))
        yield


def count(work: Callable[[], object], compiling: bool = False) -> Cost:
    """The cost of `work`, once its tables have been made."""
    with gpu_bodies(lambda *_: None):
        work()
    with gpu_bodies((cost := Cost(compiling)).launch), cost:
        work()
    return cost


def per_severity(name: str, compiling: bool = False) -> tuple[float, float, float]:
    """Launches, megabytes and milliseconds from uint8 pixels to float16 input, as the mean of a sweep's severities."""
    pixels, scale = torch.empty(SHAPE, dtype=torch.uint8, device=META), torch.ones(3, device=META)
    perturbation, draws = PERTURBATIONS[name], Draws.of(0, name, torch.arange(SHAPE[0], device=META))

    def series() -> None:
        render = perturbation.renderer(pixels, draws)
        for strength in perturbation.severities:
            render(strength, InputFormat(scale, scale, True, torch.float16))

    cost, severities = count(series, compiling), len(perturbation.severities)
    return cost.launches / severities, cost.bytes / 1e6 / severities, cost.seconds * 1e3 / severities


def run(device: torch.device) -> Iterator[Row]:
    def row(name: str, launches: float, megabytes: float, milliseconds: float) -> Row:
        figures = {"launches": f"{launches:.1f}", "MB": f"{megabytes:,.0f}", "estimated ms": f"{milliseconds:.2f}"}
        return {"perturbation": name, **figures}

    compile_for(90)
    costs = {name: per_severity(name, compiling=True) for name in (*SUITES["imagenet-c"], "low_dose")}
    yield from (row(name, *costs[name]) for name in SUITES["imagenet-c"])
    yield row("the mean of those 15", *np.mean([costs[name] for name in SUITES["imagenet-c"]], axis=0))
    yield row("low_dose", *costs["low_dose"])
