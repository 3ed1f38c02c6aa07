"""Two ranks beside one, five models in a plan beside five runs, and how well a profile's stages add up."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import timm
import torch

import assay
from assay.data.decode.sample import Decoded
from assay.data.sources.files import FileSource
from assay.perturb.base import Perturbation
from assay_kernels.normalise import normalise
from bench.inputs import image_folder
from bench.timing import Ratio, Row

MODEL = "mobilenetv3_small_100"


def _ranks(scratch: Path, weights: Path, images: int) -> Row:
    folder, results, whole = image_folder(scratch / "many", images), [], []
    for count in (1, 2):
        launch = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", count
        job = (
            "-m",
            "assay",
            "sweep",
            f"timm:{MODEL}",
            folder,
            "--no-progress",
            "--weights",
            weights,
            "--out",
            scratch / f"ranks-{images}-{count}",
        )
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *map(str, launch + job)],
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            check=True,
            stdout=subprocess.DEVNULL,
            # A core for each rank: a lone rank would otherwise decode on the idle one.
            preexec_fn=partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:count]),
        )
        whole.append(time.perf_counter() - start)
        results.append(assay.load(scratch / f"ranks-{images}-{count}"))
    assert results[0].table.equals(results[1].table)
    one, two = (result.settings["seconds"] for result in results)
    seconds = {"one rank, s": f"{one:.1f}", "two ranks, s": f"{two:.1f}", "ratio": Ratio(one / two, 1.8)}
    return {"a quick sweep": f"{images:,} images", **seconds, "with start-up and report": Ratio(whole[0] / whole[1])}


@contextmanager
def _timing(spent: list[float]) -> Iterator[None]:
    """Add up the seconds in decoding, resizing and perturbing."""

    def timed(owner: Any, name: str) -> Any:
        function = getattr(owner, name)

        return mock.patch.object(owner, name, lambda *arguments: spending(function, *arguments))

    def spending(function: Any, *arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result

    def renderer(*arguments: Any) -> Any:
        """A lone model's input is written with its perturbation, but normalising is not what a plan shares."""
        render = spending(untimed, *arguments)
        return lambda strength, input_format: normalise(spending(render, strength, None), input_format)

    threads, untimed = torch.get_num_threads(), Perturbation.renderer
    torch.set_num_threads(1)  # So that each call's work is its own thread's.
    with (
        timed(FileSource, "decoded"),
        timed(Decoded, "pixels"),
        mock.patch.object(Perturbation, "renderer", renderer),
    ):
        yield
    torch.set_num_threads(threads)


def _plan(engine: assay.Engine, scratch: Path, weights: Path) -> Row:
    folder, apart, shared = image_folder(scratch / "few", 1000), [], []
    models = "".join(f'm{at} = {{ spec = "timm:{MODEL}", weights = "{weights.name}", size = 96 }}\n' for at in range(5))
    (plan := scratch / "plan.toml").write_text(f'data = ["few"]\nsweep.pictures = false\n[models]\n{models}')
    model = assay.Model(f"timm:{MODEL}", weights=weights, size=96)
    engine.sweep(model, folder, samples=1)
    with _timing(apart):
        singles = [engine.sweep(model, folder, pictures=False) for _ in range(5)]
    with _timing(shared):
        assert engine.run(plan).table["mpc"].tolist() == [single.metrics["mpc"] for single in singles]
    times = {
        "five runs, s": f"{sum(apart):.2f}",
        "one plan, s": f"{sum(shared):.2f}",
        "calls": f"{len(apart):,} and {len(shared):,}",
    }
    return {"decoding and perturbing": "five models", **times, "ratio": Ratio(sum(apart) / sum(shared))}


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    with TemporaryDirectory() as name:
        torch.save(timm.create_model(MODEL).state_dict(), weights := Path(name) / "weights.pt")
        yield from (_ranks(Path(name), weights, images) for images in (640, 3200))
        yield _plan(engine, Path(name), weights)
        for size in (224, 32):
            result = engine.profile(assay.Model(f"timm:{MODEL}", weights=weights, size=size), Path(name) / "many")
            share = result.table["seconds"].sum() / result.metrics["staged_seconds"]
            yield {"a profile at": f"{size} px", "stages over wall time": Ratio(share, 0.9, share=True)}
