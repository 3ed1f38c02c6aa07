"""Inputs made from the photographs that scikit-image ships, so that no benchmark needs a download."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from scipy import ndimage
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


def smooth(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Noise in [0, 1] with features a sixth of the volume across, fading towards its edges."""
    coarse = np.pad(np.random.default_rng(seed).random((6,) * len(shape), np.float32), 1)
    return ndimage.zoom(coarse, np.divide(shape, 8), order=1)


def _write_dicom(image: Image.Image, path: Path) -> None:
    import pydicom

    scan = pydicom.Dataset()
    scan.SOPClassUID, scan.Modality = pydicom.uid.CTImageStorage, "CT"
    scan.RescaleSlope, scan.RescaleIntercept = 1, -1024
    scan.set_pixel_data(np.asarray(image, np.int16) * 6, "MONOCHROME2", 16)
    scan.save_as(path, enforce_file_format=True)


def image_folder(
    root: Path, count: int, height: int = 375, width: int = 500, suffix: str = "jpg", mode: str = "RGB"
) -> Path:
    """Four class folders of files, by default JPEG of ImageNet's usual size."""

    def write(number: int) -> None:
        (folder := root / str(number % 4)).mkdir(parents=True, exist_ok=True)
        image, path = crop(number, height, width).convert(mode), folder / f"{number:06}.{suffix}"
        _write_dicom(image, path) if suffix == "dcm" else image.save(path, quality=90)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(write, range(count)))
    return root


def volume_table(root: Path, count: int, shape: tuple[int, ...]) -> Path:
    """NIfTI volumes with uneven spacing, their masks of three classes, and the table that lists them."""
    import nibabel

    for number in range(count):
        field, other = smooth(shape, number), smooth(shape, 99 + number)
        mask = np.digitize(0.85 * field + 0.15 * other, (0.5, 0.65)).astype(np.uint8)
        for folder, values in (("images", (1000 * field).astype(np.int16)), ("masks", mask)):
            (root / folder).mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(values, np.diag([0.8, 1, 2.5, 1])), root / folder / f"{number}.nii.gz")
    rows = "".join(f"images/{number}.nii.gz,masks/{number}.nii.gz\n" for number in range(count))
    (root / "cases.csv").write_text(f"path,mask\n{rows}")
    return root / "cases.csv"


def test_data(name: str) -> Path:
    return Path(os.environ.get("ASSAY_TEST_DATA", "../shared")) / "data" / name


def labelled_photos(count: int, module: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The test data's ImageNet photos as uint8, through timm's own resize and crop; None where they are absent."""
    if not (folder := test_data("photos")).is_dir():
        return None
    table = pd.read_csv(folder / "labels.csv").head(count)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module), normalize=False)
    images = torch.stack([transform(Image.open(folder / path)) for path in table["path"]])
    return images, torch.tensor(table["label"].tolist())
