"""The GPU's path through a batch, on meta tensors: they hold no data, so bringing any value to the host fails."""

import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from assay import Engine, Model
from assay.data.batch import Batch
from assay.jobs.step import Member, Step
from assay.jobs.trial import Trial

META = torch.device("meta")


class Counting(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.operations += 1
        return function(*arguments, **options or {})


@pytest.mark.parametrize(("suite", "task"), [("imagenet-c", None), ("ct", None), ("mri", "multilabel")])
def test_a_step_reads_no_value_and_has_no_loop_over_images(suite, task, monkeypatch):
    launches = []
    monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu" if tensor.is_meta else "cpu")
    monkeypatch.setattr("assay_kernels.gpu.launch.start", lambda *arguments: launches.append(1))
    model, engine = Model(timm.create_model("test_resnet", num_classes=3).to(META), size=64, task=task), Engine("cpu")
    labels = [[0, 1, 0] if task else 1] * 40
    request, _ = engine._planned(model, (torch.zeros(40, 3, 64, 64), labels), suite)
    trial, costs = Trial(request, engine._settings), []
    with torch.no_grad(), trial.network.running(META, torch.float32) as forward:
        members = [Member(forward, trial.task)]
        step = Step(
            members=members, prepare=trial.prepare, feed=trial.feed, plan=request.plan, seed=0, effort=request.effort
        )
        for count in (2, 2, 40):  # The first makes the tables.
            launches.clear()
            with Counting() as counting:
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
    assert len(records) == len(trial.conditions) and all(
        column.is_meta for record in records for column in record.values()
    )
    assert costs[1] == costs[2]
