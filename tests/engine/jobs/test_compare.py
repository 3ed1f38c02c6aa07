import runpy
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file
from scipy import special
from sklearn import metrics as sk
from torch import nn
from torchmetrics.functional.classification import multiclass_calibration_error

import assay
from assay import Data, Engine, InputError, Model
from assay.data.decode.jpeg_png import EncodedImage
from assay.metrics.comparison import Blend, pareto
from tests import toys
from tests.conftest import ROOT


def test_the_worked_example():
    values = Blend.of(None, None)(np.array([0.9, 0.8, 0.7, 0.95]))
    assert values == pytest.approx({"sum": 0.8375, "std": 0.096014, "L": 0.789493}, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=8))
def test_the_pareto_front_against_a_plain_loop(points):
    expected = [
        not any(m <= size and q >= score and (m, q) != (size, score) for m, q in points) for size, score in points
    ]
    assert pareto(*np.array(points, float).T).tolist() == expected


@pytest.mark.slow
def test_the_ct_example_from_the_command_line(shared, cli, tmp_path, monkeypatch):
    script, table, names = ROOT / "docs/ct_example.py", shared / "ct_lung/labels.csv", ["tiny", "small", "large"]
    monkeypatch.setattr(sys, "argv", ["", str(table), str(tmp_path / "nets"), "--epochs", "8"])
    with torch.random.fork_rng():
        example = runpy.run_path(str(script), run_name="__main__")
    models = [f"{script}:{name}" for name in names] + [
        f"--weights={tmp_path}/nets/{name}.safetensors" for name in names
    ]
    options = "--split", "test", "--column", "group=block"
    assert cli("compare", *models, "--data", table, *options, "--out", tmp_path / "run")[0] == 0
    rows, got = pd.read_csv(table).query("split == 'test'"), assay.load(tmp_path / "run")
    images = np.stack(
        [Image.open(table.parent / path).resize((64, 64), Image.Resampling.BILINEAR) for path in rows["path"]]
    )
    truth = rows["label"].map(example["CLASSES"].index).to_numpy()
    for name, row in got.table.set_index("model").iterrows():
        network = example[name]().module.eval()
        network.load_state_dict(load_file(tmp_path / f"nets/{name}.safetensors"))
        logits = np.stack(got.samples.query("model == @name")["scores"])
        np.testing.assert_allclose(logits, network(torch.tensor(images[:, None]) / 255).detach(), atol=1e-4)
        chances, called = special.softmax(logits.astype(float), axis=1), logits.argmax(axis=1)
        four = [
            sk.accuracy_score(truth, called),
            *sk.precision_recall_fscore_support(truth, called, average="macro", zero_division=0)[:2],
        ]
        four.append(sk.roc_auc_score(truth, chances, multi_class="ovr"))
        negatives = sk.multilabel_confusion_matrix(truth, called)[:, 0]
        expected = [
            *four,
            np.mean(four) - np.std(four) / 2,
            sk.brier_score_loss(truth, chances),
            np.mean(negatives[:, 0] / negatives.sum(1)),
        ]
        assert row[["accuracy", "precision", "recall", "auc", "L", "brier", "specificity"]].tolist() == pytest.approx(
            expected, abs=1e-9
        )
        assert row["ece"] == pytest.approx(
            multiclass_calibration_error(torch.tensor(chances), torch.tensor(truth), 3).item(), abs=1e-5
        )
        assert row["parameters"] == sum(map(torch.numel, network.parameters())) and row["latency_ms"] > 0
        assert (got.tables[f"confusion/{name}"].to_numpy() == sk.confusion_matrix(truth, called)).all()
    assert got.table["accuracy"].max() > 0.55
    sweep = models[0], models[3], table, *options, "-p", "ct", "-p", "adversarial", "--samples", 20, "--attack-steps", 5
    assert cli("sweep", *sweep, "--out", tmp_path / "sweep")[0] == 0
    assert assay.load(tmp_path / "sweep").table["perturbation"].nunique() == 14


def test_a_tie_is_a_tie_and_a_lead_is_a_lead():
    generator, labels = np.random.default_rng(0), np.arange(400) % 2
    shared = generator.normal(size=400)
    margins = {
        "<a>": shared + 2 * labels - 1,
        "twin": shared + 2 * labels - 1 + generator.normal(0, 0.1, 400),
        "=worse/x": shared + labels - 0.5,
    }
    models = {name: toys.lookup(margin[:, None])[0] for name, margin in margins.items()}
    result = Engine().compare(models, (toys.lookup(shared)[1], labels))
    pairs = result.tables["differences"].query("metric == 'auc'")
    assert pairs["tie"].tolist() == [True, False, False] and result.table["ties_best"].tolist() == [True, True, False]
    assert pairs["high"].iloc[0] - pairs["low"].iloc[0] < (result.table["auc_high"] - result.table["auc_low"]).min() / 4
    called = margins["twin"] > 0
    assert result.metrics["specificity/twin"] == sk.recall_score(labels, called, pos_label=0)
    assert result.metrics["sensitivity/twin"] == sk.recall_score(labels, called)
    assert result.metrics["parameters/twin"] is None and "cannot tell" in str(result) and "<a>" not in result.html()


def test_models_of_any_size_share_one_decoding_and_score_as_they_do_alone(tmp_path, monkeypatch):
    toys.write_folder(tmp_path / "data", count=30)
    net = toys.Brightest()
    models = {
        "a/1": Model(net, size=8, classes=toys.NAMES),
        "b": Model(lambda x: net(x).flip(1), size=8, mean=0.01, std=1, classes=toys.NAMES[::-1]),
        "c": Model(toys.Brightest(), size=16, resize=18, classes=toys.NAMES),
    }
    models = {name: Model(model, mean=model.mean or 0, std=model.std or 1) for name, model in models.items()}
    decoded, decode = [], EncodedImage.decode
    monkeypatch.setattr(EncodedImage, "decode", lambda file: decoded.append(file.encoded) or decode(file))
    plain = Engine(batch_size=4, dtype="float32", loader="pillow")
    plain.compare(models, tmp_path / "data", ["quick", "pgd"], tmp_path / "run", run_id="1")
    assert len(decoded) == 30 + 3 * len(models)  # Two more each for the probes, and one for latency.
    assert all(part.training for part in net.modules())
    result = assay.load(tmp_path / "run")
    for name, model in models.items():
        alone = plain.sweep(model, tmp_path / "data", ["quick", "pgd"])
        assert result.tables["conditions"].query("model == @name")["value"].tolist() == alone.table["value"].tolist()
        assert [result.metrics[f"{key}/{name}"] for key in ("mpc", "robustness", "mpc_low")] == [
            alone.metrics[key] for key in ("mpc", "robustness", "mpc_low")
        ]
    with pytest.raises(InputError, match="differs in k"):
        plain.compare(models, tmp_path / "data", ["quick", "pgd"], tmp_path / "run", run_id="1", k=0.1)


def test_parameters_by_layer_in_torch_and_onnx(tmp_path):
    tied = nn.Linear(6, 6)
    net = nn.Sequential(
        nn.Conv2d(3, 6, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), tied, nn.ReLU(), tied, nn.Linear(6, 3)
    ).eval()
    torch.onnx.export(net, (torch.rand(1, 3, 20, 24),), tmp_path / "net.onnx", verbose=False)
    result = Engine().compare({"torch": net, "onnx": tmp_path / "net.onnx"}, toys.images(), k=0.6)
    for _, rows in result.tables["layers"].groupby("model"):
        assert rows["parameters"].tolist() == [168, 42, 21]
    assert result.table["pareto"].all() and any("can lower L" in note for note in result.notes)


@pytest.mark.parametrize(
    ("models", "data", "options", "message"),
    [
        ([toys.Brightest(), toys.Brightest()], toys.images(), {}, "a name of its own"),
        ([toys.Brightest()], toys.images()[0], {}, "needs labels"),
        ([toys.bright_pixels], toys.blobs(2), {"k": 0.1}, "only to classifiers"),
        ([toys.Brightest()], Data(toys.images()), {"metric_weights": [1, 1, 1, 1]}, "sum to 1"),
    ],
)
def test_bad_comparisons_are_refused(models, data, options, message):
    with pytest.raises(InputError, match=message):
        Engine().compare(models, data, **options)


def test_no_lead_is_claimed_over_a_model_without_an_l():
    never = Model(lambda x: x.new_tensor([3.0, -3.0]).expand(len(x), 2))
    text = " ".join(repr(Engine().compare({"good": toys.Brightest(2), "never": never}, toys.images(classes=2))).split())
    assert "beyond chance" not in text and "no combined score for never" in text
