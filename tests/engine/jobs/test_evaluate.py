import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics as sk

from assay import Engine, InputError, Model
from tests import toys


def random_case(classes, count=200):
    generator = np.random.default_rng(classes)
    labels = generator.integers(classes, size=count)
    return (generator.normal(size=(count, classes)) + np.eye(classes)[labels]).astype(np.float32), labels


def evaluate(scores, labels, model_options=None, **options):
    model, pixels = toys.lookup(scores)
    return Engine().evaluate(Model(model, **model_options or {}), (pixels, labels), **options)


@pytest.mark.parametrize("outputs", ["logits", "probabilities"])
def test_many_classes_equal_scikit_learn(outputs):
    logits, labels = random_case(5)
    chances, predicted = special.softmax(logits.astype(float), axis=1), logits.argmax(1)
    result = evaluate(logits if outputs == "logits" else chances, labels, {"outputs": outputs})
    expected = [
        sk.accuracy_score(labels, predicted),
        *sk.precision_recall_fscore_support(labels, predicted, average="macro")[:3],
        sk.roc_auc_score(labels, chances, multi_class="ovr"),
    ]
    assert [result.metrics[name] for name in ("accuracy", "precision", "recall", "f1", "auc")] == pytest.approx(
        expected, abs=1e-9
    )
    np.testing.assert_array_equal(result.tables["confusion"], sk.confusion_matrix(labels, predicted))
    np.testing.assert_allclose(result.table["recall"], sk.recall_score(labels, predicted, average=None))
    np.testing.assert_allclose(result.samples["confidence"], chances.max(1), atol=1e-6)


@pytest.mark.parametrize("head", ["two logits", "one logit", "flat logit", "one probability"])
@pytest.mark.parametrize(("positive", "threshold"), [(None, 0.5), (None, 0.7), (0, 0.3)])
def test_two_classes_equal_scikit_learn(head, positive, threshold):
    logits, labels = random_case(2)
    margin = logits[:, 1] - logits[:, 0]
    scores = {"two logits": logits, "one logit": margin[:, None], "flat logit": margin}.get(head, special.expit(margin))
    outputs = "probabilities" if "probability" in head else None
    metrics = evaluate(scores, labels, {"outputs": outputs}, positive=positive, threshold=threshold).metrics
    truth, chance = (labels == 0, special.expit(-margin)) if positive == 0 else (labels == 1, special.expit(margin))
    expected = [
        sk.precision_score(truth, chance > threshold),
        sk.recall_score(truth, chance > threshold),
        sk.roc_auc_score(truth, chance),
    ]
    assert [metrics[name] for name in ("precision", "recall", "auc")] == pytest.approx(expected, abs=1e-9)


def test_auc_ranks_saturated_outputs():
    assert evaluate([[0, 200], [0, 300], [0, 900], [0, 1000]], [0, 0, 1, 1]).metrics["auc"] == 1


def test_undefined_metrics_are_null_with_a_reason():
    result = evaluate([[5, -1]] * 4, [0] * 4)
    assert result.metrics["accuracy"] == 1
    assert [result.metrics[name] for name in ("precision", "recall", "auc")] == [None] * 3
    assert "one class" in result.undefined["auc"] and "one class" in str(result)


def test_named_classes_need_a_positive():
    case = [[2, -1], [-1, 2], [2, -1]], ["cancer", "normal", "normal"], {"classes": ["cancer", "normal"]}
    with pytest.raises(InputError, match="positive"):
        evaluate(*case)
    assert evaluate(*case, positive="cancer").metrics["precision"] == 0.5


def test_suspicious_results_are_flagged():
    labels = np.arange(100) % 20
    assert any("near chance" in note for note in evaluate(9 * np.eye(20)[labels[::-1]], labels).notes)
    assert any("majority" in note for note in evaluate([[3, -1, 0]] * 10, [0] * 9 + [1]).notes)
    assert evaluate(9 * np.eye(20)[labels], labels).notes == []


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: x, "shape"),
        (lambda x: x.mean((2, 3))[:2], "shape"),
        (lambda x: x.mean((2, 3)).argmax(1), "not the chosen class"),
        (lambda x: "cat", "tensor of scores"),
        (lambda x: x.mean((2, 3)).softmax(1), "outputs probabilities"),
        (lambda x: x.mean((1, 2, 3)).sigmoid(), "always lies in"),
        (Model(lambda x: 9 * x.mean((2, 3)), outputs="probabilities"), "not probabilities"),
        (Model(toys.Brightest(), classes=["a", "b"]), "3 classes, but 2"),
        (lambda x: x.mean((2, 3)) / 0 * 0, "NaN"),
        (torch.nn.Linear(5, 3), "first batch"),
    ],
)
def test_outputs_that_cannot_be_scored_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        Engine().evaluate(model, toys.images(classes=2))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 2, 3], "1-based"),
        ([-1, 0, 1], "from -1"),
        ([0, 0.5, 1], "whole numbers"),
        (np.eye(3), "one-hot"),
        ([0, 1], "2 labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        evaluate(5 * np.eye(3), labels)
