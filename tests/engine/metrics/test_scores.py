import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from assay.metrics import classification, intervals, proportions, ranking, robustness

seeds = st.integers(0, 10**6)


def test_the_worked_example():
    values = [0.88, 0.80, 0.70, 0.50, 0.20]
    assert robustness.flatness(0.9, values) == pytest.approx(0.684444, abs=1e-6)
    assert robustness.extreme(0.9, values, 0.8) == 0.4


def test_edges_of_the_scores():
    assert robustness.extreme(0.9, [0.72], 0.8) == 1  # 0.8 * 0.9 is just above 0.72 in floating point
    assert robustness.flatness(0.1, [0.9]) == 0
    assert np.isnan([robustness.flatness(0, [0.1]), robustness.extreme(0, [0.1], 0.8)]).all()


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipys(count, share):
    hits = round(count * share)
    assert tuple(proportions.wilson(hits, count)) == pytest.approx(
        tuple(stats.binomtest(hits, count).proportion_ci(method="wilson"))
    )


@given(seeds)
def test_log_odds_survive_saturation(seed):
    logits = np.random.default_rng(seed).normal(size=(20, 4)).astype(np.float32) * np.float32(400)
    for label, got in enumerate(ranking.log_odds(logits, range(4))):
        others = special.logsumexp(np.delete(logits, label, axis=1).astype(float), axis=1)
        np.testing.assert_allclose(got, logits[:, label] - others, atol=1e-9)


def test_with_many_samples_the_bootstrap_is_scipys_and_is_paired():
    values = np.random.default_rng(0).beta(2, 3, size=2000) * 0.8
    means = [intervals.Rates.mean(values + shift, np.arange(2000)) for shift in (0, 0.1)]
    draws = intervals.resample(means, 2000, seed=1)
    expected = stats.bootstrap((values,), np.mean, method="percentile", rng=0).confidence_interval
    assert intervals.bounds(draws[0]) == pytest.approx(tuple(expected), abs=0.001)
    assert intervals.bounds(draws[1] - draws[0]) == pytest.approx((0.1, 0.1), abs=0.001)


@given(seeds, st.sampled_from(classification.RATES))
def test_resampled_metrics_equal_scikit_learn_on_the_resample(seed, name):
    generator = np.random.default_rng(seed)
    truth, predicted, units = generator.integers(4, size=60), generator.integers(5, size=60), np.arange(60) // 3
    scores, weights = generator.integers(6, size=60).astype(float), 1.0 + generator.integers(3, size=(1, 20))
    rows = np.repeat(np.arange(60), weights[0, units].astype(int))
    expected = getattr(sk, f"{name}_score")(truth[rows], predicted[rows], average="macro", zero_division=0)
    rates = classification.Tallies.of(truth, predicted, 6, units).macro(name, np.union1d(truth, predicted))
    assert rates(weights) == pytest.approx(expected)
    area, ranked = sk.roc_auc_score(truth[rows] < 2, scores[rows]), ranking.Ranking(truth < 2, scores, units)
    assert ranking.MeanAuc([ranked])(weights) == pytest.approx(area)
    assert ranking.auc(truth[rows] < 2, scores[rows]) == pytest.approx(area)
    false, true, _ = sk.roc_curve(truth[rows] < 2, scores[rows], drop_intermediate=False)
    assert ranking.SensitivityAt([ranked], 0.7)(weights) == pytest.approx(true[false <= 0.3 + 1e-9].max())


def test_a_draw_that_lacks_a_class_keeps_it_in_the_average():
    truth, predicted = np.array([0, 1, 2]), np.array([0, 1, 0])
    recall = classification.Tallies.of(truth, predicted, 3, np.arange(3)).macro("recall", np.arange(3))
    assert recall(np.array([[2.0, 1, 0]])) == pytest.approx(2 / 3)
