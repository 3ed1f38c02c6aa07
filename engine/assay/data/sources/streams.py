"""An IterableDataset as a source. It is read once, into a temporary file, and is from then on a Dataset like any other.

A job needs more than a stream can give. It probes the model, tries other readings of the labels, and draws examples,
each on samples from all over the data; and a run folder has to know which data it belongs to.
"""

import hashlib
import os
import pickle
import shutil
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data as torch_data
from torch.utils._pytree import tree_leaves, tree_map

from assay.core import rng
from assay.core.errors import InputError
from assay.core.formatting import count
from assay.core.hashing import digest
from assay.core.pixels import as_tensor
from assay.data.sources.memory import DatasetSource, class_names_of, image_and_label

MOST_SAMPLES = 5_000_000
_ENDLESS_AFTER, _MOST_ROUNDS = 10_000, 4
"""A stream is taken for endless once it has given this many samples, and on average each this many times."""
_END_IT = "Take a part of it, as with take(N) or with_epoch(N), or give Assay the path of its shards or files."


def _plain(value: Any) -> Any:
    """Without the rest of the batch that a tensor may be a view of, and without the file that a picture came from."""
    if torch.is_tensor(value):
        value = value.detach().cpu()
        return np.array((value.float() if value.dtype == torch.bfloat16 else value).numpy(), order="C")
    return value.copy() if isinstance(value, Image.Image) else value


class _Spool:
    """Samples in a file that has no name, so that nothing is left of them however the process ends."""

    def __init__(self) -> None:
        self._file, self._ends = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._room, self.hashes = shutil.disk_usage(tempfile.gettempdir()).free // 2, Counter[bytes]()
        self.contents = hashlib.sha256()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> Any:
        start, end = self._ends[index : index + 2]
        image, label = pickle.loads(os.pread(self._file.fileno(), end - start, start))
        return as_tensor(image) if isinstance(image, np.ndarray) else image, label

    def add(self, sample: tuple[Any, Any], name: str) -> None:
        content = pickle.dumps(sample := tree_map(_plain, sample), pickle.HIGHEST_PROTOCOL)
        if (end := self._ends[-1] + len(content)) > self._room:
            raise InputError(
                f"{name} is read once, into a temporary file, and after {count(len(self), 'sample')} that has taken "
                f"half of the free space in {tempfile.gettempdir()}. Set TMPDIR to a larger disk. {_END_IT}"
            )
        self._file.write(content)
        self._file.flush()
        self._ends.append(end)
        self.contents.update(own := bytes.fromhex(digest(_parts(sample))))
        self.hashes[own[:8]] += 1


def _parts(sample: Any) -> Iterator[Any]:
    """What to hash. A pickle would not do, since equal values can be pickled differently."""
    for part in tree_leaves(sample):
        if isinstance(part, Image.Image):
            yield from (repr((part.mode, part.size, part.getpalette())), part.tobytes())
        elif isinstance(part, np.ndarray) and not part.dtype.hasobject:
            yield from (repr((part.dtype, part.shape)), part.tobytes())
        else:
            yield repr(part)


def _has_label_each(images: Any, labels: Any) -> bool:
    return labels is None or (
        np.iterable(labels) and not isinstance(labels, dict | str) and len([*labels]) == len(images)
    )


def _is_batch(images: Any, labels: Any) -> bool:
    """Four axes may also be one volume. That has more slices than a picture has channels, and one label."""
    if isinstance(images, tuple | list) or (axes := getattr(images, "ndim", 0)) > 4:
        return True
    return axes == 4 and images.shape[1] in (1, 3) and _has_label_each(images, labels)


def _samples(given: Any) -> Iterator[tuple[Any, Any]]:
    """A DataLoader lends its workers and its own collate_fn. It drops no last batch here."""
    is_collated = False
    if isinstance(given, torch_data.DataLoader):
        is_collated = bool(given.batch_size) and given.collate_fn is not torch_data.default_collate
        given = torch_data.DataLoader(
            given.dataset,
            batch_size=given.batch_size if is_collated else None,
            collate_fn=given.collate_fn if is_collated or not given.batch_size else _as_it_is,
            generator=torch.Generator().manual_seed(0),
            **{name: getattr(given, name) for name in ("num_workers", "worker_init_fn", "multiprocessing_context")},
        )
    for images, labels in map(image_and_label, given):
        if not (is_collated or _is_batch(images, labels)):
            yield images, labels
        elif _has_label_each(images, labels):
            yield from zip(images, [None] * len(images) if labels is None else labels, strict=True)
        else:
            raise InputError(f"A batch of {count(len(images), 'image')} does not have one label for each.")


def _as_it_is(item: Any) -> Any:
    return item


@dataclass(kw_only=True)
class StreamSource(DatasetSource):
    """The samples that a stream gave. Their ids are their places in it."""

    unlike_on_ranks = (
        "The ranks got different samples, or another order, from this IterableDataset. Assay shares the samples out "
        "itself, so give every rank the whole stream, unshuffled; or give it the path of the shards or files."
    )

    contents: str

    def content_digest(self) -> str:
        return self.contents


def open_stream(given: Any) -> StreamSource:
    """`given` is an IterableDataset, or a DataLoader of one."""
    dataset = given.dataset if isinstance(given, torch_data.DataLoader) else given
    name, spool = type(dataset).__name__, _Spool()
    with rng.forked((), torch.device("cpu")) as generators:
        rng.seed(generators, 0)  # A stream that shuffles or augments is then the same on each start and each rank.
        for sample in _samples(given):
            spool.add(sample, name)
            if len(spool) >= max(_ENDLESS_AFTER, _MOST_ROUNDS * len(spool.hashes)):
                raise InputError(f"{name} gives the same samples again and again, and may never end. {_END_IT}")
            if len(spool) > MOST_SAMPLES:
                raise InputError(f"{name} goes on past the limit of {MOST_SAMPLES:,} samples. {_END_IT}")
    workers, repeats = getattr(given, "num_workers", 0), len(spool) - len(spool.hashes)
    if workers > 1 and repeats and not any(times % workers for times in spool.hashes.values()):
        raise InputError(
            f"Each of the DataLoader's {workers} workers gave all of {name}, so every sample would count {workers} "
            "times. Pass loader.dataset, or have the workers split it by torch.utils.data.get_worker_info()."
        )
    ids = np.arange(len(spool))
    return StreamSource(
        name=name,
        ids=ids,
        keys=ids,
        dataset=spool,
        workers={},
        class_names=class_names_of(dataset),
        contents=spool.contents.hexdigest(),
        notes=[f"{name} repeated earlier samples {count(repeats, 'time')}, and each repeat counts."] * bool(repeats),
    )
