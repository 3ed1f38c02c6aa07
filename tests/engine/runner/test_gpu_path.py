"""The GPU's path through a batch, on meta tensors: they hold no data, so bringing any value to the host fails."""

import traceback

import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from assay import Engine, Model
from assay.data.batch import Batch
from assay.jobs.sweep import plan_sweep
from assay.models.prepare import PreparedModel
from assay.runner.loading import open_loader
from assay.runner.options import RunOptions
from assay.runner.step import Member, Step

META = torch.device("meta")


class Counting(TorchDispatchMode):
    """Counts operations, and refuses copies to the device that would wait for its queue."""

    operations = 0

    def __init__(self, warm):
        super().__init__()
        self._warm = warm

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.operations += 1
        result = function(*arguments, **options or {})
        copied = function is torch.ops.aten._to_copy.default and arguments[0].is_cpu and result.is_meta
        if self._warm and copied:
            assert any(frame.name == "send" for frame in traceback.extract_stack())
        return result


def step_of(model, data, perturbations):
    """Meta tensors give no outputs to probe, so the model is taken as it is."""
    settings = Engine("cpu")._settings
    request, _ = plan_sweep(model, data, perturbations, RunOptions(), settings)
    network, task = request.open_model(settings)
    member = Member(model=PreparedModel(network=network, function=network.function, channels_last=True), task=task)
    loader = open_loader(request.source, network.preprocessing, settings)
    return Step(members=[member], loader=loader, resize=lambda pixels: pixels, plan=request.plan)


@pytest.mark.parametrize(("suite", "task"), [("imagenet-c", None), ("ct", None), ("mri", "multilabel")])
def test_a_step_reads_no_value_and_has_no_loop_over_images(suite, task, monkeypatch):
    launches = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda *arguments: launches.append(1))
    tensor = torch.tensor  # Given a device, it copies without the dispatcher's knowledge.
    monkeypatch.setattr(torch, "tensor", lambda data, device="cpu", **options: tensor(data, **options).to(device))
    model = Model(timm.create_model("test_resnet", num_classes=3).to(META).eval(), size=64, task=task)
    labels = [[0, 1, 0] if task else 1] * 40
    step, costs = step_of(model, (torch.zeros(40, 3, 64, 64), labels), suite), []
    with torch.no_grad():
        for count in (2, 2, 40):  # The first makes the tables.
            launches.clear()
            with Counting(warm=bool(costs)) as counting:
                records = list(
                    step(
                        Batch(
                            np.arange(count),
                            torch.empty(count, 3, 64, 64, dtype=torch.uint8, device=META),
                            labels[:count],
                        )
                    )
                )
            costs.append((counting.operations, len(launches)))
    assert len(records) == 1 + sum(len(series.strengths) for series in step.plan) and all(
        column.is_meta for record in records for column in record.values()
    )
    assert costs[1] == costs[2]


@pytest.mark.parametrize("name", ["gaussian_noise", "salt_and_pepper", "occlusion"])
def test_a_kernel_writes_the_models_input_itself(name, monkeypatch):
    written = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda kernel, arguments, _: written.append(arguments[0]))
    seen = []
    step = step_of(lambda x: seen.append(x) or x.mean((2, 3)), torch.zeros(2, 3, 8, 8), name)
    list(step(Batch(np.arange(2), torch.empty(2, 3, 8, 8, dtype=torch.uint8, device=META))))
    assert len(written) == 5 and all(ours is theirs for ours, theirs in zip(written, seen[1:], strict=True))
