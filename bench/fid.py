"""FID from features beside torchmetrics and pytorch-fid, and from JPEG files beside the bare network."""

import importlib.util
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torchvision.models import Inception3

import assay
from assay.generative.inception import fid_inception
from bench.inputs import image_folder
from bench.networks import sped_up
from bench.peers import fid as peers
from bench.peers.fid import DIMENSIONS
from bench.timing import Ratio, Row, bare, best_batch, cold_start, race

SAMPLES, IMAGES = (10_000, 200), 128


def random_inception(file: Path) -> dict[str, torch.Tensor]:
    """Save weights for FID's Inception that keep its activations alive. Speed does not depend on their values."""
    torch.manual_seed(0)
    module = Inception3(num_classes=1008, aux_logits=False, init_weights=False)
    for part in module.modules():
        if isinstance(part, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(part.weight)
    torch.save(module.state_dict(), file)
    return module.state_dict()


def _features(count: int, seed: int) -> torch.Tensor:
    """Positive and correlated, with a falling spectrum, as pooled activations are."""
    mixing = np.random.default_rng(0).normal(size=(DIMENSIONS, DIMENSIONS)) / np.arange(8, DIMENSIONS + 8)[:, None]
    values = np.random.default_rng(seed).normal(size=(count, DIMENSIONS)) @ mixing
    return torch.from_numpy((values + 0.1 * seed).clip(0)).float()


def _from_features(engine: assay.Engine, count: int, scratch: Path) -> Row:
    a, b = (_features(count, seed).to(engine.device) for seed in (1, 2))
    contenders = {
        "Assay": lambda: engine.fid(a, b, kid_pairs=0).metrics["fid"],
        "with KID": lambda: engine.fid(a, b).metrics["fid"],
    }
    rivals = {"torchmetrics": (peers.by_torchmetrics, 5 if a.is_cuda else 3), "pytorch-fid": (peers.by_pytorch_fid, 8)}
    rivals = {name: peer for name, peer in rivals.items() if importlib.util.find_spec(name.replace("-", "_"))}
    contenders |= {name: partial(peer, a, b) for name, (peer, _) in rivals.items()}
    values = [contenders["Assay"](), contenders["with KID"]()]
    if a.is_cuda:
        values.append(contenders["torchmetrics"]())  # cuSOLVER loads on first use.
    recording = {name: lambda call=call: values.append(call()) for name, call in contenders.items()}
    times, files = race(recording, engine.device, rounds=1, warm=False), [str(scratch / f"{at}.npy") for at in "ab"]
    assert all(math.isclose(value, values[0], rel_tol=1e-3) for value in values), values
    for file, side in zip(files, (a, b), strict=True):
        np.save(file, side.cpu())
    script = partial(peers.of_arrays, *files, str(engine.device)) if "torchmetrics" in rivals else None
    return {
        "samples": count,
        **{f"{name}, s": timing for name, timing in times.items()},
        **{f"x {name}": Ratio.of(times, name, aim if count > DIMENSIONS else 20) for name, (_, aim) in rivals.items()},
        **({} if a.is_cuda else cold_start(("fid", *files), script, engine.device)),
    }


def _from_folders(engine: assay.Engine, scratch: Path) -> Row:
    device, weights = engine.device, scratch / "inception.pth"
    count = IMAGES * (8 if device.type == "cuda" else 1)
    module = sped_up(fid_inception(random_inception(weights)).to(device), size=299)
    folders = image_folder(scratch / "a", count), image_folder(scratch / "b", count, 256, 256)
    best, values, script = best_batch(module, (3, 299, 299), device), {}, None
    contenders = {
        "bare": partial(bare, module, best, 2 * count),
        "Assay": lambda: values.update(ours=engine.fid(*folders, weights=weights).metrics["fid"]),
    }
    if importlib.util.find_spec("pytorch_fid"):
        script = partial(peers.of_folders, *map(str, (*folders, weights, device)))
        contenders["pytorch-fid"] = lambda: values.update(theirs=script())
    times = race(contenders, device, rounds=1, warm=device.type == "cuda")
    assert math.isclose(values["ours"], values.get("theirs", values["ours"]), rel_tol=0.01), values
    return {
        "JPEG files": 2 * count,
        **{f"{name}, s": timing for name, timing in times.items()},
        "share of bare": Ratio.of(times, "bare", 0.9, share=True),
        **({"x pytorch-fid": Ratio.of(times, "pytorch-fid", 2)} if script else {}),
    }


def run(device: torch.device) -> Iterator[Row]:
    engine = assay.Engine(device, progress=False)
    with TemporaryDirectory() as scratch:
        yield from (_from_features(engine, count, Path(scratch)) for count in SAMPLES)
        yield _from_folders(engine, Path(scratch))
