"""The GPU's path through a batch, on meta tensors: they hold no data, so bringing any value to the host fails."""

import traceback

import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from assay import Engine, Model
from assay.data.batch import Batch
from assay.runner.evaluation import Evaluation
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


def step_of(evaluation, forward):
    members, request = [Member(forward, evaluation.task)], evaluation.request
    return Step(
        members=members,
        prepare=evaluation.prepare,
        loader=evaluation.loader,
        plan=request.plan,
        seed=0,
        effort=request.effort,
    )


@pytest.mark.parametrize(("suite", "task"), [("imagenet-c", None), ("ct", None), ("mri", "multilabel")])
def test_a_step_reads_no_value_and_has_no_loop_over_images(suite, task, monkeypatch):
    launches = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda *arguments: launches.append(1))
    tensor = torch.tensor  # Given a device, it copies without the dispatcher's knowledge.
    monkeypatch.setattr(torch, "tensor", lambda data, device="cpu", **options: tensor(data, **options).to(device))
    model, engine = Model(timm.create_model("test_resnet", num_classes=3).to(META), size=64, task=task), Engine("cpu")
    labels = [[0, 1, 0] if task else 1] * 40
    request, _ = engine._planned(model, (torch.zeros(40, 3, 64, 64), labels), suite)
    evaluation, costs = Evaluation(request, engine._settings), []
    with torch.no_grad(), evaluation.network.running(META, torch.float32) as forward:
        step = step_of(evaluation, forward)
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
    assert len(records) == len(evaluation.conditions) and all(
        column.is_meta for record in records for column in record.values()
    )
    assert costs[1] == costs[2]


@pytest.mark.parametrize("name", ["gaussian_noise", "salt_and_pepper", "occlusion"])
def test_a_kernel_writes_the_models_input_itself(name, monkeypatch):
    written = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda kernel, arguments, _: written.append(arguments[0]))
    seen, engine = [], Engine("cpu")
    request, _ = engine._planned(lambda x: seen.append(x) or x.mean((2, 3)), torch.zeros(2, 3, 8, 8), name)
    evaluation = Evaluation(request, engine._settings)
    with evaluation.network.running(META, torch.float32) as forward:
        list(step_of(evaluation, forward)(Batch(np.arange(2), torch.empty(2, 3, 8, 8, dtype=torch.uint8, device=META))))
    assert len(written) == 5 and all(ours is theirs for ours, theirs in zip(written, seen[1:], strict=True))
