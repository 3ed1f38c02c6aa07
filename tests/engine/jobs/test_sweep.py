import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics as sk

from assay import Data, Engine, InputError
from tests import toys


def test_it_equals_a_plain_loop(device):
    (pixels, labels), model, engine = toys.images(60), toys.Brightest().eval(), Engine(device, seed=3)
    result = engine.sweep(model, (pixels, labels), score_weights={"occlusion": 3}, safe_fraction=0.9)
    table = result.table
    assert (
        table["perturbation"].tolist()
        == ["clean"] + ["gaussian_noise"] * 5 + ["salt_and_pepper"] * 5 + ["occlusion"] * 5
    )
    for row in table.itertuples():
        shown = engine.perturb(pixels, row.perturbation, row.severity) if row.severity else pixels
        hits = int((model(shown / 255).argmax(1) == labels).sum())
        assert row.value == hits / 60
        assert (row.low, row.high) == pytest.approx(tuple(stats.binomtest(hits, 60).proportion_ci(method="wilson")))
    clean, curves = table["value"][0], table["value"][1:].to_numpy().reshape(3, 5)
    scores = 1 - np.abs(curves - clean).mean(1) / clean + (curves >= 0.9 * clean - 1e-12).mean(1)
    assert curves.min() < 0.8 * clean
    assert result.metrics["robustness"] == pytest.approx(scores @ [0.2, 0.2, 0.6])
    assert result.metrics["flatness/gaussian_noise"] + result.metrics["extreme/gaussian_noise"] == pytest.approx(
        scores[0]
    )
    assert (result.metrics["mpc"], result.metrics["rpc"]) == pytest.approx((curves.mean(), curves.mean() / clean))


def test_stated_strengths_replace_a_suites_and_are_sorted():
    table = Engine().sweep(toys.Brightest(), toys.images(), ["quick", {"occlusion": [0.5, 0, 0.2]}]).table
    assert table.query("perturbation == 'occlusion'")["strength"].tolist() == [0, 0.2, 0.5]
    assert len(table) == 14


def test_unlabelled_data_is_scored_by_agreement():
    (pixels, _), model = toys.images(), toys.Brightest().eval()
    result = Engine().sweep(model, pixels, "gaussian_noise")
    as_labelled = Engine().sweep(model, (pixels, model(pixels / 255).argmax(1)), "gaussian_noise")
    assert all(result.metrics[name] == as_labelled.metrics[name] for name in ("mpc", "mpc_low", "robustness"))
    assert result.metrics["mpc"] < 1 and result.metrics["clean"] is None
    assert result.settings["metric"] == "agreement" and "no labels" in result.notes[0]


@pytest.mark.parametrize("metric", ["auc", "f1"])
def test_other_headline_metrics(metric):
    (pixels, labels), model = toys.images(80, classes=2), toys.Brightest(2).eval()
    row = Engine().sweep(model, (pixels, labels), {"gaussian_noise": [0.3]}, metric=metric).table.iloc[1]
    margin = model(Engine().perturb(pixels, "gaussian_noise", strength=0.3) / 255).diff()[:, 0].detach()
    assert row["value"] == pytest.approx(
        sk.roc_auc_score(labels, margin) if metric == "auc" else sk.f1_score(labels, margin > 0)
    )
    assert row["value"] - 0.2 < row["low"] < row["value"] < row["high"] < row["value"] + 0.2


def test_groups_are_resampled_whole():
    pixels, labels = toys.images(20, seed=2)
    labels[:6] = (labels[:6] + 1) % 3
    copies = pixels.repeat(25, 1, 1, 1), labels.repeat(25)

    def width(data):
        clean = Engine().sweep(toys.Brightest(), data, {"occlusion": [0.1]}).table.iloc[0]
        return clean["high"] - clean["low"]

    assert width(Data(copies, groups=np.arange(500) % 20)) == pytest.approx(width((pixels, labels)), rel=0.2)
    assert width(copies) < 0.3 * width((pixels, labels))


def test_non_finite_outputs_count_as_wrong_and_are_tallied():
    def fragile(x):
        return 9 * x.mean((2, 3)) / (x.amin((1, 2, 3)) > 0)[:, None] * 1

    pixels, _ = toys.images(9)
    result = Engine().sweep(fragile, (pixels, torch.zeros(9)), {"occlusion": [0.5]})
    assert result.table["value"][1] == 0 and result.table["non_finite"].tolist() == [0, 9]
    assert any("NaN" in note for note in result.notes)


def test_scores_are_undefined_at_zero():
    pixels, _ = toys.images(6)
    result = Engine().sweep(lambda x: torch.tensor([5.0, 0, 0]).expand(len(x), 3), (pixels, [1] * 6))
    assert result.metrics["robustness"] is result.metrics["rpc"] is None
    assert "constant answer" in result.undefined["robustness"]
    assert "n/a" in result.html() and "n/a" in str(result)


def test_scores_are_kept_for_clean_data_unless_asked_for():
    for keep, rows in ((False, 30), (True, 180)):
        samples = Engine().sweep(toys.Brightest(), toys.images(), "occlusion", keep_scores=keep).samples
        assert len(samples) == 180 and samples["scores"].notna().sum() == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perturbations": "gausian_noise"}, "Did you mean 'gaussian_noise'"),
        ({"perturbations": {"gaussian_noise": [25]}}, "25/255"),
        ({"perturbations": {"occlusion": [float("nan")]}}, "from 0 to 1"),
        ({"perturbations": {"occlusion": []}}, "no strengths"),
        ({"perturbations": {"quick": [0.1]}}, "is a suite"),
        ({"perturbations": []}, "at least one"),
        ({"score_weights": {"oclusion": 2}}, "Did you mean 'occlusion'"),
        ({"score_weights": {"occlusion": -1}}, "not negative"),
        ({"safe_fraction": 80}, "safe_fraction"),
        ({"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"threshold": 0.3}, "two classes"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Engine().sweep(toys.Brightest(), toys.images(), **options)
