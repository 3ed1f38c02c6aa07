"""A model that answers differently to the same input is attacked through its mean, and judged on a fresh draw."""

import pytest
import torch
from scipy.stats import norm

from assay import Engine

LABELS = torch.arange(600) % 2
IMAGES = (0.4 + 0.2 * LABELS).view(-1, 1, 1, 1).repeat(1, 1, 2, 2)


def noisy(x):
    """Its margin is 1 on clean images, under noise of deviation 0.5. A budget b can take 10 b off that."""
    margin = 10 * (x.mean((1, 2, 3)) - 0.5) + 0.5 * torch.randn(len(x))
    return torch.stack([-margin, margin], 1)


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "apgd", "square", "pgd_targeted"])
def test_accuracy_is_that_of_one_draw_at_the_worst_input(attack):
    budgets = [1e-6, 0.05, 0.15]
    result = Engine("cpu").sweep(noisy, (IMAGES, LABELS), {attack: budgets}, attack_steps=8, attack_queries=40)
    expected = norm.cdf([(1 - 10 * budget) / 0.5 for budget in (0, *budgets)])
    assert result.table["value"].tolist() == pytest.approx(expected, abs=0.1 if attack == "square" else 0.045)
    assert result.table["value"][1] == pytest.approx(expected[0], abs=0.02)


def test_gradients_are_averaged_over_draws():
    def misleading(x):
        """Each draw's gradient is mostly noise, though the outputs hardly are."""
        margin = 10 * (x.mean((1, 2, 3)) - 0.5) + 5 * ((x - x.detach()) * torch.randn_like(x)).sum((1, 2, 3))
        return torch.stack([-margin, margin], 1) + 0.01 * torch.randn(len(x), 2)

    # All four signs must be right: one draw has them so for 23% of the images, and the mean of ten for 79%.
    assert Engine("cpu").sweep(misleading, (IMAGES, LABELS), {"fgsm": [0.12]}).metrics["mpc"] == pytest.approx(
        0.21, abs=0.06
    )
