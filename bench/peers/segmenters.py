"""Scoring a segmenter on NIfTI volumes with MONAI."""

from pathlib import Path

import torch
from monai import data, metrics, transforms

from bench import networks


@torch.inference_mode()
def score(folder: str, workers: int) -> list[float]:
    """The mean Dice and HD95."""
    cases = [{"image": path, "mask": path.parents[1] / "masks" / path.name} for path in Path(folder).glob("images/*")]
    steps = transforms.LoadImaged(["image", "mask"], ensure_channel_first=True), transforms.ScaleIntensityd("image")
    module, classes = networks.segmenter(), torch.arange(3).view(3, 1, 1, 1)
    dice, distance = metrics.DiceMetric(False), metrics.HausdorffDistanceMetric(percentile=95)
    for case in data.DataLoader(data.Dataset(cases, transforms.Compose(steps)), num_workers=workers):
        predicted = module(case["image"].as_tensor()).max(dim=1, keepdim=True).indices
        masks = predicted == classes, case["mask"].as_tensor() == classes
        dice(*masks)
        distance(*masks, spacing=case["image"].pixdim[0].tolist())
    return [dice.aggregate().item(), distance.aggregate().item()]
