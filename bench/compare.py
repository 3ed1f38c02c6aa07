"""Comparing three small classifiers, beside a DataLoader with scikit-learn, with and without a bootstrap."""

import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from sklearn import metrics
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

import assay
from bench.inputs import jpeg_folder
from bench.timing import Ratio, Row, command, race

SIZE = 64


def build(width: int) -> assay.Model:
    torch.manual_seed(width)
    stages = ((3, width), (width, 2 * width), (2 * width, 4 * width))
    layers = [
        each
        for pair in stages
        for each in (torch.nn.Conv2d(*pair, 3, 2), torch.nn.BatchNorm2d(pair[1]), torch.nn.ReLU())
    ]
    head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(4 * width, 4)
    return assay.Model(torch.nn.Sequential(*layers, *head).eval(), size=SIZE)


tiny, small, large = (partial(build, width) for width in (8, 16, 32))


def _four(truth: np.ndarray, chances: np.ndarray) -> list[float]:
    called = chances.argmax(axis=1)
    rates = metrics.precision_recall_fscore_support(truth, called, average="macro", zero_division=0)[:2]
    return [metrics.accuracy_score(truth, called), *rates, metrics.roc_auc_score(truth, chances, multi_class="ovr")]


def _peer(models: list[assay.Model], folder: Path, workers: int, draws: int) -> list[list[float]]:
    steps = transforms.Compose([transforms.Resize((SIZE, SIZE)), transforms.ToTensor()])
    batches = list(DataLoader(datasets.ImageFolder(folder, steps), 64, num_workers=workers))
    truth, generator = torch.cat([labels for _, labels in batches]).numpy(), np.random.default_rng(0)
    chances = [
        torch.cat([model.module(images) for images, _ in batches]).double().softmax(1).numpy() for model in models
    ]
    for rows in generator.integers(len(truth), size=(draws, len(truth))):
        for own in chances:
            _four(truth[rows], own[rows])
    return [_four(truth, own) for own in chances]


def run(device: torch.device) -> Iterator[Row]:
    names, engine = ("tiny", "small", "large"), assay.Engine(device, progress=False)
    models = {name: globals()[name]() for name in names}
    for count in (300, 3000):
        with TemporaryDirectory() as scratch, torch.no_grad():
            ours = partial(engine.compare, models, folder := jpeg_folder(Path(scratch), count, 257, 301))
            peer = partial(_peer, list(models.values()), folder, torch.get_num_threads())
            np.testing.assert_allclose(ours().table[["accuracy", "precision", "recall", "auc"]], peer(0), atol=1e-3)
            times = race({"Assay": ours, "plain": partial(peer, 0)}, device, 3, warm=False)
            times |= race({"whole": partial(peer, 1000)}, device, 1, warm=False)
            start = time.perf_counter()
            assert json.loads(
                command("compare", *(f"{name}={__file__}:{name}" for name in names), "--data", folder, "--json")
            )
        yield {
            "JPEG files": count,
            "Assay, s": times["Assay"],
            "command, s": f"{time.perf_counter() - start:.1f}",
            "peer, s": f"{times['whole'].median:.1f}",
            "ratio": Ratio.of(times, "whole", 2),
            "peer without intervals, s": times["plain"],
            "its ratio": Ratio.of(times, "plain"),
        }
