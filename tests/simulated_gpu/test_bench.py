"""The GPU's benchmarks run to their end, on the smallest of inputs. Their times mean nothing here."""

import pytest
import torch

from bench import gpu_evaluate, gpu_sweep


@pytest.mark.gpu
def test_the_gpu_rows_are_made(monkeypatch):
    for name, value in {"IMAGES": 4, "BATCH": 4, "SIZE": 32, "WORKERS": 0}.items():
        monkeypatch.setattr(gpu_sweep, name, value)
    monkeypatch.setattr(gpu_sweep, "CASES", [("test_resnet", "auto", 1), ("test_resnet", "float16", 1)])
    monkeypatch.setattr(gpu_evaluate, "IMAGES", 8)
    monkeypatch.setattr(gpu_evaluate, "MODELS", ["test_resnet"])
    monkeypatch.setattr(gpu_evaluate, "choose_loader", lambda *arguments: "pillow")
    device = torch.device("cuda", 0)
    assert [row["dtype"] for row in gpu_sweep.run(device)] == ["auto", "float16"]
    assert [row["same predictions with Pillow"] for row in gpu_evaluate.run(device)] == ["100.0%"]
