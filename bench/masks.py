"""mIoU at Cityscapes' size beside torchmetrics, and ``assay masks`` on volumes beside a MONAI script."""

import json
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import torch
from torchmetrics.classification import MulticlassJaccardIndex

import assay
from bench.inputs import smooth, volume_table
from bench.medical import SPACING
from bench.peers import segmenters
from bench.timing import Ratio, Row, command, fastest, from_cold, race

CLASSES, SCENE, SCENES = 19, (1024, 2048), 64
VOLUMES = (64, (35, 50, 35)), (8, (155, 203, 181))


def _scene(seed: int, error: float) -> torch.Tensor:
    field = (1 - error) * smooth(SCENE, seed) + error * smooth(SCENE, 99 + seed)
    return torch.from_numpy((field * 2 * CLASSES).astype(np.uint8) % CLASSES)


def _torchmetrics(predict: Callable[[int], torch.Tensor], truth: torch.Tensor, device: torch.device) -> float:
    metric = MulticlassJaccardIndex(CLASSES, ignore_index=255, validate_args=False).to(device)
    for at, mask in enumerate(truth):
        metric.update(predict(at), mask[None].to(device))
    return metric.compute().item()


def _miou(name: str, ours: Callable[[], assay.Result], peer: Callable[[], float], device: torch.device) -> Row:
    assert math.isclose(ours().metrics["miou"], peer(), rel_tol=1e-5)
    times = race({"Assay": ours, "peer": peer}, device, 3, warm=False)
    return {
        f"mIoU of {SCENES} scenes, from": name,
        "Assay, s": times["Assay"],
        "torchmetrics, s": times["peer"],
        "ratio": Ratio.of(times, "peer", 4),
    }


def _scenes(engine: assay.Engine) -> Iterator[Row]:
    device = engine.device
    truth, predicted = (torch.stack([_scene(seed, error) for seed in range(SCENES)]) for error in (0, 0.02))
    truth[:, -100:] = 255
    peer = partial(_torchmetrics, lambda at: predicted[at, None].to(device), truth, device)
    yield _miou("masks", partial(engine.masks, truth, predicted, metrics="miou"), peer, device)

    # The model costs nothing: it returns stored logits. The peer takes max, which is several times as fast as argmax.
    logits = torch.rand(1, CLASSES, *SCENE).scatter_(1, predicted[:1, None].long(), 2.0).to(device)

    def stored(images: torch.Tensor) -> torch.Tensor:
        return logits[..., : images.shape[2], : images.shape[3]].expand(len(images), -1, -1, -1)

    model = assay.Model(stored, mean=0, std=1, task="segmentation")
    data = assay.Data((images := predicted[:, None], truth), numbering=0)
    peer = partial(
        _torchmetrics, lambda at: stored(images[at, None].to(device) / 255).max(dim=1).indices, truth, device
    )
    yield _miou("logits", partial(engine.evaluate, model, data, metrics="miou"), peer, device)


def _volumes(count: int, shape: tuple[int, ...], root: Path, device: torch.device) -> Row:
    volume_table(root, count, shape)
    (root / "predicted").mkdir()
    for number in range(count):
        mask = np.digitize(smooth(shape, number), (0.5, 0.65)).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(mask, np.diag([*SPACING, 1])), root / "predicted" / f"{number}.nii.gz")
    ours = partial(command, "masks", root / "masks", root / "predicted", "-m", "dice", "-m", "hd95", "--json")
    tries = {str(threads): partial(segmenters.score_saved, str(root), threads) for threads in (1, 2)}
    peer, metrics = tries[fastest(tries, device)], json.loads(ours())
    np.testing.assert_allclose([metrics["dice"], metrics["hd95"]], peer(), rtol=1e-5)
    times = race({"Assay": ours, "script": partial(from_cold, peer)}, device, 1, warm=False)
    return {
        "Dice and HD95 of saved masks": f"{count} NIfTI, {' x '.join(map(str, shape))}",
        "command, s": times["Assay"],
        "MONAI script, s": times["script"],
        "from cold": Ratio.of(times, "script", 4),
    }


def run(device: torch.device) -> Iterator[Row]:
    yield from _scenes(assay.Engine(device, progress=False))
    for count, shape in VOLUMES:
        with TemporaryDirectory() as scratch:
            yield _volumes(count, shape, Path(scratch), device)
