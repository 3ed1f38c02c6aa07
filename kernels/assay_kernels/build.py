"""The ahead-of-time build that CMake runs: ``python -m assay_kernels.build cubins FOLDER ARCHITECTURE`` or ``numba``.

Neither needs a GPU. Both make the calls in `exercise`, so the build covers exactly what the launchers launch.
"""

import argparse
import importlib
import itertools
import re
import subprocess
from pathlib import Path
from typing import Any, get_args
from unittest import mock

import numpy as np
import torch

from assay_kernels import backend, coco, matching, noise, occlusion, philox, run_lengths
from assay_kernels.backend import WHITE
from assay_kernels.blend import blend
from assay_kernels.convolution import Border, convolve
from assay_kernels.fused_convolution import Activation, Geometry, fused_convolution
from assay_kernels.jpeg import jpeg
from assay_kernels.json_rows import json_rows, run_length_objects
from assay_kernels.nms import nms
from assay_kernels.normalise import InputFormat
from assay_kernels.overlaps import class_overlaps, pixel_classes
from assay_kernels.photon_noise import photon_noise
from assay_kernels.plasma import plasma
from assay_kernels.projection import project_lines
from assay_kernels.ranked_pairs import ranked_pairs
from assay_kernels.resample import Taps, resample
from assay_kernels.resize import filter_taps, resize
from assay_kernels.shuffle import shuffle
from assay_kernels.surface import surface_distances


def exercise() -> None:
    """Call every kernel that has a Triton body: for each dtype, writing pixels and writing a model's input."""
    keys = torch.arange(2)
    for draw in (philox.bits, philox.uniform, philox.normal):
        draw(keys, 1, 64)
    project_lines(torch.zeros((2, 4, 32)), torch.zeros((32, 4)), torch.zeros((32, 4)), 32)
    photon_noise(torch.zeros((2, 32)), torch.zeros((2, 2, 32)), 1e4, 3)
    nms(torch.zeros((2, 32, 4)), torch.zeros((2, 32)), keys, 0.5, 300)
    plasma(torch.zeros((2, 64)), 2)
    shuffle(torch.zeros((2, 3, 32, 32)), 2, 1, keys, 1)
    for half, activation in itertools.product((torch.float16, torch.float32), get_args(Activation)):
        images, geometry = torch.zeros((2, 8, 4, 4), dtype=half), Geometry([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
        fused_convolution(images, torch.zeros((8, 8, 1, 1), dtype=half), geometry, torch.zeros(8), images, activation)
    taps = Taps(torch.zeros((1, 2, 32), dtype=torch.int32), torch.zeros((1, 2, 32)))
    shifts, weights = torch.zeros((2, 2, 4), dtype=torch.int32), torch.zeros(4)
    for dtype, form in itertools.product(WHITE, (None, InputFormat(torch.ones(3), torch.ones(3), True, torch.float16))):
        pixels = torch.zeros((2, 3, 32, 32), dtype=dtype)
        for kernel in (noise.gaussian_noise, noise.shot_noise, noise.salt_and_pepper, occlusion.occlusion):
            kernel(pixels, 0.1, keys, 1, form)
        resample(pixels, taps, taps, input_format=form)
        for result, border in itertools.product(WHITE, get_args(Border)[:2]):
            convolve(pixels, shifts, weights, 1, border, dtype=result, input_format=form)
        blend(pixels, (0.5, pixels), (pixels, torch.ones(2, 1, 1, 1)), input_format=form)
        for channels in (1, 3):
            jpeg(pixels[:, :channels], 50, form)


def fill_numba_cache() -> None:
    """Compile the CPU bodies into Numba's cache."""
    exercise()
    mask = np.ones((2, 2), np.uint8)
    resize(mask[None, ..., None], (3, 3), (0, 0), (3, 3), "bilinear")
    filter_taps(2, 3, 0, 3, "bilinear", torch.device("cpu"))
    next(surface_distances(mask, mask, [1], (1, 1)))
    class_overlaps(mask, mask, 2)
    for layout in (torch.contiguous_format, torch.channels_last):
        pixel_classes(torch.zeros((1, 2, 2, 2)).contiguous(memory_format=layout))
    json_rows(text := np.frombuffer(b"{}", np.uint8), ["key"])
    run_length_objects(text, np.array([[0, 2]]), text.copy())
    ranked_pairs(np.zeros(1, np.int32), np.ones(1, bool), np.ones((1, 1), np.float32))
    boxes, offsets, labels, ones = np.array([[0.0, 0, 1, 1]]), np.arange(2), np.zeros(1, np.int64), np.ones(1)
    matching.match(matching.Side(boxes, offsets, ones == 0), matching.Side(boxes, offsets, ones), 0.3, 0.5, 0)
    sides = (
        coco.Truths(boxes, offsets, labels, ones, ones, ones == 0),
        coco.Detections(boxes, offsets, labels, ones, ones, ones),
    )
    ranking = coco.evaluate(*sides, 1, 1).ranking
    coco.WeightedAp(ranking, ones[None], ones == 0, labels, labels, labels)(ones[None])
    coco.nearest(*sides, ones == 0)
    codes = run_lengths.from_polygons(np.eye(2), 2 * offsets, offsets, np.ones((1, 2)))
    run_lengths.extents(run_lengths.Masks.of(codes), labels)
    run_lengths.from_bitmap(run_lengths.to_bitmap(codes[0], 1, 1))


def compile_for(architecture: int) -> None:
    """Give Triton a stand-in for the driver, so that it specialises each call just as it would for a launch."""
    import triton
    from triton.backends.compiler import GPUTarget

    target = GPUTarget("cuda", architecture, 32)
    triton.runtime.driver.set_active(mock.Mock(get_current_target=lambda: target, get_current_device=lambda: 0))


def compiled_kernel(kernel: Any, arguments: tuple[Any, ...], programs: int) -> Any:
    """What `assay_kernels.gpu.launch.start` would run for these arguments."""
    from assay_kernels.gpu.launch import OPTIONS

    return kernel.warmup(*arguments, grid=(programs,), **OPTIONS)


def write_cubins(folder: Path, architecture: int) -> None:
    """Compile every Triton kernel for one architecture, such as 90, and print its register count."""
    import triton

    hashes: dict[str, list[str]] = {}

    def compile_kernel(kernel: Any, arguments: tuple[Any, ...], programs: int) -> None:
        compiled = compiled_kernel(kernel, arguments, programs)
        variants = hashes.setdefault(kernel.__name__, [])
        if compiled.hash in variants:
            return
        variants.append(compiled.hash)
        name = f"{kernel.__name__.strip('_')}_{len(variants)}"
        path = folder / f"{name}.sm_{architecture}.cubin"
        path.write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
        print(f"{path.name}: {re.findall(r'REG:([0-9]+)', usage)[0]} registers")

    compile_for(architecture)
    folder.mkdir(parents=True, exist_ok=True)
    launcher = importlib.import_module("assay_kernels.gpu.launch")
    with mock.patch.object(backend, "family", return_value="gpu"), mock.patch.object(launcher, "start", compile_kernel):
        exercise()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("numba")
    cubins = commands.add_parser("cubins")
    cubins.add_argument("folder", type=Path)
    cubins.add_argument("architecture", type=int)
    arguments = parser.parse_args()
    if arguments.command == "numba":
        fill_numba_cache()
    else:
        write_cubins(arguments.folder, arguments.architecture)


if __name__ == "__main__":
    main()
