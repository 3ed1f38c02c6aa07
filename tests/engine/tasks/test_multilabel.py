import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special
from sklearn import metrics as sk

from assay import Data, Engine, InputError, Model
from assay.metrics.multilabel import METRICS, Answers
from assay.tasks.classification.figures import ClassFigures
from tests import toys


def problem(count=80, seed=0):
    generator = np.random.default_rng(seed)
    truth = (generator.random((count, 4)) < 0.3).astype(int)
    return truth, (generator.normal(size=truth.shape) + 2 * truth - 1).astype(np.float32)


@pytest.mark.parametrize("outputs", ["logits", "probabilities"])
def test_metrics_equal_scikit_learns(outputs):
    truth, scores = problem()
    chances = special.expit(scores.astype(float))
    model, pixels = toys.lookup(scores if outputs == "logits" else chances)
    metrics = (
        Engine().evaluate(Model(model, task="multilabel", outputs=outputs), (pixels, truth), threshold=0.6).metrics
    )
    called = chances > 0.6
    expected = {
        name: getattr(sk, f"{name}_score")(truth, called, average="macro") for name in ("precision", "recall", "f1")
    }
    expected |= {
        "accuracy": sk.accuracy_score(truth, called),
        "label_accuracy": 1 - sk.hamming_loss(truth, called),
        "specificity": sk.recall_score(1 - truth, ~called, average="macro"),
        "auc": sk.roc_auc_score(truth, scores),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)
    assert metrics["brier"] == pytest.approx(sk.brier_score_loss(truth.ravel(), chances.ravel()))
    assert metrics["auc_low"] < metrics["auc"] < metrics["auc_high"]


@pytest.mark.parametrize("metric", METRICS)
def test_a_resampled_metric_is_that_of_the_resample(metric):
    (truth, scores), units = problem(), np.arange(80) // 4
    truth[::7, 1] = -1
    weights = np.random.default_rng(1).integers(3, size=(2, 20)).astype(float)
    rows = [np.repeat(np.arange(80), each[units].astype(int)) for each in weights]
    expected = [float(Answers(truth[each], scores[each], units[each]).overall()[metric]) for each in rows]
    answers = Answers(truth, scores, units)
    figures = ClassFigures(tallies=answers.tallies(), rankings=answers.rankings, is_grouped=True)
    statistic = answers.shares_right(metric) if "accuracy" in metric else figures.statistic(metric, range(4))
    assert statistic(weights) == pytest.approx(expected)


def test_tables_give_columns_or_lists_of_findings(tmp_path, cli):
    paths, labels = toys.write_folder(tmp_path, count=30)
    truth = np.eye(3, dtype=int)[labels] | np.eye(3, dtype=int)[np.arange(30) // 10]
    truth[0] = 0
    table = pd.DataFrame(truth.astype(float), columns=toys.NAMES).assign(path=paths)
    table["Finding Labels"] = ["|".join(np.array(toys.NAMES)[row > 0]) or "No Finding" for row in truth]
    model = Model(toys.Brightest(), classes=toys.NAMES)
    expected = Engine().evaluate(Model(model, task="multilabel"), (toys.images(30)[0], truth)).metrics["auc"]
    by_columns = Data(table, root=tmp_path, columns={"label": toys.NAMES[::-1]})
    by_lists = Data(table, root=tmp_path, columns={"label": "Finding Labels"})
    assert Engine().evaluate(model, by_columns).metrics["auc"] == expected
    assert Engine().evaluate(Model(model, task="multilabel"), by_lists).metrics["auc"] == expected
    with pytest.raises(InputError, match="--task multilabel"):
        Engine().evaluate(model, by_lists)
    table.loc[3, "red"], table.loc[5, "blue"] = -1, np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    command = "sweep", f"{toys.__file__}:build", tmp_path / "t.csv", "--column"
    assert "empty cells under its classes, as in row 7" in cli(*command, "label=red,green,blue")[2]
    code, out, _ = cli(
        *command, "label=red,green", "--classes", "red,green,blue", "-p", "safety", "--out", tmp_path / "run"
    )
    assert code == 0 and "1 label with the value -1" in out


def test_attacks_and_groups():
    pixels, labels = toys.images()
    model, truth = Model(toys.Brightest(), task="multilabel"), torch.eye(3)[labels]
    table = Engine().sweep(model, (pixels, truth), {"pgd": [0.002, 0.1], "pgd_targeted": 0.1}).table
    assert table["value"][0] > table["value"][1] > table["value"][2] == 0 and table["target_rate"][3] == 1
    (truth, scores), groups = problem(), np.arange(80) // 2
    lookup, pixels = toys.lookup(scores)
    result = Engine().evaluate(Model(lookup, task="multilabel"), Data((pixels, truth), groups=groups), per_group="max")
    assert result.metrics["auc"] == pytest.approx(
        sk.roc_auc_score(*(x.reshape(40, 2, 4).max(1) for x in (truth, scores)))
    )
