"""Tensors, arrays, Datasets and DataLoaders as sources."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import imagecodecs
import numpy as np
import torch
from PIL import Image
from torch.utils import data as torch_data
from torch.utils._pytree import tree_leaves

from assay.core.calibration import Scan
from assay.core.errors import InputError, listing
from assay.core.hashing import digest
from assay.core.pixels import as_pixels, as_tensor, check_layout
from assay.data.batch import Batch, as_slice
from assay.data.decode.images import fit, from_pillow, is_deep
from assay.data.decode.masks import as_mask, is_mask
from assay.data.decode.options import ReadOptions
from assay.data.headers import Unreadable
from assay.data.paths import printable
from assay.data.sources.base import Chunks, Source

_IMAGE_KEYS = ("image", "images", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "target", "targets", "mask")


def _as_list(values: Any) -> list[Any]:
    """One plain Python value per sample. A column of shape (n, 1) counts as (n,). Masks stay as they are."""
    if len(values) and (is_mask(values[0]) if isinstance(values, tuple | list) else getattr(values, "ndim", 0) > 2):
        return list(values)
    plain = [_unwrapped(value) for value in _unwrapped(values)]
    return [value[0] if isinstance(value, list) and len(value) == 1 else value for value in plain]


def _unwrapped(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def per_sample(values: Any, count: int, what: str) -> list[Any]:
    if len(values) != count:
        raise InputError(f"There are {count:,} images but {len(values):,} {what}.")
    return _as_list(values)


@contextmanager
def _naming(source: Source, index: int) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise InputError(f"Sample {source.shown_ids[index]} cannot be used: {error}.") from error


def _batch(source: Source, chunk: np.ndarray, pixels: torch.Tensor, labels: list[Any] | None, scan: Scan) -> Batch:
    for row, mask in enumerate(labels if labels and is_mask(labels[0]) else ()):
        with _naming(source, chunk[row]):
            labels[row] = as_mask(mask, scan.shape)  # type: ignore[index]
    return Batch(chunk, pixels, labels, [scan] * len(chunk))


def _prepare(
    source: Source, chunk: np.ndarray, images: Any, labels: list[Any] | None, reading: ReadOptions
) -> Iterator[Batch]:
    """Check a user's tensors, window them if they are a scan's values, and fit them to the model."""
    given, scaling = as_tensor(images), source.scaling
    has_16_bits = given.dtype == torch.uint16
    if given.dtype == torch.uint8 or not (scaling.window or (scaling.bits and not given.is_floating_point())):
        source.has_16_bits |= has_16_bits
        pieces = [(slice(None), as_pixels(given, source.normalised), scaling.as_made(tuple(given.shape[2:])))]
    else:
        pieces = []
        for row, (pixels, scan, notes) in enumerate(scaling.of_tensors(given)):
            source.note(*notes)
            pieces.append((slice(row, row + 1), pixels[None], scan))
    for rows, pixels, scan in pieces:
        fitted = fit(pixels, reading.preprocessing)
        if fitted.shape[2:] != pixels.shape[2:]:
            source.note("The tensors are not of the model's input size, so they were resized as the settings state.")
        yield _batch(source, chunk[rows], fitted, labels and labels[rows], scan)


@dataclass(kw_only=True)
class ArraySource(Source):
    """One (n, channels, ...) tensor or array. It is read a chunk at a time, so it may be a memory map."""

    images: torch.Tensor | np.ndarray

    def typical_pixels(self) -> int:
        return math.prod(self.images.shape[2:])

    def turn_pixels(self, reading: ReadOptions) -> int:
        return 0

    def _bytes(self) -> Iterator[np.ndarray]:
        step = max(1, 2**24 // self.images[0].nbytes)
        for at in range(0, len(self), step):
            yield as_tensor(self.images[at : at + step]).cpu().contiguous().flatten().view(torch.uint8).numpy()

    def checksum(self) -> int:
        return hash(tuple(map(imagecodecs.deflate_crc32, self._bytes())))

    def content_digest(self) -> str:
        return digest([str(tuple(self.images.shape)), digest(self._bytes())])

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        for chunk in chunks:
            yield from _prepare(self, chunk, self.images[as_slice(chunk)], self.labels_of(chunk), reading)


def open_arrays(images: Any, labels: Any) -> ArraySource:
    check_layout(images.shape)
    indices = np.arange(len(images))
    labels = None if labels is None else per_sample(labels, len(images), "labels")
    return ArraySource(name=f"{len(images):,} tensors", ids=indices, keys=indices, labels=labels, images=images)


def image_and_label(item: Any) -> tuple[Any, Any]:
    """Take a sample, or a collated batch, apart."""
    if isinstance(item, Mapping):
        images, labels = ([item[key] for key in keys if key in item] for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if len(images) != 1 or len(labels) > 1:
            raise InputError(
                f"A sample needs one of the keys {listing(_IMAGE_KEYS)} and at most one of {listing(_LABEL_KEYS)}; "
                f"it has {listing(item)}."
            )
        return images[0], labels[0] if labels else None
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _checksum(*sample: Any) -> int:
    """-1 if any of it is on a GPU, where it could not be read without waiting."""
    total = 0
    for part in tree_leaves(sample):
        if isinstance(part, Image.Image):
            content: Any = part.tobytes()
        elif torch.is_tensor(part):
            if not part.is_cpu:
                return -1
            content = as_tensor(part).reshape(-1).contiguous().view(torch.uint8).numpy()
        else:
            content = part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        total = imagecodecs.deflate_crc32(content, total) if len(content) else total
    return total


@dataclass(kw_only=True)
class DatasetSource(Source):
    """A map-style Dataset, of which the samples `ids` are read. A DataLoader lends its workers and `collate`."""

    is_stored = False

    dataset: Any
    collate: Callable[[list[Any]], Any] | None = None
    workers: dict[str, Any]

    @cached_property
    def _checksums(self) -> np.ndarray:
        return np.zeros(len(self), np.int64)

    def checksums(self, indices: np.ndarray) -> np.ndarray:
        return self._checksums[indices]

    def content_digest(self) -> str | None:
        return None

    def read(self, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
        workers: dict[str, Any] = self.workers | {"num_workers": min(self.workers.get("num_workers", 0), len(chunks))}
        loader = torch_data.DataLoader(
            self.dataset,
            batch_sampler=[self.ids[chunk].tolist() for chunk in chunks],
            collate_fn=self.collate or list,
            # Without a generator of its own, a DataLoader advances the global one.
            generator=torch.Generator().manual_seed(reading.worker_seed % 2**63),
            **workers,
        )
        for chunk, loaded in zip(chunks, loader, strict=True):
            if self.collate:
                images, labels = image_and_label(loaded)
            else:
                images, labels = zip(*map(image_and_label, loaded), strict=True)
                labels = (
                    None if labels[0] is None else [np.asarray(x) if isinstance(x, Image.Image) else x for x in labels]
                )
            if len(images) != len(chunk):
                raise InputError(f"collate_fn turned {len(chunk)} samples into {len(images)} images.")
            labels = None if labels is None else _as_list(labels)
            self._checksums[chunk] = list(map(_checksum, images, labels or [None] * len(chunk)))
            yield from self._pieces(chunk, images, labels, reading)

    def _pieces(
        self, chunk: np.ndarray, images: Any, labels: list[Any] | None, reading: ReadOptions
    ) -> Iterator[Batch]:
        if isinstance(images, tuple | list) and all(torch.is_tensor(x) and x.shape == images[0].shape for x in images):
            images = torch.stack(list(images))
        if not isinstance(images, tuple | list):
            yield from _prepare(self, chunk, images, labels, reading)
            return
        for row, image in enumerate(images):
            one, label = chunk[row : row + 1], labels and labels[row : row + 1]
            if isinstance(image, Image.Image) and (self.scaling.window or self.scaling.bits) and is_deep(image):
                image = np.array(image)[None]
            if isinstance(image, Image.Image):
                self.has_16_bits |= image.mode.startswith("I")
                with _naming(self, chunk[row]):
                    pixels = torch.from_numpy(from_pillow(image, reading.preprocessing)[None])
                yield _batch(self, one, pixels, label, self.scaling.as_made((image.height, image.width)))
            else:
                yield from _prepare(self, one, as_tensor(image).unsqueeze(0), label, reading)


def _sampled(loader: torch_data.DataLoader[Any], count: int) -> np.ndarray:
    """The samples that a DataLoader stands for: all of them, unless its sampler picks a subset."""
    sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
    # Lightning wraps any other sampler in a DistributedSampler of its own.
    sampler = getattr(getattr(sampler, "dataset", None), "_sampler", sampler)
    whole = (
        torch_data.SequentialSampler,
        torch_data.RandomSampler,
        torch_data.WeightedRandomSampler,
        torch_data.DistributedSampler,
    )
    if isinstance(sampler, whole):
        return np.arange(count)
    if isinstance(sampler, torch_data.SubsetRandomSampler):
        sampler = sampler.indices
    if sampler is loader.batch_sampler or not isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        raise InputError(
            "Assay does its own sampling, and cannot tell which samples this DataLoader's sampler stands for. "
            "Pass loader.dataset, or a torch.utils.data.Subset of it."
        )
    return np.unique(np.array(_as_list(sampler), np.int64))


def class_names_of(dataset: Any) -> dict[int, str] | None:
    """What a torchvision or Hugging Face data set calls its labels, unless a transform renumbers them."""
    while isinstance(dataset, torch_data.Subset):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None) is not None:
        return None
    if isinstance(numbers := getattr(dataset, "class_to_idx", None), Mapping):
        return {number: printable(str(name)) for name, number in reversed(list(numbers.items()))}
    features = own if isinstance(own := getattr(dataset, "features", None), Mapping) else {}
    names = getattr(dataset, "classes", None) if not features else getattr(features.get("label"), "names", None)
    is_named = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return dict(enumerate(names or ())) or None if is_named else None


def open_dataset(given: Any) -> DatasetSource:
    loader = given if isinstance(given, torch_data.DataLoader) else None
    dataset = given if loader is None else loader.dataset
    if not hasattr(dataset, "__len__"):
        raise InputError(f"{type(dataset).__name__} has no __len__. Give it one, or make it an IterableDataset.")
    ids, collate, workers = np.arange(len(dataset)), None, {}
    if loader is not None:
        ids = _sampled(loader, len(dataset))
        collate = None if loader.collate_fn is torch_data.default_collate else loader.collate_fn
        workers = {name: getattr(loader, name) for name in ("num_workers", "worker_init_fn", "multiprocessing_context")}
    return DatasetSource(
        name=type(dataset).__name__,
        ids=ids,
        keys=ids,
        dataset=dataset,
        collate=collate,
        workers=workers,
        class_names=class_names_of(dataset),
    )
