"""Many architectures, set up rightly: none may raise an alarm, differ from its library, or fail to resume.

Weights are random, with batch norms settled on the pictures. Each picture's label is the model's own answer, so the
test of rival normalisations meets a model that is right.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

import assay
from bench.inputs import crop
from bench.timing import Row

TIMM = (
    *("resnet18", "efficientnet_b0", "mobilenetv4_conv_small", "convnext_atto", "regnety_004", "densenet121"),
    *("vit_tiny_patch16_224", "deit_tiny_distilled_patch16_224", "swin_tiny_patch4_window7_224", "levit_128s"),
    *(
        "mobilevit_xxs",
        "nf_regnet_b1",
        "pit_ti_224",
        "maxvit_rmlp_pico_rw_256",
        "ghostnet_100",
        "eva02_tiny_patch14_224",
    ),
)
TORCHVISION = (
    *("alexnet", "squeezenet1_1", "shufflenet_v2_x0_5", "mnasnet0_5", "googlenet", "inception_v3", "swin_v2_t"),
    "regnet_x_400mf",
)
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ViT": ("ViT", {"num_hidden_layers": 2}),
    "DeiT": ("DeiT", {"num_hidden_layers": 2}),
    "Beit": ("Beit", {"num_hidden_layers": 2}),
    "Levit": ("Levit", {"depths": [1, 1, 1]}),
    "ConvNext": ("ConvNext", {"depths": [1, 1, 1, 1]}),
    "Swin": ("ViT", {"depths": [2, 2, 2, 2]}),
    "PoolFormer": ("PoolFormer", {}),
    "MobileNetV2": ("MobileNetV2", {}),
}
"""Each model's kind of image processor, and what makes it small."""
DENSE = ("lraspp_mobilenet_v3_large", "ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn")
PICTURES, CLASSES = 16, 5

Built = tuple[nn.Module, Callable[[Image.Image], torch.Tensor], Callable[[Path], Any]]
"""A module, its library's preprocessing, and what saves it in a folder and gives Assay's name for it."""


def _saved(module: nn.Module, spec: str, folder: Path) -> assay.Model:
    torch.save(module.state_dict(), folder / "weights.pt")
    return assay.Model(spec, weights=folder / "weights.pt")


def _timm(name: str) -> Built:
    module = timm.create_model(name, num_classes=CLASSES)
    return module, timm.data.create_transform(**timm.data.resolve_model_data_config(module)), lambda _: module


def _torchvision(name: str) -> Built:
    inception = {"transform_input": True, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    module = torchvision.models.get_model(name, num_classes=CLASSES, **inception)
    transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    return module, transform, lambda folder: _saved(module, f"torchvision:{name}", folder)


def _transformers(name: str) -> Built:
    kind, sizes = TRANSFORMERS[name]
    config = getattr(transformers, f"{name}Config")(num_labels=CLASSES, **sizes)
    module, processor = (
        getattr(transformers, f"{name}ForImageClassification")(config),
        getattr(transformers, f"{kind}ImageProcessor")(),
    )

    def spec(folder: Path) -> str:
        module.save_pretrained(folder / "checkpoint")
        processor.save_pretrained(folder / "checkpoint")
        return f"hf:{folder / 'checkpoint'}"

    return module, lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0], spec


@torch.no_grad()
def _settle(module: nn.Module, inputs: torch.Tensor) -> None:
    for layer in module.eval().modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.train().momentum = 1.0
    module(inputs)
    module.eval()


def _resumed(model: Any, data: Any, device: torch.device, folder: Path) -> assay.Result:
    """A run, once it has been taken up again with another number of threads."""
    threads, engine = torch.get_num_threads(), assay.Engine(device, loader="pillow", progress=False)
    result = engine.evaluate(model, data, out=folder / "run", pictures=False)
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        assert engine.evaluate(model, data, out=folder / "run", pictures=False).settings == result.settings
    finally:
        torch.set_num_threads(threads)
    assert not result.settings.get("random_model")
    return result


def _classifier(built: Built, device: torch.device, folder: Path) -> tuple[assay.Result, float]:
    module, transform, spec = built
    pictures = [crop(number, 300, 400) for number in range(PICTURES)]
    _settle(module, inputs := torch.stack([transform(picture) for picture in pictures]))
    with torch.no_grad():
        expected = getattr(outputs := module(inputs), "logits", outputs).numpy()
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
    table = pd.DataFrame({"path": [f"{number}.png" for number in range(PICTURES)], "label": expected.argmax(1)})
    result = _resumed(spec(folder), assay.Data(table, root=folder), device, folder)
    error = np.linalg.norm(np.stack(result.samples["scores"]) - expected) / np.linalg.norm(expected)
    return result, float(error)


def _dense(name: str, device: torch.device, folder: Path) -> assay.Result:
    """A segmenter or a detector, scored against its own answers."""
    module = torchvision.models.get_model(name, weights_backbone=None, num_classes=CLASSES)
    images = torch.stack([torchvision.transforms.functional.to_tensor(crop(at, 160, 200)) for at in range(PICTURES)])
    _settle(module, images)
    with torch.no_grad():
        outputs = module(images)
    if isinstance(outputs, list):
        truth = [{key: own[key][:3] for key in ("boxes", "labels")} for own in outputs]
        result = _resumed(module, (images, truth), device, folder)
        assert result.metrics["ar100"] > 0.9
        return result
    result = _resumed(module, (images, outputs["out"].argmax(1)), device, folder)
    assert result.metrics["dice"] > 0.999
    return result


def run(device: torch.device) -> Iterator[Row]:
    transformers.logging.disable_progress_bar()
    libraries = {
        "timm": (_timm, TIMM),
        "torchvision": (_torchvision, TORCHVISION),
        "transformers": (_transformers, TRANSFORMERS),
    }
    for library, (build, names) in libraries.items():
        errors, results = [], []
        for name in names:
            torch.manual_seed(0)
            with TemporaryDirectory() as scratch:
                result, error = _classifier(build(name), device, Path(scratch))
            # transformers resizes with other rounding, which untrained networks magnify.
            assert error < (0.2 if library == "transformers" else 1e-3), (name, error)
            errors.append(error)
            results.append(result)
        for name in DENSE if library == "torchvision" else ():
            torch.manual_seed(0)
            with TemporaryDirectory() as scratch:
                results.append(_dense(name, device, Path(scratch)))
        speedups = [result.settings.get("speedups") or "" for result in results]
        yield {
            "library": library,
            "architectures": len(results),
            "channels-last": sum("channels-last" in each for each in speedups),
            "batch norms folded": sum("folded" in each for each in speedups),
            "largest relative error of the logits": f"{max(errors):.0e}",
        }
