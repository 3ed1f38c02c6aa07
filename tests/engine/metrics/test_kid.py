"""KID's interval, by simulation. Sets are drawn from two finite pools, whose true KID is known exactly."""

import numpy as np
import pytest

from assay.metrics.kid import kid


def pool(shift, dimensions=32):
    """Positive and correlated, as pooled activations are."""
    random = np.random.default_rng(0)
    mixing = random.normal(size=(dimensions, dimensions)) / np.sqrt(np.arange(1, dimensions + 1))[:, None]
    return (random.normal(size=(1000, dimensions)) @ mixing / 4 + 0.2 + shift).clip(0)


def simulate(shift, sizes, pairs, runs):
    def mean_kernel(x, y):
        return ((x @ y.T / x.shape[1] + 1) ** 3).mean()

    a, b, random = pool(0), pool(shift), np.random.default_rng(1)
    found = [kid(random.choice(a, sizes[0]), random.choice(b, sizes[1]), pairs) for _ in range(runs)]
    truth = mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)
    return truth, *(np.array([getattr(each, name) for each in found]) for name in ("value", "error", "bounds"))


@pytest.mark.parametrize("shift", [0, 0.05, 0.3])
@pytest.mark.parametrize(
    "design",
    [
        ((40, 60), 10**6),
        *(pytest.param(own, marks=pytest.mark.slow) for own in [((20, 20), 10**6), ((500, 400), 20_000)]),
    ],
)
def test_the_interval_covers_and_is_not_needlessly_wide(shift, design):
    truth, values, errors, bounds = simulate(shift, *design, runs=600)
    assert np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])) >= 0.93
    assert abs(values.mean() - truth) < 4 * values.std() / np.sqrt(len(values))
    # Near a KID of 0, one part of the variance is often estimated below 0 and clipped, so the error is too large.
    assert 0.85 < np.sqrt(np.mean(errors**2)) / values.std() < (1.15 if shift == 0.3 else 1.5)
    assert np.diff(bounds).mean() < (1.2 if shift == 0.3 else 2) * 3.92 * values.std()


def test_constant_features_and_very_small_sets():
    assert kid(np.ones((30, 3)), np.zeros((30, 3)), 10**6).bounds == pytest.approx((7, 7))
    for size in (2, 3, 19):
        found = kid(pool(0)[:size], pool(1)[:50], 10**6)
        assert found.value > 0 and np.isnan(found.bounds).all()
