"""Clean evaluation of shards, beside the same files and beside webdataset's loader; and opening ImageNet's number."""

import io
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import webdataset

import assay
from assay.data.sources.registry import open_source
from bench import networks
from bench.inputs import crop, image_folder
from bench.peers import shards as peer
from bench.timing import Ratio, Row, fastest, race


class Case(NamedTuple):
    images: int
    height: int
    width: int
    suffix: str
    network: str
    size: int


CASES = Case(10_000, 32, 32, "png", "small", 32), Case(1000, 375, 500, "jpg", "small", 224)
SHARDS = 8
LARGE = 1280, 1000
"""Shards, and the samples in each."""
MOST_SECONDS, MOST_MEGABYTES = 30, 500


def _table(names: Sequence[str], contents: Sequence[bytes], labels: Sequence[int]) -> pa.Table:
    images = pa.StructArray.from_arrays([pa.array(contents), pa.array(names)], ["bytes", "path"])
    return pa.table({"image": images, "label": labels})


def _write_parquet(table: pa.Table, path: Path) -> None:
    """As Hugging Face's library writes images: uncompressed, in row groups of 100."""
    pq.write_table(table, path, row_group_size=100, compression="none", use_dictionary=False)


def write_shards(folder: Path, out: Path) -> None:
    """The files of class folders as tar shards, and as Parquet."""
    for number, paths in enumerate(np.array_split(np.array(sorted(folder.glob("*/*"))), SHARDS)):
        names, labels = [str(path.relative_to(folder)) for path in paths], [int(path.parent.name) for path in paths]
        contents = [path.read_bytes() for path in paths]
        _write_parquet(_table(names, contents, labels), out / f"{number}.parquet")
        with webdataset.TarWriter(str(out / f"{number}.tar")) as writer:
            for name, content, label in zip(names, contents, labels, strict=True):
                writer.write({"__key__": name[:-4], name[-3:]: content, "cls": label})


def _best_loader(case: Case, root: Path, device: torch.device) -> partial[tuple[list[float], dict[str, int]]]:
    """webdataset with its best reader and number of workers, and then its best batch size."""
    loop = partial(peer.score, case.network, sorted(map(str, root.glob("*.tar"))), case.size)
    usual, ways = 256 if case.size <= 64 else 16, itertools.product(peer.READERS, (0, torch.get_num_threads()))
    tries = {str(way): partial(loop, *way, usual) for way in ways}
    best = tries[fastest(tries, device)]
    tries = {str(batch): partial(loop, *best.args[3:5], batch) for batch in (usual // 2, usual, usual * 2)}
    return tries[fastest(tries, device)]


def _speed(engine: assay.Engine, case: Case, root: Path) -> Row:
    write_shards(folder := image_folder(root / "files", case.images, case.height, case.width, case.suffix), root)
    evaluate = partial(engine.evaluate, assay.Model(getattr(networks, case.network)(), size=case.size, mean=0, std=1))
    data = {"Assay": f"{root}/*.tar", "Parquet": f"{root}/*.parquet", "files": folder}
    ours = {name: partial(evaluate, own) for name, own in data.items()}
    loader, (of_tar, *others) = _best_loader(case, root, engine.device), [call().samples for call in ours.values()]
    assert all(map(of_tar.equals, others))
    theirs = peer.score(case.network, loader.args[1], case.size, "Pillow", 0, 16)[1]
    assert np.mean(of_tar["prediction"].astype(int) == of_tar["id"].str[:-4].map(theirs)) > 0.998
    times = race(ours | {"webdataset": loader}, engine.device, 3, warm=False)
    return {
        "data": f"{case.images:,} {case.suffix.upper()}, {case.height} x {case.width}",
        "network": f"{case.network}, {case.size} px",
        **{f"{'tar' if name == 'Assay' else name}, s": timing for name, timing in times.items()},
        "tar over files": Ratio.of(times, "files", 1),
        "Parquet over files": Ratio.of(times | {"Assay": times["Parquet"]}, "files", 1),
        "tar over webdataset": Ratio.of(times, "webdataset", 1.5),
    }


def write_many(root: Path, shards: int, each: int) -> None:
    """Each tar shard is a copy of one that webdataset wrote, with other names that give the same checksums."""
    crop(0, 8, 8).save(image := io.BytesIO(), "png")
    with webdataset.TarWriter(first := io.BytesIO()) as writer:
        for at in range(each):
            writer.write({"__key__": f"n00009999_{at:06}", "png": image.getvalue(), "cls": at % 1000})
    for number in range(shards):
        start = f"n{number:04}{9999 - number:04}_"
        (root / f"{number:04}.tar").write_bytes(first.getvalue().replace(b"n00009999_", start.encode()))
        table = _table(
            [f"{start}{at:06}.png" for at in range(each)], [image.getvalue()] * each, [at % 1000 for at in range(each)]
        )
        _write_parquet(table, root / f"{number:04}.parquet")


def _megabytes(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _open(pattern: str) -> dict[str, float]:
    before, start = _megabytes("VmRSS"), time.process_time()
    (source := open_source(assay.Data(pattern))).pin()
    seconds = time.process_time() - start
    return {"samples": len(source), "seconds": seconds, "megabytes": _megabytes("VmHWM") - before}


def opening(pattern: str) -> dict[str, float]:
    """The CPU time that opening takes in a new process, and its peak memory beyond that of the imports."""
    code = "import json, sys; from bench.shards import _open; print(json.dumps(_open(sys.argv[1])))"
    return dict(json.loads(subprocess.check_output([sys.executable, "-c", code, pattern])))


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    for case in CASES:
        with TemporaryDirectory() as scratch:
            yield _speed(engine, case, Path(scratch))
    with TemporaryDirectory() as scratch:
        write_many(Path(scratch), *LARGE)
        for kind in ("tar", "parquet"):
            samples, seconds, megabytes = opening(f"{scratch}/*.{kind}").values()
            yield {
                "opening": f"{samples:,} samples in {LARGE[0]:,} {kind} shards",
                "CPU time, s": f"{seconds:.1f}" + " (**missed**)" * (seconds >= MOST_SECONDS),
                "peak memory, MB": f"{megabytes:.0f}" + " (**missed**)" * (megabytes >= MOST_MEGABYTES),
            }
