"""Two models that are equally good, but err on different samples, should be told apart about 5% of the time."""

import numpy as np
import pyarrow as pa
import pytest

from assay import Data, Engine
from assay.metrics.paired import change_bounds, dealt, resample_together
from assay.store.outcomes import HeldOutcomes
from assay.tasks.classification.scorecard import SingleLabel
from tests import box_cases, toys
from tests.conftest import slow


def logits(generator, patients, each, classes, skills=(1.5, 1.5)):
    """Each model has luck of its own with each patient and each slice, besides what both find hard."""
    units, count = np.arange(patients).repeat(each), patients * each
    labels = generator.permutation(patients)[units] % classes
    shared, truth = generator.normal(size=(count, classes)), np.eye(classes)[labels]
    luck = generator.normal(0, 0.7, (2, patients, 1))[:, units]
    own = [shared + generator.normal(0, 0.7, shared.shape) + truth * (skills[at] + luck[at]) for at in range(2)]
    return own, labels, units


def claims(generator, seed, metrics, *study):
    scores, labels, units = logits(generator, *study)
    units = dealt(units, seed)
    about, cards = {"classes": list(map(str, range(study[2]))), "positive": None, "probabilities": False}, []
    for own in scores:
        rows = pa.FixedSizeListArray.from_arrays(own.ravel(), own.shape[1])
        records = {"prediction": own.argmax(1), "correct": own.argmax(1) == labels, "label": labels, "scores": rows}
        cards.append(SingleLabel(HeldOutcomes(about, pa.table({}), [pa.table(records)], SingleLabel.COLUMNS), units))
    figures = [{name: (card.figure(name, 0), (0,)) for name in metrics} for card in cards]
    before, after = resample_together(figures, units.max() + 1, seed)
    differs = np.bincount(units, cards[0].scores(0) != cards[1].scores(0)) > 0
    bounds = (change_bounds(after[own].value - before[own].value, before[own], after[own], differs) for own in metrics)
    return [low > 0 or high < 0 for low, high in bounds]


@pytest.mark.parametrize(
    ("patients", "each", "classes", "metrics", "studies"),
    [
        (40, 6, 2, ["accuracy"], 400),
        slow(300, 1, 3, ["accuracy", "auc", "f1", "recall/0", "precision"], 1000),
        slow(12, 20, 2, ["accuracy", "auc"], 1000),
        slow(500, 1, 100, ["accuracy", "recall", "f1"], 400),
        slow(6000, 1, 2, ["accuracy"], 400),
    ],
)
def test_equal_models_are_told_apart_once_in_twenty(patients, each, classes, metrics, studies):
    generator = np.random.default_rng(0)
    rates = np.mean([claims(generator, seed, metrics, patients, each, classes) for seed in range(studies)], axis=0)
    assert 0.03 <= rates[0] <= 0.07 and ((rates >= 0.015) & (rates <= 0.08)).all(), rates


def test_a_real_loss_is_found():
    generator = np.random.default_rng(0)
    assert np.mean([claims(generator, seed, ["accuracy"], 500, 1, 2, (1.5, 1.0)) for seed in range(20)]) >= 0.8


def is_claimed(result, name):
    return result.metrics[f"{name}_change_low"] > 0 or result.metrics[f"{name}_change_high"] < 0


@pytest.mark.slow
def test_whole_sweeps_of_equal_models():
    """The perturbation hands the model another row of its table, as if it had been given another image."""
    generator, engine, found = np.random.default_rng(1), Engine("cpu"), []
    for _ in range(300):
        scores, labels, units = logits(generator, 40, 4, 2)
        runs = []
        for own in scores:
            model, pixels = toys.lookup(own)
            runs.append(
                engine.sweep(
                    model, Data((pixels, labels), groups=units), {"brightness": [0.004, 0.008]}, pictures=False
                )
            )
        found.append([is_claimed(result := engine.diff(*runs), "clean"), is_claimed(result, "mpc")])
    rates = np.mean(found, axis=0)
    assert ((rates >= 0.02) & (rates <= 0.08)).all(), rates


@pytest.mark.slow
def test_equal_detectors_and_segmenters():
    generator, engine, found = np.random.default_rng(2), Engine("cpu"), []

    def guessed(truth):
        count = len(truth["boxes"])
        kept, boxes = generator.random(count) < 0.8, truth["boxes"] + generator.normal(0, 2, (count, 1))
        return {"boxes": boxes[kept], "labels": truth["labels"][kept], "scores": generator.random(kept.sum())}

    for seed in range(300):
        truth, masks = box_cases.random_case(seed, 60, step=0.1)[0], toys.blobs(20, seed=seed)[1].numpy()
        boxes = [engine.detections(truth, list(map(guessed, truth)), metrics="ap", pictures=False) for _ in range(2)]
        noisy = [masks ^ (generator.random(masks.shape) < generator.random((20, 1, 1)) / 20) for _ in range(2)]
        cases = [engine.masks(masks, own, metrics="dice", pictures=False) for own in noisy]
        found.append([is_claimed(engine.diff(*boxes), "ap"), is_claimed(engine.diff(*cases), "dice")])
    rates = np.mean(found, axis=0)
    assert ((rates >= 0.02) & (rates <= 0.08)).all(), rates
