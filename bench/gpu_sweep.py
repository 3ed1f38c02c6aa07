"""An `imagenet-c` sweep from JPEG files on a GPU, beside the bare model and the loop that users write."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

import assay
from assay.models import speedups
from assay.models.fusion import fuse_convolutions
from assay.models.network import Forward
from assay.models.tracing import trace
from assay.models.tuning import graphed
from bench.inputs import image_folder, photos
from bench.networks import sped_up
from bench.peers.classifiers import users_loop
from bench.timing import Ratio, Row, bare, race

IMAGES, BATCH, SIZE, WORKERS = 4096, 256, 224, 16
CASES = ("resnet50", "auto", 1.5), ("resnet50", "float16", 0.95), ("mobilenetv3_small_100", "float16", 0.85)
"""Each with its target against the bare model, which is under torch's defaults or in float16."""


@torch.no_grad()
def undecided_model(name: str, device: torch.device) -> torch.nn.Module:
    """Random weights, with a head that favours no class, so that screening meets close decisions."""
    torch.manual_seed(0)
    module, images = timm.create_model(name).to(device), photos(32, 3, SIZE, SIZE).to(device) / 255
    torch.optim.swa_utils.update_bn([images], module)
    module.eval().get_classifier().bias -= module(images).mean(dim=0)
    return module.to(memory_format=torch.channels_last)


@torch.no_grad()
def _at_its_fastest(module: torch.nn.Module, batch: torch.Tensor) -> Forward:
    """In float16, with all that Assay does to a model: no sweep can pass this."""
    traced = trace(speedups.cast_once(sped_up(module, size=SIZE), torch.float16), batch)
    fuse_convolutions(traced)
    traced(batch)
    return graphed(traced, batch)


def _row(name: str, dtype: str, target: float, folder: Path, device: torch.device) -> Row:
    module, half = undecided_model(name, device), dtype == "float16"
    model, engine = (
        assay.Model(module, size=SIZE, resize=SIZE * 8 // 7, mean=0, std=1),
        assay.Engine(device, dtype=dtype, progress=False),
    )
    engine.sweep(model, folder, "imagenet-c", samples=2 * BATCH, pictures=False)  # Triton compiles its kernels.
    batch = torch.rand(BATCH, 3, SIZE, SIZE, device=device).to(memory_format=torch.channels_last)
    results, alone = [], undecided_model(name, device).half() if half else module
    contenders = {
        "Assay": lambda: results.append(engine.sweep(model, folder, "imagenet-c", pictures=False)),
        "bare": partial(bare, alone, batch.half() if half else batch, 8 * IMAGES),
        "fused float16": partial(bare, _at_its_fastest(module, batch.half()), batch.half(), 8 * IMAGES),
        "users' loop": partial(users_loop, module, folder, SIZE, BATCH, WORKERS, autocast=half),
    }
    contenders["bare"]()
    times = race(contenders, device, 1, warm=False, torch_defaults=True)
    passes = {
        "Assay": IMAGES * len(results[0].table),
        "bare": 8 * IMAGES,
        "fused float16": 8 * IMAGES,
        "users' loop": IMAGES,
    }
    rates, settings = {key: passes[key] / timing.median for key, timing in times.items()}, results[0].settings
    return {
        "model": name,
        "dtype": dtype,
        **{f"{key}, passes/s": f"{rate:,.0f}" for key, rate in rates.items()},
        "x bare": Ratio(rates["Assay"] / rates["bare"], target, share=True),
        "x fused float16": Ratio(rates["Assay"] / rates["fused float16"], share=True),
        "x users' loop": Ratio(rates["Assay"] / rates["users' loop"], 2),
        "chosen": f"{settings['dtype']}, {settings['speedups']}",
        "rechecked": f"{settings['screening']['share_rechecked']:.1%}" if settings["screening"] else "",
    }


def run(device: torch.device) -> Iterator[Row]:
    with TemporaryDirectory() as scratch:
        folder = image_folder(Path(scratch), IMAGES)
        for case in CASES:
            yield _row(*case, folder, device)
