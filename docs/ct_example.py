"""Three small CT classifiers, and their training: ``python docs/ct_example.py LABELS.csv FOLDER [--window lung]``.

The table needs the columns path, label and split. The checkpoints go to FOLDER. See docs/medical.md.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

import assay

CLASSES = ["benign", "malignant", "normal"]
SIZE = 64
WIDTHS = {"tiny": 4, "small": 8, "large": 24}


def build(width: int) -> assay.Model:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([1, width, 2 * width, 4 * width, 4 * width]):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, len(CLASSES)))
    return assay.Model(network, size=SIZE, classes=CLASSES)


tiny, small, large = (partial(build, width) for width in WIDTHS.values())


def train(network: nn.Module, images: torch.Tensor, labels: torch.Tensor, epochs: int) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=epochs * -(-len(images) // 32))
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(32):
            shifted = images[rows].roll(torch.randint(-4, 5, (2,)).tolist(), (2, 3))
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(shifted), labels[rows], label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--window", help="for DICOM or NIfTI files")
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()
    images, names = assay.Engine("cpu").read(
        assay.Data(arguments.table, split="train", window=arguments.window), SIZE, 1
    )
    labels = torch.tensor([CLASSES.index(name) for name in names])
    arguments.folder.mkdir(parents=True)
    for name, width in WIDTHS.items():
        torch.manual_seed(0)
        train(network := build(width).module, images, labels, arguments.epochs)
        save_file(network.state_dict(), arguments.folder / f"{name}.safetensors")


if __name__ == "__main__":
    main()
