import json
import time

import numpy as np
import pandas as pd
import pytest
import torch

import assay
from assay import Data, Engine, InputError, Model
from assay.runner import catalogue
from tests import toys


def test_a_tolerance_stops_early_on_a_fair_sample(tmp_path):
    pixels, labels = toys.images(3000, (4, 4))
    labels[:1000] = (labels[:1000] + 1) % 3  # Taking the data in its own order would show these alone.
    whole = Engine().sweep(toys.Brightest(), (pixels, labels), "gaussian_noise")
    part = Engine().sweep(toys.Brightest(), (pixels, labels), "gaussian_noise", tmp_path, tolerance=0.04)
    assert 400 < part.metrics["images_used"] == part.settings["samples"] < 800
    assert (part.table["high"] - part.table["low"]).max() <= 0.08 and "of 3,000 images" in str(part)
    assert (part.table["value"] - whole.table["value"]).abs().max() < 0.06
    again = Engine(batch_size=7).sweep(toys.Brightest(), (pixels, labels), "gaussian_noise", tolerance=0.04)
    pd.testing.assert_frame_equal(again.table, part.table)
    assert Engine().sweep(toys.Brightest(), (pixels[:300], labels[:300]), tolerance=0.001).metrics["images_used"] == 300


def test_a_subset_is_seeded_and_keeps_groups_whole():
    def chosen(seed, **options):
        return Engine(seed=seed).evaluate(toys.Brightest(), Data(toys.images(60), **options), samples=10).samples

    assert chosen(0)["id"].tolist() == chosen(0)["id"].tolist() != chosen(1)["id"].tolist()
    assert len(chosen(0)) == 10 and chosen(0, groups=np.arange(60) % 15)["group"].value_counts().tolist() == [4] * 3


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_lower_precision_states_its_agreement(device, dtype):
    model, data = torch.nn.Sequential(toys.Brightest(), torch.nn.Linear(3, 3)), toys.images(60)
    model[1].weight.data, model[1].bias.data = torch.eye(3), torch.full((3,), 4000.0)
    plain, low = (Engine(device, dtype=each).evaluate(model, data) for each in ("float32", dtype))
    assert low.metrics["float32_agreement"] == (plain.samples["prediction"] == low.samples["prediction"]).mean() < 0.99
    assert "float32_agreement" not in plain.metrics and "plain float32" in str(low)


@pytest.mark.slow
def test_compiling_states_its_agreement(device):
    model, data = toys.Brightest(), toys.images(8)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled = Engine(device, compile=True).sweep(model, data, "occlusion")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > graphs and model.training
    assert compiled.metrics == Engine(device).sweep(model, data, "occlusion").metrics | {"float32_agreement": 1}


def test_a_profile_finds_the_slow_stage(device, tmp_path, monkeypatch):
    """The clock is simulated, so nothing here depends on the machine's speed."""
    now = [0.0]

    def spend(seconds, value):
        now[0] += seconds * len(value)
        return value

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    assay.register("slow", lambda images, _: spend(0.3, images), severities=[1, 2])
    result = Engine(device, batch_size=4).profile(
        lambda x: spend(0.1, x).mean((2, 3)),
        toys.images(),
        ["slow", "occlusion"],
        tmp_path / "run",
        trace=tmp_path / "t.json",
    )
    seconds = result.table.set_index("stage")["seconds"]
    assert seconds.index.tolist() == ["decode", "transfer", "slow", "occlusion", "model", "metrics"]
    assert seconds[["slow", "model"]].tolist() == pytest.approx([16 * 0.6, 16 * 0.8])
    assert seconds.sum() == pytest.approx(result.metrics["staged_seconds"])
    assert result.metrics["share_of_bare"] == pytest.approx(0.8 / 1.4) and result.metrics["peak_memory_mb"] > 0
    assert "bottleneck is model" in str(assay.load(tmp_path / "run")) and "Where the time goes" in result.html()
    assert {"slow", "decode"} <= {
        event["name"] for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    }
    with pytest.raises(InputError, match="exists already"):
        Engine().profile(toys.Brightest(), toys.images(), trace=tmp_path / "t.json")


def test_gates(tmp_path, cli):
    toys.write_folder(tmp_path, count=60)
    result = Engine().sweep(Model(toys.Brightest(), classes=toys.NAMES), tmp_path)
    mpc, worst = result.metrics["mpc"], result.table["low"][5]
    assert result.metrics["mpc_low"] < mpc < result.metrics["mpc_high"] and result.metrics["robustness_low"] < 2

    def code(*gates, job="sweep"):
        return cli(
            job,
            f"{toys.__file__}:build",
            tmp_path,
            "--classes",
            "red,green,blue",
            *(f"--require={gate}" for gate in gates),
        )[0]

    assert code(f"mpc >= {mpc}", "flatness/occlusion>0", f"gaussian_noise@5.low<={worst}", "clean_low>.1") == 0
    assert code(f"mpc>{mpc}") == code("clean>0", f"mpc.low>={mpc}") == code("accuracy.high<1e-1", job="evaluate") == 1
    assert code("mpc=1") == code("mcp>0") == code("f1.low>0", job="evaluate") == 2
