"""Screening gives float32's predictions, also where plain float16 does not."""

import pandas as pd
import pytest
import torch
from torch import nn

import assay
from assay import Data, Engine, Model
from assay.runner import buffer, pilot, recheck
from assay.store import parts
from tests import rank_jobs, ranks, toys

DECIDED = ["id", "perturbation", "severity", "prediction", "correct"]
PLAN = ["gaussian_noise", "contrast", "fog", "occlusion"]


def assert_same_decisions(got, expected):
    pd.testing.assert_frame_equal(got.samples[DECIDED], expected.samples[DECIDED])
    assert got.samples.columns.equals(expected.samples.columns) and got.metrics == expected.metrics


def changed_by_float16(model, data, plan, expected):
    return (
        Engine(dtype="float16").sweep(model, data, plan).samples["prediction"] != expected.samples["prediction"]
    ).sum()


def screened_and_exact(model, data, plan=PLAN, device="auto", **options):
    return (Engine(device, dtype=dtype).sweep(model, data, plan, **options) for dtype in ("screened", "float32"))


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("resnet18.a1_in1k", 128),
        ("mobilenetv3_small_100.lamb_in1k", 32),
        ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 128),
    ],
)
def test_real_models_on_photos(shared, name, step, monkeypatch):
    monkeypatch.setattr(pilot, "PASSES", 24)
    monkeypatch.setattr(recheck, "_LEAST_AUDITED", 4)
    data = Data(pd.read_csv(shared / "photos/labels.csv")[["path", "label"]][::step], root=shared / "photos")
    plan = {name: [2, 4] for name in ("glass_blur", "snow", "fog", "frost", "elastic_transform", "jpeg_compression")}
    screened, exact = screened_and_exact(f"timm:{name}", data, plan, pictures=False)
    assert_same_decisions(screened, exact)
    assert 0 < screened.settings["screening"]["largest_error"] < screened.settings["screening"]["bound"] < 1
    assert (
        screened.settings["screening"]["share_rechecked"] < 0.4 and "weights cast once" in screened.settings["speedups"]
    )


@pytest.mark.parametrize("labelled", [True, False])
def test_close_decisions_are_made_again(device, labelled):
    pixels, labels = toys.images(400)
    model, data = toys.Coarse(), (pixels, labels) if labelled else pixels
    screened, exact = screened_and_exact(model, data, device=device)
    assert_same_decisions(screened, exact)
    assert changed_by_float16(model, data, PLAN, exact) > 10
    assert screened.settings["dtype"] == "screened" and 0.03 < screened.settings["screening"]["share_rechecked"] < 0.4
    assert exact.settings["dtype"] == "float32" and exact.settings["screening"] is None


@pytest.mark.parametrize(("outputs", "threshold"), [("logits", 0.5), ("logits", 0.7), ("probabilities", 0.3)])
def test_one_output_and_a_threshold(outputs, threshold):
    coarse, squash = toys.Coarse(), torch.sigmoid if outputs == "probabilities" else torch.clone
    model = Model(lambda x: squash(coarse(x)[:, :2].diff(dim=1)), outputs=outputs)
    screened, exact = screened_and_exact(model, toys.images(400, classes=2), threshold=threshold)
    assert_same_decisions(screened, exact)
    assert screened.settings["screening"]["share_rechecked"] < 0.5


class Overflowing(nn.Module):
    """The brightest pixels, which only noise makes, pass float16's greatest number."""

    def __init__(self):
        super().__init__()
        self.up, self.brightest = nn.Conv2d(3, 3, 1, bias=False), toys.Brightest()
        self.up.weight.data = 60_000 * torch.eye(3)[:, :, None, None]

    def forward(self, x):
        return self.brightest(self.up(1.2 * x) / 60_000 / 1.2)


def test_a_model_that_overflows():
    model, data = Overflowing(), toys.images(100)
    screened, exact = screened_and_exact(model, data)
    assert_same_decisions(screened, exact)
    assert screened.settings["dtype"] == "screened" and changed_by_float16(model, data, PLAN, exact) > 100


class Deteriorating(toys.Brightest):
    """Its float16 answers are good for the pilot and for the first passes, and then go astray."""

    def __init__(self, good, size):
        super().__init__()
        self.passes, self.good, self.size = [0], good, size

    def forward(self, x):
        scores = super().forward(x)
        if scores.dtype == torch.float16:
            self.passes[0] += len(x)
            return scores + self.size * (self.passes[0] > self.good) * torch.eye(3, device=x.device)[0]
        return scores


@pytest.mark.parametrize(("size", "most"), [(0.2, 0.5), (50, 1)])
def test_errors_that_grow_midway(size, most):
    data = toys.images(400)
    screened, exact = screened_and_exact(Deteriorating(5000, size), data)
    assert_same_decisions(screened, exact)
    figures = screened.settings["screening"]
    assert figures["bound"] > figures["largest_error"] > 0.9 * size and most / 5 < figures["share_rechecked"] <= most
    assert changed_by_float16(Deteriorating(5000, size), data, PLAN, exact) > 10


def test_float32_runs_where_screening_cannot_help():
    data = toys.images(60)
    for model, options in [
        (Deteriorating(0, 50), {}),
        (toys.Coarse(), {"metric": "auc"}),
        (toys.Coarse(), {"tolerance": 0.2}),
    ]:
        screened, exact = screened_and_exact(model, data, **options)
        pd.testing.assert_frame_equal(screened.samples, exact.samples, check_exact=True)
        assert screened.settings["dtype"] == "float32"
    assert Engine("cpu").sweep(toys.Coarse(), data).settings["dtype"] == "float32"


def test_clean_data_and_attacks_stay_in_float32():
    screened, exact = screened_and_exact(toys.Coarse(), toys.images(60), ["fgsm", "fog", "square"], attack_queries=20)
    assert_same_decisions(screened, exact)
    ours, theirs = (each.samples.query("perturbation != 'fog'") for each in (screened, exact))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_each_compared_model_is_screened_by_itself():
    models, data = {"coarse": toys.Coarse(), "astray": Deteriorating(0, 50)}, toys.images(200)
    screened, exact = (Engine(dtype=dtype).compare(models, data, PLAN) for dtype in ("screened", "float32"))
    pd.testing.assert_frame_equal(screened.samples[DECIDED], exact.samples[DECIDED])
    assert screened.settings["screening"]["coarse"] and not screened.settings["screening"]["astray"]


@pytest.mark.parametrize("then", ["screened", "float32"])
@pytest.mark.parametrize("stopped_in", ["step", "recheck"])
def test_a_stopped_run_carries_on_with_either_dtype(then, stopped_in, tmp_path, monkeypatch):
    model, data, calls = toys.Coarse(), toys.images(200), []
    owner, name = (recheck, "_decisions") if stopped_in == "recheck" else (recheck.Step, "__call__")
    original = getattr(owner, name)

    def stopping(*arguments):
        calls.extend([1] * (not toys.is_probe()))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(buffer, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(parts, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(owner, name, stopping)
    with pytest.raises(KeyboardInterrupt):
        Engine(dtype="screened", batch_size=20).sweep(model, data, PLAN, tmp_path)
    assert list(tmp_path.glob(f"parts/{int(stopped_in == 'recheck')}/*.parquet"))
    Engine(dtype=then).sweep(model, data, PLAN, tmp_path)
    assert_same_decisions(assay.load(tmp_path), Engine(dtype="float32").sweep(model, data, PLAN))


def test_ranks_share_the_rechecks():
    expected = Engine("cpu").sweep(toys.Coarse(), toys.images(200), PLAN)
    for result in ranks.results(2, rank_jobs.screened_sweep, PLAN):
        assert_same_decisions(result, expected)
        assert result.settings["screening"]["share_rechecked"] < 0.4
