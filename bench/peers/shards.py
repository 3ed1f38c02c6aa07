"""Scoring a classifier on tar shards with webdataset's own loader."""

import io
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms.v2 import functional

from bench import networks
from bench.peers import forked
from bench.peers.classifiers import _four


def _pillow(content: bytes, size: int) -> torch.Tensor:
    return functional.pil_to_tensor(Image.open(io.BytesIO(content)).resize((size, size), Image.Resampling.BILINEAR))


def _torchvision(content: bytes, size: int) -> torch.Tensor:
    """Faster than Pillow, and up to a level away from it."""
    return functional.resize(decode_image(torch.frombuffer(bytearray(content), dtype=torch.uint8)), [size, size])


READERS = {"Pillow": _pillow, "torchvision.io": _torchvision}


def _sample(reader: str, size: int, fields: dict[str, Any]) -> tuple[torch.Tensor, int, str]:
    """Decoding by hand is quicker than webdataset's `decode`, which tries each of its handlers on every field."""
    return READERS[reader](fields.get("jpg") or fields["png"], size), int(fields["cls"]), fields["__key__"]


@torch.inference_mode()
def score(
    network: str, shards: Sequence[str], size: int, reader: str, workers: int, batch: int
) -> tuple[list[float], dict[str, int]]:
    """Accuracy, precision, recall and AUC, as the peers on files give them; and each sample's predicted class."""
    module, threads = networks.sped_up(getattr(networks, network)(), size=size), torch.get_num_threads()
    samples = webdataset.WebDataset(list(shards), shardshuffle=False).map(partial(_sample, reader, size))
    outputs, truth, names = [], [], list[str]()
    torch.set_num_threads(1 if workers else threads)  # Threads that spin beside busy workers slow everything.
    for pixels, labels, keys in DataLoader(samples, batch, **forked(workers)):
        outputs.append(module(pixels.to(memory_format=torch.channels_last) / 255))
        truth.append(labels)
        names += keys
    torch.set_num_threads(threads)
    chances = torch.cat(outputs).double().softmax(1).numpy()
    return _four(torch.cat(truth).numpy(), chances), dict(zip(names, chances.argmax(axis=1).tolist(), strict=True))
