"""Whether screening gives float32's predictions, on the test data's photos under all of ImageNet-C.

Most CPUs are slow at float16, so this takes an hour or more on one.
"""

from collections.abc import Iterator

import pandas as pd
import torch

import assay
from bench.inputs import test_data
from bench.timing import Row

MODELS = "mobilenetv3_small_100.lamb_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "resnet18.a1_in1k"


def run(device: torch.device) -> Iterator[Row]:
    photos = test_data("photos")
    data = assay.Data(pd.read_csv(photos / "labels.csv")[["path", "label"]], root=photos)
    for model in MODELS:
        screened, exact = (
            assay.Engine(device, dtype=dtype).sweep(f"timm:{model}", data, "imagenet-c", pictures=False)
            for dtype in ("screened", "float32")
        )
        figures = screened.settings["screening"]
        yield {
            "model": model,
            "passes": f"{len(exact.samples):,}",
            "predictions that differ": (screened.samples["prediction"] != exact.samples["prediction"]).sum(),
            "rechecked": f"{figures['share_rechecked']:.1%}",
            "bound": figures["bound"],
            "largest error": figures["largest_error"],
        }
