"""What only the simulation can count or stage: waits for the GPU, batch shapes, and the choices of dtype="auto"."""

from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch import nn

from assay import Engine, Model
from assay.models import fusion, tuning
from assay.models.adapters import detr, yolo
from assay.models.network import Network
from assay.runner import buffer, pilot
from assay_kernels.fused_convolution import fused_convolution
from tests import toys
from tests.simulated_gpu import rules, streams

pytestmark = pytest.mark.gpu


def waits_of(work):
    streams.waits.clear()
    work()
    return streams.waits.copy()


def assert_no_wait_for_each_batch(run):
    """`run` takes a number of batches. Setting up and finishing may wait, the same for any number."""
    run(2)
    few, many = waits_of(lambda: run(3)), waits_of(lambda: run(9))
    assert few and (many - few).total() <= 1, many - few


@pytest.fixture(autouse=True)
def records_leave_after_every_batch(monkeypatch):
    monkeypatch.setattr(buffer, "FLUSH_SECONDS", 0)


@pytest.mark.parametrize("dtype", ["float32", "screened"])
@pytest.mark.parametrize("from_files", [False, True])
def test_a_classifiers_loop_never_waits(dtype, from_files, tmp_path, monkeypatch):
    monkeypatch.setattr(pilot, "PASSES", 15)
    monkeypatch.setattr(tuning, "LEAST_CALLS", 1000)

    def run(batches):
        toys.write_folder(folder := tmp_path / str(batches), count=4 * batches)
        model = Model(toys.Coarse(), classes=toys.NAMES, mean=0, std=1)
        data, plan = folder if from_files else toys.images(4 * batches), ["gaussian_noise", "fog", "motion_blur"]
        assert Engine(batch_size=4, dtype=dtype).sweep(model, data, plan, pictures=False).settings["dtype"] == dtype

    assert_no_wait_for_each_batch(run)


def heads(x):
    return x.flatten(1)[:, :480].view(len(x), 80, 6).repeat(1, 2, 1)[:, :84]


@pytest.mark.parametrize("kind", ["dicts", "yolo", "detr"])
def test_a_detectors_loop_never_waits(kind, monkeypatch):
    def dicts(x):
        return [
            {"boxes": own[:, :4].cumsum(1) * 5, "scores": own[:, 4], "labels": own[:, 5].long()} for own in heads(x)
        ]

    functions = {
        "dicts": dicts,
        "yolo": lambda x: torch.cat([30 * heads(x)[..., :4], heads(x)[..., 4:]], dim=2).mT,
        "detr": lambda x: SimpleNamespace(logits=heads(x)[..., 3:], pred_boxes=heads(x)[..., :4]),
    }
    detectors = {"yolo": yolo.yolo_detector((64, 64), 2, None), "detr": yolo.Detector(decode=detr.best_class)}
    network = Network(
        name=kind, function=functions[kind], task="detection", detector=detectors.get(kind), knows_normalisation=True
    )
    monkeypatch.setattr("assay.tasks.registry.load_network", lambda model, *rest: (network, model))

    def run(batches):
        Engine(batch_size=4).sweep(dicts, toys.images(4 * batches, (64, 64))[0], "occlusion", pictures=False)

    assert_no_wait_for_each_batch(run)


@pytest.mark.parametrize("attack", ["pgd", "apgd", "square"])
def test_attacks_wait_once_in_several_steps_on_few_shapes(attack):
    sizes, brightest, data = [], toys.Brightest(), toys.images(100)

    def model(x):
        sizes.extend([len(x)] * (not toys.is_probe()))
        return brightest.to(x.device)(x)

    def sweep(device):
        plan = {attack: [0.002, 0.005, 0.01]}
        return Engine(device).sweep(Model(model, mean=0, std=1), data, plan, attack_steps=30, attack_queries=30)

    expected = sweep("cpu").samples
    assert len(set(sizes)) > 3
    sizes.clear()
    streams.waits.clear()
    pd.testing.assert_frame_equal(sweep("cuda").samples, expected, atol=1e-4)
    assert sum(count for place, count in streams.waits.items() if "arena" in place) < len(sizes) / 4
    assert set(sizes) <= {1, 8, 16, 32, 64, 100}


class Reading(toys.Coarse):
    """A graph could not replay its look at a value."""

    def forward(self, x):
        return super().forward(x if x.max() > 0 else -x)


@pytest.mark.parametrize(
    ("model", "speed", "dtype", "speedups"),
    [
        (toys.Coarse, {"float16": 0.3, "graph": 0.5}, "screened", "weights cast once, CUDA graph"),
        (toys.Coarse, {"graph": 0.5}, "float32", "CUDA graph"),
        (toys.Coarse, {"float16": 0.3}, "screened", "weights cast once"),
        (toys.Coarse, {"float16": 0.3, "fused": 0.5}, "screened", "weights cast once, convolutions fused"),
        (toys.Coarse, {"fused": 0.5, "graph": 0.2}, "float32", "convolutions fused, CUDA graph"),
        (Reading, {"fused": 0.5, "graph": 0.2}, "float32", None),
    ],
)
def test_auto_keeps_what_is_faster(model, speed, dtype, speedups, monkeypatch):
    now, replay, convolve, used = [0.0], rules.Graph.replay, nn.Conv2d.forward, Counter()

    def tick(way, tensor):
        used[way] += 1
        now[0] += 1e-3 * speed.get(way, 1) * (speed.get("float16", 1) if tensor.dtype == torch.float16 else 1)

    def convolving(layer, x):
        tick("plain", layer.weight)
        return convolve(layer, x)

    def fusing(images, *rest):
        tick("fused", images)
        return fused_convolution(images, *rest)

    def replaying(graph):
        tick("graph", graph.operations[-1][-1])
        replay(graph)

    monkeypatch.setattr(fusion, "fused_convolution", fusing)
    monkeypatch.setattr("assay.core.devices.time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(nn.Conv2d, "forward", convolving)
    monkeypatch.setattr(rules.Graph, "replay", replaying)
    monkeypatch.setattr(tuning, "LEAST_CALLS", 20)
    auto, plain = (
        Engine(dtype=each, batch_size=20).sweep(model(), toys.images(110), "gaussian_noise")
        for each in ("auto", "float32")
    )
    assert (
        auto.samples["prediction"].equals(plain.samples["prediction"]) and plain.settings["speedups"] == "channels-last"
    )
    assert (auto.settings["dtype"], auto.settings["speedups"]) == (
        dtype,
        ", ".join(filter(None, ["channels-last", speedups])),
    )
    ways = (way for way in ("graph", "fused") if way in (speedups or ""))
    assert used[next(ways, "plain")] > 25 and all(used[way] < 25 for way in ways)


@pytest.mark.parametrize(("seconds", "wrong", "compiled"), [(0.1, 0, False), (10, 0, True), (10, 5, False)])
def test_auto_compiles_a_long_job_if_the_outputs_stay(seconds, wrong, compiled, monkeypatch):
    times = iter([seconds, seconds / 2] if seconds > 1 and not wrong else [seconds])
    monkeypatch.setattr(tuning, "seconds_per_call", lambda *arguments: next(times, 100))
    monkeypatch.setattr(tuning, "fuse_convolutions", lambda traced: 0)
    monkeypatch.setattr(torch, "compile", lambda module, dynamic: lambda x: module(x) * (1 + wrong))
    result = Engine(batch_size=2).evaluate(toys.Brightest(), toys.images(130))
    assert ("compiled" in result.settings["speedups"]) == compiled


def test_a_short_job_is_not_tuned():
    assert Engine().sweep(toys.Coarse(), toys.images(30)).settings["speedups"] == "channels-last"


@pytest.mark.parametrize("kind", ["numpy", "cpu tensor", "cpu model"])
def test_models_that_stay_on_the_host(kind):
    def hosted(module):
        if kind == "cpu model":
            return lambda x: module(torch.from_numpy(x.numpy()))
        return lambda x: module(x.cpu()).numpy() if kind == "numpy" else module(x.cpu())

    jobs = [
        (toys.Brightest().eval(), {}, toys.images(), ["square", "fog"]),
        (toys.bright_pixels, {"task": "segmentation", "patch": 12}, toys.blobs(4), ["square"]),
    ]
    for module, options, data, plan in jobs:
        got, expected = (
            Engine(device).sweep(Model(hosted(module), **options), data, plan, attack_queries=5)
            for device in ("auto", "cpu")
        )
        assert got.settings["device"] == "cuda:0" and got.table["value"].equals(expected.table["value"])


def test_expanded_tensors_reach_the_gpu():
    pixels = torch.rand(6, 3, 1, 1).expand(-1, -1, 8, 8)
    result = Engine().evaluate(lambda x: torch.tensor([5.0, 0, 0]).expand(len(x), 3), (pixels, [0, 1] * 3))
    assert result.metrics["accuracy"] == 0.5


def test_cudnn_does_not_time_its_algorithms_and_is_put_back(monkeypatch):
    seen = set()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    Engine().evaluate(lambda x: seen.add(torch.backends.cudnn.benchmark) or x.mean((2, 3)), toys.images())
    assert seen == {False} and torch.backends.cudnn.benchmark
