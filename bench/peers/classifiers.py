"""Scoring classifiers with a DataLoader and scikit-learn."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn import metrics
from torch.utils.data import DataLoader
from torchvision import datasets, io
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from bench import networks
from bench.peers import forked


def _pillow(path: str, size: int) -> torch.Tensor:
    return functional.pil_to_tensor(Image.open(path).resize((size, size), Image.Resampling.BILINEAR))


def _torchvision(path: str, size: int) -> torch.Tensor:
    """Faster than Pillow, and up to a level away from it."""
    return functional.resize(io.decode_image(path), [size, size])


def _pydicom(path: str, size: int) -> torch.Tensor:
    import pydicom

    scan = pydicom.dcmread(path)
    values = torch.from_numpy(scan.pixel_array).float() * float(scan.RescaleSlope) + float(scan.RescaleIntercept)
    return functional.resize(values.add_(1350).div_(1500).clamp_(0, 1)[None], [size, size])


READERS = {"Pillow": _pillow, "torchvision.io": _torchvision, "pydicom": _pydicom}


@cache
def _network(name: str, size: int) -> torch.nn.Module:
    return networks.sped_up(getattr(networks, name)(), 1 if name == "grey" else 3, size)


def _four(truth: np.ndarray, chances: np.ndarray) -> list[float]:
    called = chances.argmax(axis=1)
    rates = metrics.precision_recall_fscore_support(truth, called, average="macro", zero_division=0)[:2]
    return [metrics.accuracy_score(truth, called), *rates, metrics.roc_auc_score(truth, chances, multi_class="ovr")]


@torch.inference_mode()
def score(names: Sequence[str], folder: str, size: int, reader: str, workers: int, batch: int) -> list[list[float]]:
    """Each network's accuracy, precision, recall and AUC."""
    modules = [_network(name, size) for name in names]
    files = datasets.DatasetFolder(folder, partial(READERS[reader], size=size), (".jpg", ".png", ".dcm"))
    outputs, threads = [], torch.get_num_threads()
    torch.set_num_threads(1 if workers else threads)  # Threads that spin beside busy workers slow everything.
    for pixels, _ in DataLoader(files, batch, **forked(workers)):
        images = pixels.to(memory_format=torch.channels_last)
        images = images if images.is_floating_point() else images / 255
        outputs.append(torch.stack([module(images) for module in modules]))
    torch.set_num_threads(threads)
    truth, chances = np.array(files.targets), torch.cat(outputs, dim=1).double().softmax(2).numpy()
    return [_four(truth, own) for own in chances]


@torch.inference_mode()
def users_loop(
    module: torch.nn.Module, folder: Path, size: int, batch: int, workers: int, *, autocast: bool
) -> np.ndarray:
    """Each file's predicted class on the module's device, with 8-bit pixels as far as that, and one wait at the end."""
    device, predictions = next(module.parameters()).device, []
    transform = v2.Compose([v2.Resize(size * 8 // 7), v2.CenterCrop(size), v2.PILToTensor()])
    files = DataLoader(datasets.ImageFolder(folder, transform), batch, pin_memory=workers > 0, **forked(workers))
    for pixels, _ in files:
        images = pixels.to(device, non_blocking=True).contiguous(memory_format=torch.channels_last) / 255
        with torch.autocast(device.type, torch.float16, enabled=autocast):
            predictions.append(module(images).argmax(dim=1))
    return torch.cat(predictions).cpu().numpy()
