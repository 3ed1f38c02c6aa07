"""Inputs made from the photographs that scikit-image ships, so that no benchmark needs a download."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from skimage import data


@cache
def _photographs() -> list[Image.Image]:
    return [Image.fromarray(load()) for load in (data.astronaut, data.chelsea, data.coffee, data.rocket)]


def crop(number: int, height: int, width: int) -> Image.Image:
    photograph = _photographs()[number % 4]
    near, far = np.random.default_rng(number).uniform(0, 0.2, (2, 2)) * photograph.size
    return photograph.resize((width, height), box=(*near, *(photograph.size - far)))


def photos(count: int, channels: int, height: int, width: int) -> torch.Tensor:
    """(count, channels, height, width) uint8."""
    stack = np.stack([crop(number, height, width) for number in range(count)])
    return torch.from_numpy(stack).permute(0, 3, 1, 2)[:, :channels].contiguous()


def jpeg_folder(root: Path, count: int, height: int = 375, width: int = 500) -> Path:
    """Four class folders of JPEG files, by default of ImageNet's usual size."""
    for number in range(count):
        (folder := root / str(number % 4)).mkdir(parents=True, exist_ok=True)
        crop(number, height, width).save(folder / f"{number:06}.jpg", quality=90)
    return root


def labelled_photos(count: int, module: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The test data's ImageNet photos as uint8, through timm's own resize and crop; None where they are absent."""
    folder = Path(os.environ.get("ASSAY_TEST_DATA", "../shared")) / "data/photos"
    if not folder.is_dir():
        return None
    table = pd.read_csv(folder / "labels.csv").head(count)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module), normalize=False)
    images = torch.stack([transform(Image.open(folder / path)) for path in table["path"]])
    return images, torch.tensor(table["label"].tolist())
