"""Scoring a segmenter, or its saved masks, on NIfTI volumes with MONAI."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench import networks
from bench.peers import forked

torch.jit.interface = torch.jit._script.interface  # MONAI imports this name, which torch 2.16 withdrew.
from monai import data, metrics, transforms  # noqa: E402


@torch.inference_mode()
def score(folder: str, workers: int) -> list[float]:
    """The mean Dice and HD95."""
    cases = [{"image": path, "mask": path.parents[1] / "masks" / path.name} for path in Path(folder).glob("images/*")]
    steps = transforms.LoadImaged(["image", "mask"], ensure_channel_first=True), transforms.ScaleIntensityd("image")
    module, classes = networks.segmenter(), torch.arange(3).view(3, 1, 1, 1)
    dice, distance = metrics.DiceMetric(False), metrics.HausdorffDistanceMetric(percentile=95)
    for case in data.DataLoader(data.Dataset(cases, transforms.Compose(steps)), **forked(workers)):
        predicted = module(case["image"].as_tensor()).max(dim=1, keepdim=True).indices
        masks = predicted == classes, case["mask"].as_tensor() == classes
        dice(*masks)
        distance(*masks, spacing=case["image"].pixdim[0].tolist())
    return [dice.aggregate().item(), distance.aggregate().item()]


def score_saved(folder: str, threads: int) -> list[float]:
    """The mean Dice and HD95 of the masks in ``predicted``."""
    load, classes = transforms.LoadImage(ensure_channel_first=True), torch.arange(3).view(3, 1, 1, 1)

    def case(path: Path) -> torch.Tensor:
        predicted, truth = load(path), load(path.parents[1] / "masks" / path.name)
        masks = [(mask.as_tensor() == classes)[None] for mask in (predicted, truth)]
        distance = metrics.compute_hausdorff_distance(*masks, percentile=95, spacing=truth.pixdim.tolist())
        return torch.cat([metrics.compute_dice(*masks, include_background=False), distance])

    with ThreadPoolExecutor(threads) as pool:
        return torch.stack([*pool.map(case, Path(folder).glob("predicted/*"))]).nanmean(dim=0).mean(dim=1).tolist()
