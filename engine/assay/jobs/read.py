"""`Engine.read`: a whole data set in memory."""

from typing import Any

import numpy as np
import torch

from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing, as_size
from assay.data.options import as_data
from assay.data.sources.registry import open_source
from assay.runner.loading import open_loader
from assay.runner.settings import Settings


def read_all(data: Any, size: Any, channels: int | None, settings: Settings) -> tuple[torch.Tensor, list[Any]]:
    source = open_source(options := as_data(data))
    loader = open_loader(
        source,
        Preprocessing(size=as_size(size, "size"), channels=channels),
        settings,
        skip_unreadable=options.skip_unreadable,
    )
    with loader.batches(np.arange(len(source))) as batches:
        samples = {
            index: (to_float(pixels), label)
            for batch in batches
            for index, pixels, label in zip(
                batch.indices, batch.pixels, batch.labels or [None] * len(batch), strict=True
            )
        }
    loader.check_depth()
    if not samples:
        raise loader.nothing_readable()
    images, labels = zip(*(samples[index] for index in sorted(samples)), strict=True)
    depth = channels or max(map(len, images))
    return torch.stack([image.expand(depth, *image.shape[1:]) for image in images]), list(labels)
