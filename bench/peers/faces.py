"""The stock tools' part of face-swap scoring: kornia's detector, and pytorch-fid on whole images and eye regions."""

from pathlib import Path
from unittest import mock

import numpy as np
import torch
from kornia.contrib import FaceDetector
from PIL import Image

from bench.peers import fid


def detector(weights: Path, device: str | torch.device) -> FaceDetector:
    state = torch.load(weights / "yunet_final.pth", map_location="cpu")
    with mock.patch("kornia.models.yunet.model.load_state_dict_from_url", return_value=state):
        return FaceDetector().eval().to(device)


@torch.inference_mode()
def score(root: str, weights: str, models: list[str], device: str) -> dict[str, float]:
    """Run once for each model, as such tools are. `root` has a folder for each kind of image."""
    files = {folder.name: sorted(folder.glob("*.png")) for folder in Path(root).iterdir()}
    network, find, values = fid.inception(Path(root) / "inception.pth", device), detector(Path(weights), device), {}
    for model in models:
        for name in ("source", "template", model):
            for at in range(0, len(files[name]), 16):
                batch = np.stack([Image.open(file) for file in files[name][at : at + 16]])
                find(torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float())
        for region, metric in (("", "natural_fid"), (" eyes", "natural_eye_fid")):
            sides = (fid.features(files[name + region], network) for name in ("template", model))
            values[f"{metric}/{model}"] = fid.by_pytorch_fid(*sides)
    return values
