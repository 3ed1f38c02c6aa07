"""Shards as their usual writers make them, and what the ranks of their tests do."""

import json
import os
import signal
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import webdataset

from assay import Engine
from assay.runner import buffer
from assay.store import parts
from tests import toys


def _parts(samples, shards):
    return enumerate([samples[at] for at in own] for own in np.array_split(range(len(samples)), shards))


def samples_of(root, paths, **fields):
    """webdataset's dict for each file. `fields` have a value for each."""
    return [
        {"__key__": path.partition(".")[0], path.partition(".")[2]: (root / path).read_bytes()}
        | {name: values[at] for name, values in fields.items()}
        for at, path in enumerate(paths)
    ]


def write_webdataset(folder, samples, shards=3, name="val"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, own in _parts(samples, shards):
        with webdataset.TarWriter(str(folder / f"{name}-{number:03}.tar")) as writer:
            for sample in own:
                writer.write(sample)
    return f"{folder}/{name}-{{000..{shards - 1:03}}}.tar"


def write_tar(folder, samples, shards=3, layout="gnu"):
    """With the tar command, from loose files. Every image comes before the first label, as in a tar of two folders."""
    for number, own in _parts(samples, shards):
        names, loose = [], folder.with_name(f"{folder.name}-loose-{number}")
        for sample in map(webdataset.writer.make_encoder(True), own):
            for field in (field for field in sample if field != "__key__"):
                names.append(name := f"./{sample['__key__']}.{field}")
                (loose / name).parent.mkdir(parents=True, exist_ok=True)
                (loose / name).write_bytes(sample[field])
        folder.mkdir(parents=True, exist_ok=True)
        names.sort(key=lambda name: name.endswith((".cls", ".json", ".txt")))
        subprocess.run(
            ["tar", f"--format={layout}", "-cf", folder / f"val-{number:03}.tar", *names], cwd=loose, check=True
        )
    return f"{folder}/*.tar"


def images_of(root, paths):
    return [{"bytes": (root / path).read_bytes(), "path": path} for path in paths]


def write_parquet(folder, columns, features=None, shards=3, name="test", group=4):
    """As Hugging Face's `datasets` writes them, with its `features` in the schema."""
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features or {}}})})
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in _parts(range(len(table)), shards):
        pq.write_table(table.take(rows), folder / f"{name}-{number:05}-of-{shards:05}.parquet", row_group_size=group)
    return f"{folder}/*.parquet"


def class_label(names):
    return {"names": list(names), "_type": "ClassLabel"}


class Mortal(toys.Brightest):
    """Counts the job's images, and has its process killed once there have been `DIES_AFTER` of them."""

    seen = 0

    def forward(self, x):
        if not toys.is_probe():
            if Mortal.seen >= float(os.environ.get("DIES_AFTER", "inf")):
                os.kill(os.getpid(), signal.SIGKILL)
            Mortal.seen += len(x)
        return super().forward(x)


def evaluate_each(sets, out=None, dies_after="inf"):
    """For each set, its samples and how many of them this rank ran."""
    os.environ["DIES_AFTER"], buffer.FLUSH_SECONDS, parts.COMMIT_SECONDS, found = str(dies_after), 0, 0, []
    for data in sets:
        Mortal.seen, engine = 0, Engine(distributed=True, batch_size=1)
        found.append((engine.evaluate(Mortal(), data, out=out, pictures=False).samples, Mortal.seen))
    return found


class Stream(torch.utils.data.IterableDataset):
    """It can be read only once."""

    def __init__(self, items):
        self.items = [items]

    def __iter__(self):
        return iter(self.items.pop())


def evaluate_stream(is_split):
    items = list(zip(*toys.images(12), strict=True))
    own = items[int(os.environ["RANK"]) :: 2] if is_split else items
    return Engine(distributed=True).evaluate(toys.Brightest(), Stream(own)).samples
