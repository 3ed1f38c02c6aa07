"""A small problem that a hand-set network solves: which colour channel is the brightest?"""

import itertools
import traceback

import numpy as np
import torch
from PIL import Image
from torch import nn

from assay.perturb.catalogue import PERTURBATIONS

NAMES = ["red", "green", "blue"]


def images(count=30, size=(20, 24), classes=3, seed=0):
    """uint8 images and labels. The margin varies, so that noise breaks some samples before others."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % classes
    pixels = 0.3 + 0.3 * torch.rand(count, 3, *size, generator=generator)
    pixels[torch.arange(count), labels] += 0.04 * torch.rand(count, 1, 1, generator=generator) - 0.004
    return (pixels * 255).round().byte(), labels


class Brightest(nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.mix = nn.Conv2d(3, classes, 1, bias=False)
        self.norm = nn.BatchNorm2d(classes)
        self.drop = nn.Dropout(0.5)
        self.mix.weight.data = 100 * torch.eye(3)[:classes, :, None, None]

    def forward(self, x):
        return self.drop(self.norm(self.mix(x - 0.45))).mean((2, 3))


class Coarse(Brightest):
    """Its scores lie on a pedestal, so float16 rounds them coarsely enough to change some decisions."""

    def forward(self, x):
        return super().forward(x) + 40


def build():
    return Brightest()


def write_folder(root, names=NAMES, count=12, suffix=".png", **options):
    """Class folders; returns the relative paths and their labels."""
    pixels, labels = images(count, classes=len(names), **options)
    paths = [f"{names[label]}/{number:03}{suffix}" for number, label in enumerate(labels)]
    for path, image in zip(paths, pixels, strict=True):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(root / path)
    return paths, labels.tolist()


def is_probe():
    """Whether the caller runs for one of Assay's checks of the set-up, and not for the job itself."""
    checks = ("_examined", "_fastest", "_probed", "check_conventions", "observe", "fastest_member", "_cast_once")
    return any(frame.f_code.co_name in checks for frame, _ in traceback.walk_stack(None))


class Spy(nn.Module):
    """Keeps what the job gives it, and answers with each channel's mean."""

    def __init__(self):
        super().__init__()
        self._seen = []

    def forward(self, x):
        if not is_probe():
            self._seen.append(x.detach().cpu().clone())
        return 10 * x.flatten(2).mean(2).expand(-1, 3)

    def inputs(self):
        return torch.cat(self._seen)


def lookup(scores):
    """A model and data such that sample i gets row i of `scores`."""
    table = torch.as_tensor(np.asarray(scores), dtype=torch.float32)
    pixels = (torch.arange(len(table)) / len(table)).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    return (lambda x: table.to(x.device)[(x[:, 0, 0, 0] * len(table)).round().long().clamp(max=len(table) - 1)]), pixels


def suited(pixels, perturbation):
    """Images, cut into volumes of four slices for a perturbation that takes nothing else."""
    return pixels if PERTURBATIONS[perturbation].images else pixels.unflatten(3, (4, -1)).contiguous()


def blobs(count, size=(20, 24), seed=0):
    """uint8 grey images of a bright rectangle in noise, and the rectangles' masks."""
    generator, masks = np.random.default_rng(seed), np.zeros((count, *size), np.uint8)
    for mask in masks:
        top, left, height, width = generator.integers(4, 10, 4)
        mask[top : top + height, left : left + width] = 1
    levels = 40 + 85 * masks + generator.integers(90, size=masks.shape)
    return torch.tensor(levels[:, None], dtype=torch.uint8), torch.from_numpy(masks)


def bright_pixels(x):
    """A segmenter with one output."""
    return 20 * (x[:, :1] - 0.5)


def write_pairs(root, paths):
    """A face-swap table in which each picture is the source for the next. No faces are needed for its FID."""
    rows = (f"{at},high_res,{source},{template}\n" for at, (source, template) in enumerate(itertools.pairwise(paths)))
    (root / "pairs.csv").write_text("id,set,source,template\n" + "".join(rows))
    return root / "pairs.csv"
