"""Face detection beside kornia's detector, and face-swap scoring beside the stock tools run once for each model.

No other tool takes these six scores. The stock side is therefore only a part of the job: kornia's detector on the
sources, templates and results, and pytorch-fid on whole images and on eye regions that were cut for it beforehand.
On a CPU there are few pairs, so pytorch-fid's matrix roots take most of its time.
"""

import math
import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
from kornia.contrib import FaceDetector
from PIL import Image, ImageFilter
from pytorch_fid import fid_score
from skimage import data
from torchvision.transforms.functional import to_pil_image

import assay
from assay.models.faces.geometry import Images
from assay.models.faces.opening import open_face_networks
from assay.models.inception import PREPROCESSING, fid_inception
from bench.fid import DIMENSIONS, random_inception, reference_inception
from bench.timing import Ratio, Row, race
from tests.faces import read, see, weights_folder

PAIRS, MODELS, SIDE = 48, (1, 3), 320


def _portrait(number: int) -> Image.Image:
    left, top, side = np.random.default_rng(number).uniform((70, 0, 220), (110, 30, 270))
    return Image.fromarray(data.astronaut()).resize((SIDE, SIDE), box=(left, top, left + side, top + side))


def _kornia(weights: Path, device: torch.device) -> FaceDetector:
    state = torch.load(weights / "yunet_final.pth", map_location="cpu")
    with mock.patch("kornia.models.yunet.model.load_state_dict_from_url", return_value=state):
        return FaceDetector().eval().to(device)


def _detection(weights: Path, files: list[Path], device: torch.device) -> Row:
    batch, detector = torch.stack([read(file) for file in files[:16]]).to(device), _kornia(weights, device)
    with torch.no_grad(), open_face_networks(["detection"], {}, weights, device).running(device) as roles:
        contenders = {"Assay": lambda: roles.detect(Images.of(list(batch))), "kornia": lambda: detector(batch.float())}
        theirs = torch.stack([rows[0, :4] for rows in detector(batch.float())])
        torch.testing.assert_close(roles.detect(Images.of(list(batch))).boxes, theirs, atol=0.05, rtol=0)
        times = race(contenders, device)
    rates = {f"{name}, images/s": timing.rate(len(batch)) for name, timing in times.items()}
    return {"detection": f"{SIDE} px", **rates, "x": Ratio.of(times, "kornia", 1)}


def _write(root: Path, weights: Path, count: int) -> dict[str, list[Path]]:
    """Sources, templates, each model's results (blurred templates), and the eye regions of all but the sources."""
    files: dict[str, list[Path]] = {}

    def save(name: str, images: list[Image.Image]) -> None:
        (root / name).mkdir()
        files[name] = [root / name / f"{number}.png" for number in range(count)]
        for image, file in zip(images, files[name], strict=True):
            image.save(file, compress_level=1)

    templates = [_portrait(number) for number in range(count)]
    save("source", templates[::-1])
    save("template", templates)
    for model in range(max(MODELS)):
        save(f"model{model}", [image.filter(ImageFilter.GaussianBlur(1 + model / 2)) for image in templates])
    _, landmarks = see(weights, [read(file) for file in files["template"]], "landmarks")
    for name in list(files)[1:]:
        eyes = landmarks.eyes(Images.of([read(file) for file in files[name]]), (299, 299))
        save(f"{name} eyes", [to_pil_image((255 * own).round().byte()) for own in eyes])
    return files


def _stock(
    files: dict[str, list[Path]], models: list[str], network: torch.nn.Module, detector: FaceDetector
) -> dict[str, float]:
    device, values = next(network.parameters()).device, {}
    for model in models:
        for name in ("source", "template", model):
            for at in range(0, len(files[name]), 16):
                detector(torch.stack([read(file) for file in files[name][at : at + 16]]).to(device).float())
        for region, metric in (("", "natural_fid"), (" eyes", "natural_eye_fid")):
            sides = (files[name + region] for name in ("template", model))
            moments = [
                moment
                for side in sides
                for moment in fid_score.calculate_activation_statistics(side, network, 48, DIMENSIONS, device, 2)
            ]
            with warnings.catch_warnings(action="ignore"):
                values[f"{metric}/{model}"] = float(fid_score.calculate_frechet_distance(*moments))
    return values


def run(device: torch.device) -> Iterator[Row]:
    shared = Path(os.environ.get("ASSAY_TEST_DATA", "../shared")).resolve()
    if not (shared / "weights").is_dir():
        yield {"not run": "the face networks are not in ASSAY_TEST_DATA"}
        return
    engine, count = assay.Engine(device, progress=False), PAIRS * (16 if device.type == "cuda" else 1)
    with TemporaryDirectory() as scratch:
        weights = weights_folder(shared / "data", root := Path(scratch))
        files, state = _write(root, weights, count), random_inception(root / "inception.pth")
        yield _detection(weights, files["template"], device)
        pairs = pd.DataFrame(
            {"id": range(count), "set": "natural"} | {role: map(str, files[role]) for role in list(files)[:2]}
        )
        options = {
            "weights": weights,
            "network": assay.Model(fid_inception(state), size=299, mean=PREPROCESSING.mean, std=PREPROCESSING.std),
            "resize": "pytorch-fid",
            # Untrained, and about as much work as SFace.
            "face_networks": {
                "recognition": assay.Model(timm.create_model("mobilenetv1_100", num_classes=128), size=160)
            },
        }
        stock = partial(_stock, files, network=reference_inception(state).to(device), detector=_kornia(weights, device))
        for number in MODELS:
            models, theirs = [f"model{model}" for model in range(number)], {}
            ours = partial(engine.face_swap, pairs, {name: root / name for name in models}, **options)
            metrics = ours().metrics
            times = race({"Assay": ours, "stock": lambda: theirs.update(stock(models))}, device, 1, warm=False)  # noqa: B023
            assert all(math.isclose(metrics[name], value, rel_tol=0.02) for name, value in theirs.items()), theirs
            yield {
                "pairs": count,
                "models": number,
                "Assay with both baselines, s": f"{times['Assay'].median:.1f}",
                "kornia and pytorch-fid, s": f"{times['stock'].median:.1f}",
                "x": Ratio.of(times, "stock", 2),
            }
