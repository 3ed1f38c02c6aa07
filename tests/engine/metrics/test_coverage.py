"""Each kind of 95% interval covers the truth in 92% of simulated studies, with few patients and a rare class."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.special import expit

from assay.metrics import intervals
from assay.metrics.classification import Tallies
from assay.metrics.intervals import Rates, bounds, resample
from assay.metrics.paired import Figure, change_bounds, resample_together
from assay.metrics.proportions import Estimates
from assay.metrics.ranking import MeanAuc, Ranking, SensitivityAt
from assay.metrics.segmentation import Cases
from tests.conftest import slow

STUDIES = 400


def study(generator, patients, spread, skill):
    """Patients of 1 to 11 slices. One in eight has the third class, and each has a bias of their own."""
    while len(set(classes := generator.choice(3, patients, p=[0.55, 0.33, 0.12]))) < 3:
        pass
    units = np.repeat(np.arange(patients), generator.integers(1, 12, patients))
    scores = generator.normal(0, spread, (patients, 3))[units] + generator.normal(0, 1, (len(units), 3))
    return classes[units], scores + skill * np.diag([1.2, 1, 0.7])[classes[units]], units


def statistics(truth, scores, units):
    """Those that are resampled, and those whose interval is a formula."""
    predicted, everything = scores.argmax(1), np.arange(3)
    tallies = Tallies.of(truth, predicted, 3, units)
    rankings = [Ranking(truth == at, scores[:, at] - np.delete(scores, at, 1).max(1), units) for at in range(3)]
    sizes = 1000 * np.eye(3, dtype=int)[truth]
    found = (sizes * expit(scores)).astype(int)
    counts = np.stack([found, sizes, found + sizes // 20, 0 * sizes], axis=2)
    cases = Cases(counts=counts, surfaces={}, failed=np.zeros(len(truth), bool), first=0, units=units)
    resampled = {
        "accuracy": Rates.mean(predicted == truth, units),
        "other model": Rates.mean((scores + np.array([0, 0, 0.5])).argmax(1) == truth, units),
        "perturbed": Rates.mean((scores + np.array([0, 2, 0])).argmax(1) == truth, units),
        **{name: tallies.macro(name, everything) for name in ("recall", "precision", "f1", "specificity")},
        "auc": MeanAuc(rankings),
        "sensitivity_at_90/2": SensitivityAt(rankings[2:], 0.9),
        **{name: cases.statistic(name) for name in ("dice", "miou")},
    }
    rates = {
        f"{name}/{at}": tallies.rates(name).of_classes([at])
        for name in ("recall", "specificity", "precision", "npv")
        for at in (0, 2)
    }
    formulas = {name: own.estimates() for name, own in (rates | {"dice/2": cases.statistic("dice", 2)}).items()}
    return resampled, formulas | {f"auc/{at}": Estimates(*np.array([rankings[at].auc()]).T) for at in (0, 2)}


def totals(values):
    mpc = (values["perturbed"] + values["other model"]) / 2
    return {"mpc": mpc, "rpc": mpc / values["accuracy"], "difference": values["accuracy"] - values["other model"]}


def estimated(resampled, patients):
    return {name: own(np.ones((1, patients)))[0] for name, own in resampled.items()}


@pytest.mark.parametrize(
    ("patients", "spread", "skill"),
    [(30, 0.5, 2.5), slow(10, 2, 4), slow(300, 0.5, 2.5), slow(10, 0.5, 2.5), slow(30, 2, 4), slow(300, 2, 4)],
)
def test_coverage(patients, spread, skill, monkeypatch):
    monkeypatch.setattr(intervals, "DRAWS", 300)
    generator, covered, widths = np.random.default_rng(patients), defaultdict(list), []
    resampled, formulas = statistics(*study(generator, 100_000, spread, skill))
    truth = estimated(resampled, 100_000)
    truth |= totals(truth) | {name: own.values[0] for name, own in formulas.items()}
    for seed in range(STUDIES):
        resampled, formulas = statistics(*study(generator, patients, spread, skill))
        draws = dict(zip(resampled, resample(list(resampled.values()), patients, seed), strict=True))
        found = {name: bounds(own) for name, own in (draws | totals(draws)).items()}
        models = resampled["other model"], resampled["accuracy"]
        runs = resample_together([{"": (Figure.of_rates(own), (0,))} for own in models], patients, seed)
        differs = (models[0].top != models[1].top)[:, 0]
        found["difference"] = change_bounds(runs[1][""].value - runs[0][""].value, runs[0][""], runs[1][""], differs)
        for name, (low, high) in (found | {name: own.bounds()[:, 0] for name, own in formulas.items()}).items():
            covered[name] += [low <= truth[name] <= high] * int(not np.isnan(low))
        widths.append((np.ptp(found["accuracy"]), resampled["accuracy"].values[0]))
    assert {name: np.mean(own) for name, own in covered.items() if np.mean(own) < 0.92} == {}
    # Covering is easy for an interval that says nothing.
    width, spread_of_estimates = np.mean(widths, axis=0)[0], np.std(widths, axis=0)[1]
    assert width < 2 * 1.96 * spread_of_estimates * {10: 2.5, 30: 1.6, 300: 1.15}[patients]
