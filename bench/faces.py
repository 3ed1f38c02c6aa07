"""Face-swap scoring beside the stock tools run once for each model.

No other tool takes these six scores. The stock side is therefore only a part of the job: kornia's detector on the
sources, templates and results, and pytorch-fid on whole images and on eye regions that were cut for it beforehand.
On a CPU there are few pairs, so pytorch-fid's matrix roots take most of its time.
"""

import math
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageFilter
from skimage import data
from torchvision.transforms.functional import to_pil_image

import assay
from assay.faces.geometry import Images
from bench.fid import random_inception
from bench.peers import faces as peers
from bench.timing import Ratio, Row, cold_start, race
from tests.faces import read, see, weights_folder

PAIRS, MODELS, SIDE = 24, (1, 3), 320
_NETWORKS = """
import assay, timm, torch
from assay.generative.inception import fid_inception

def inception():
    return assay.Model(fid_inception(torch.load({file!r})), size=299, mean=0.5, std=0.5)

def recognition():  # Untrained, and about as much work as SFace.
    return assay.Model(timm.create_model("mobilenetv1_100", num_classes=128), size=160)
"""


def _portrait(number: int) -> Image.Image:
    left, top, side = np.random.default_rng(number).uniform((70, 0, 220), (110, 30, 270))
    return Image.fromarray(data.astronaut()).resize((SIDE, SIDE), box=(left, top, left + side, top + side))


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


def run(device: torch.device) -> Iterator[Row]:
    shared = Path(os.environ.get("ASSAY_TEST_DATA", "../shared")).resolve()
    if not (shared / "weights").is_dir():
        yield {"not run": "the face networks are not in ASSAY_TEST_DATA"}
        return
    engine, count = assay.Engine(device, progress=False), PAIRS * (16 if device.type == "cuda" else 1)
    with TemporaryDirectory() as scratch:
        weights = weights_folder(shared / "data", root := Path(scratch))
        files, _ = _write(root, weights, count), random_inception(root / "inception.pth")
        (root / "nets.py").write_text(_NETWORKS.format(file=str(root / "inception.pth")))
        pairs = {"id": range(count), "set": "natural"} | {role: files[role] for role in ("source", "template")}
        pd.DataFrame(pairs).to_csv(table := root / "pairs.csv", index=False)
        network, recognition = f"{root}/nets.py:inception", f"{root}/nets.py:recognition"
        options = {"weights": weights, "network": network, "resize": "pytorch-fid"}
        line = *(f"--{name}={value}" for name, value in options.items()), f"--face-network=recognition={recognition}"
        for number in MODELS:
            models, values = {f"model{model}": root / f"model{model}" for model in range(number)}, {}
            ours = partial(engine.face_swap, table, models, face_networks={"recognition": recognition}, **options)
            stock = partial(peers.score, str(root), str(weights), list(models), str(device))
            contenders = {"Assay": lambda: values.update(ours=ours().metrics), "stock": lambda: values.update(stock())}  # noqa: B023
            times, metrics = race(contenders, device, 1, warm=False), values.pop("ours")
            assert all(math.isclose(metrics[name], value, rel_tol=0.02) for name, value in values.items()), values
            yield {
                "pairs": count,
                "models": number,
                "Assay with both baselines, s": times["Assay"],
                "kornia and pytorch-fid, s": times["stock"],
                "ratio": Ratio.of(times, "stock", 2),
                **cold_start(("face-swap", table, *models.values(), *line, "--device", device), None, device),
            }
