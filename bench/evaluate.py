"""Clean evaluation of files of many kinds, beside a DataLoader with scikit-learn; and of volumes, beside MONAI."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pydicom
import torch

import assay
from assay.metrics.comparison import PARTS
from bench import networks
from bench.inputs import image_folder, volume_table
from bench.peers import classifiers, segmenters
from bench.timing import Ratio, Row, bare, best_batch, cold_start, fastest, race


class Case(NamedTuple):
    count: int
    height: int
    width: int
    suffix: str
    network: str
    size: int


CASES = (
    Case(10_000, 32, 32, "png", "small", 32),
    Case(1000, 375, 500, "jpg", "mobilenet", 224),
    Case(1000, 512, 512, "dcm", "grey", 224),
)
VOLUMES = ((4, (155, 203, 181)),)


def best_loop(
    names: Sequence[str], folder: Path, size: int, readers: Sequence[str], device: torch.device
) -> partial[Any]:
    """The DataLoader loop with its best reader and number of workers, and then its best batch size."""
    loop, threads = partial(classifiers.score, names, str(folder), size), torch.get_num_threads()
    usual = 256 if size <= 64 else 16
    tries = {str(way): partial(loop, *way, usual) for way in itertools.product(readers, (0, threads))}
    best = tries[fastest(tries, device)]
    tries = {str(batch): partial(loop, *best.args[3:5], batch) for batch in (usual // 2, usual, usual * 2)}
    return tries[fastest(tries, device)]


def _row(data: str, network: str, ours: partial[Any], peer: partial[Any], name: str, device: torch.device) -> Row:
    times = race({"Assay": ours, "peer": peer}, device, 3, warm=False)
    columns = {"Assay, s": times["Assay"], "fastest peer": name, "its s": times["peer"]}
    return {"data": data, "network": network, **columns, "ratio": Ratio.of(times, "peer", 2)}


def _floor(case: Case, folder: Path, device: torch.device) -> float:
    """The seconds that the bare network takes, and the bare decoder with the files in memory."""
    channels = 1 if case.network == "grey" else 3
    module = networks.sped_up(getattr(networks, case.network)().to(device), channels, case.size)
    batch = best_batch(module, (channels, case.size, case.size), device)
    files, threads = [path.read_bytes() for path in folder.glob("*/*")], torch.get_num_threads()
    decode = {"jpg": imagecodecs.jpeg_decode, "png": imagecodecs.png_decode, "dcm": _parse_dicom}[case.suffix]

    def decode_share(share: int) -> None:
        for content in files[share::threads]:
            decode(content)

    with ThreadPoolExecutor(threads) as pool:
        parts = {
            "network": partial(bare, module, batch, case.count),
            "decoder": lambda: [*pool.map(decode_share, range(threads))],
        }
        return sum(timing.median for timing in race(parts, device, 1, warm=False).values())


def _parse_dicom(content: bytes) -> Any:
    return pydicom.dcmread(io.BytesIO(content)).PixelData


def _images(engine: assay.Engine, case: Case, root: Path) -> Row:
    mode, scans = "L" if case.network == "grey" else "RGB", case.suffix == "dcm"
    folder = image_folder(root, case.count, case.height, case.width, case.suffix, mode)
    model = assay.Model(getattr(networks, case.network)(), size=case.size, mean=0, std=1)
    ours = partial(engine.evaluate, model, assay.Data(folder, window="lung" if scans else None))
    readers = ["pydicom"] if scans else ["Pillow", "torchvision.io"]
    peer, metrics = best_loop([case.network], folder, case.size, readers, engine.device), ours().metrics
    exact = classifiers.score([case.network], str(folder), case.size, readers[0], 0, 16)[0]
    np.testing.assert_allclose([metrics[name] for name in PARTS], exact, atol=2e-3)
    data = f"{case.count:,} {case.suffix.upper()}, {case.height} x {case.width}"
    line = "evaluate", f"{networks.__file__}:{case.network}", folder, "--size", case.size, *["--window=lung"] * scans
    line += "--mean=0", "--std=1"
    row = _row(data, f"{case.network}, {case.size} px", ours, peer, peer.args[3], engine.device)
    return row | {"floor, s": f"{_floor(case, folder, engine.device):.2f}"} | cold_start(line, peer, engine.device)


def _volumes(engine: assay.Engine, count: int, shape: tuple[int, ...], root: Path) -> Row:
    ours = partial(engine.evaluate, networks.segmenter(), table := volume_table(root, count, shape))
    tries = {str(workers): partial(segmenters.score, str(root), workers) for workers in (0, 1)}
    peer, metrics = tries[fastest(tries, engine.device)], ours().metrics
    assert all(map(partial(math.isclose, rel_tol=1e-3), peer(), (metrics["dice"], metrics["hd95"])))
    row = _row(f"{count} NIfTI, {' x '.join(map(str, shape))}", "segmenter", ours, peer, "MONAI", engine.device)
    return row | cold_start(("evaluate", f"{networks.__file__}:segmenter", table), peer, engine.device)


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    for case in CASES:
        with TemporaryDirectory() as scratch:
            yield _images(engine, case, Path(scratch))
    for count, shape in VOLUMES:
        with TemporaryDirectory() as scratch:
            yield _volumes(engine, count, shape, Path(scratch))
