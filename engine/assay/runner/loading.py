"""A job's data, opened for reading on the Engine's device, and checked to be the same on every rank."""

import math
from dataclasses import replace

import numpy as np
import torch

from assay.core import rng
from assay.core.errors import InputError
from assay.core.fingerprint import fingerprint
from assay.core.preprocessing import Preprocessing, Size
from assay.data.decode.dali import decoder_for
from assay.data.decode.options import ReadOptions
from assay.data.loader import Loader, choose_loader, reading_threads
from assay.data.sources.base import Source
from assay.runner.ranks import Ranks
from assay.runner.settings import Settings

_COMPARED = 16
"""How many of a Dataset's samples the ranks compare."""
_BATCH_PIXELS = {"cpu": 32 * 224 * 224, "cuda": 256 * 224 * 224}
"""A CPU is fastest while activations fit its cache; a GPU needs enough work for each launch."""


def default_batch_size(pixels_per_image: int, device: torch.device) -> int:
    return int(np.clip(_BATCH_PIXELS[device.type] // pixels_per_image, 1, 256 if device.type == "cpu" else 2048))


def most_samples(width: int, pixels: int, device: torch.device) -> int:
    """The largest batch for a model with `width` scores at each of `pixels` places, which scoring has to copy."""
    return max(1, (2**20 if pixels == 1 else 2**25) * (1 if device.type == "cpu" else 16) // (width * pixels))


def open_loader(
    source: Source,
    preprocessing: Preprocessing,
    settings: Settings,
    *,
    skip_unreadable: bool = False,
    model_size: Size | None = None,
    hounsfield: bool = True,
) -> Loader:
    """A loader for the Engine's device. `model_size` is what a detector resizes to, which sets the batch size."""
    size = preprocessing.size or model_size
    whole = not size or source.has_masks
    own = source.typical_pixels() if whole or (hounsfield and source.has_scans) else 0
    own = own if whole else own // 4  # Hounsfield units keep their size too, but the model never sees them.
    pixels = int(max(own, math.prod(size or ())))
    device, threads = settings.device, reading_threads(settings.device)
    batch_size = int(settings.batch_size or default_batch_size(pixels, device))
    with_dali = choose_loader(settings.loader, device) == "dali"
    reading = ReadOptions(
        preprocessing=preprocessing,
        device=device,
        dali=decoder_for(preprocessing, device, threads, batch_size) if with_dali else None,
        hounsfield=hounsfield,
        skip_unreadable=skip_unreadable,
        worker_seed=settings.seed,
        threads=threads,
        most_pixels=4 * max(batch_size * pixels, _BATCH_PIXELS[device.type]),
    )
    return Loader(source, reading, batch_size, pixels)


def probe_samples(loader: Loader, seed: int) -> list[torch.Tensor]:
    """A few samples' pixels. If the user's code draws random numbers to make them, its generators are seeded."""
    samples, generators = rng.watched(loader.probe_samples, loader.reading.device)
    rng.seed(() if loader.source.is_stored else generators, seed)
    return samples


def _some_samples(loader: Loader, attempt: int) -> list[tuple[str, str]]:
    """Hashes of the labels and of the pixels of a few samples from all over the data."""
    loader = replace(loader, reading=replace(loader.reading, worker_seed=attempt))
    batches = loader.again(np.linspace(0, len(loader.source) - 1, _COMPARED).astype(np.int64))
    return [(fingerprint(batch.labels), fingerprint(batch.pixels)) for _, batch in sorted(batches.items())]


def check_same_data(source: Source, ranks: Ranks, loader: Loader | None = None) -> None:
    """Refuse ranks that hold different data. A Dataset is read through `loader`."""
    if ranks.size == 1:
        return
    if source.unlike_on_ranks and not ranks.all_equal(source.content_digest()):
        raise InputError(source.unlike_on_ranks)
    ranks.agree({"data": source.listing_digest()})
    if source.is_stored:
        # The very same files need no reading. Copies of them on each machine do.
        if not ranks.all_equal(source.checksum()):
            ranks.agree({"data": source.content_digest()})
    elif loader:
        # A Dataset may augment at random. So its labels, and its pixels, are compared only if two reads of them agree.
        first, again = (zip(*_some_samples(loader, attempt), strict=True) for attempt in range(2))
        for hashes, repeated in zip(first, again, strict=True):
            if ranks.all_equal(hashes == repeated) and hashes == repeated:
                ranks.agree({"data": hashes})
