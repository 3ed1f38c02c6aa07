"""The searches beside AutoAttack's own code, on networks that are hard to attack. bench/ has more of them."""

import numpy as np
import pytest
import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import nn

from assay import Engine, InputError, Model
from bench.peers.autoattack import left_right
from bench.robust_networks import target
from tests import toys
from tests.conftest import slow

NORMS = {"linf": "", "l2": "_l2"}


class Counted(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network, self._sizes = network, []

    def forward(self, x):
        self._sizes.append(len(x))
        return self.network(x)


def left(network, images, labels, attack, budget, **options):
    model = Model(network, mean=0, std=1)
    table = Engine("cpu", **options).sweep(model, (images, labels), {attack: budget}, pictures=False).table
    return round(table["value"].iloc[-1] * len(labels))


@pytest.mark.parametrize(
    ("name", "norm", "count"),
    [("digits, dense", "linf", 200), ("digits, dense", "l2", 200), slow("rippled input", "linf", 60)],
)
def test_auto_is_as_strong_as_autoattack_at_a_fifteenth_of_the_passes(name, norm, count):
    network, images, labels, budgets = target(name)
    data, ours, theirs = (images[:count], labels[:count]), Counted(network), Counted(network)
    got, expected = (
        left(ours, *data, f"auto{NORMS[norm]}", budgets[norm]),
        left_right(theirs, *data, norm, budgets[norm]),
    )
    assert count / 5 < got <= expected + 1 < left(network, *data, f"pgd{NORMS[norm]}", budgets[norm])
    assert name == "rippled input" or 15 * sum(ours._sizes) <= sum(theirs._sizes)


@pytest.mark.parametrize("norm", NORMS)
def test_apgd_is_its_authors(norm):
    network, images, labels, budgets = target("digits, dense")
    found = APGDAttack(network, norm=norm.capitalize(), eps=budgets[norm]).perturb(images, labels)
    expected = int((network(found).argmax(1) == labels).sum())
    assert expected - 12 <= left(network, images, labels, f"apgd{NORMS[norm]}", budgets[norm]) <= expected + 3


@pytest.mark.parametrize("suffix", NORMS.values())
def test_apgd_finds_a_narrow_peak_inside_the_ball_that_pgd_steps_over(suffix):
    peak, images = 0.5 + 0.02 * torch.linspace(-1, 1, 16).view(1, 4, 4), torch.full((20, 1, 4, 4), 0.5)

    def model(x):
        return 100 * (0.012 - (x - peak).abs().sum((1, 2, 3)))[:, None]

    budget = 0.3 if suffix else 0.1
    assert [left(model, images, [0] * 20, name + suffix, budget) for name in ("apgd", "pgd")] == [0, 20]


@pytest.mark.slow
def test_autoattack_runs_under_the_judge_and_leaves_the_generators_alone():
    network, images, labels, budgets = target("digits, dense")
    data, state = (images[:24], labels[:24]), torch.get_rng_state()
    got = left(network, *data, "autoattack_l2", budgets["l2"])
    assert torch.equal(torch.get_rng_state(), state) and 0 < got == pytest.approx(
        left(network, *data, "auto_l2", budgets["l2"]), abs=1
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_autoattack_with_few_classes(classes):
    assert left(toys.Brightest(classes), *toys.images(6, classes=classes), "autoattack", 0.05) == 0
    with pytest.raises(InputError, match="classifiers of single images"):
        Engine().sweep(toys.bright_pixels, toys.blobs(2), "autoattack")


def test_auto_searches_without_gradients_where_there_are_none():
    model, (images, labels) = toys.Brightest().eval(), toys.images(6, size=(2, 2))
    result = Engine().sweep(lambda x: model(x.detach()), (images, labels), {"auto": [0.2]})
    assert result.metrics["mpc"] == 0 < result.metrics["clean"]


def test_survivors_of_several_batches_fill_the_models_batches():
    network, images, labels, budgets = target("digits, dense")
    counted = Counted(network)
    assert left(counted, images[:128], labels[:128], "apgd", budgets["linf"], batch_size=32) < 100
    assert max(counted._sizes) == 32 == np.median(counted._sizes)


def test_saved_examples_give_the_table_again(tmp_path):
    network, images, labels, _ = target("digits, dense")
    plan = {"auto": [0.05, 0.16], "pgd_l2": [0.3, 0.8], "apgd_l2": [0.8]}
    result = Engine().sweep(network, (images[:40], labels[:40]), plan, tmp_path / "run", save_examples=True)
    for name, budgets in plan.items():
        files = [np.load(file) for file in sorted((tmp_path / "run/adversarial" / name).iterdir())]
        clean, found = (torch.tensor(np.stack([own[key] for own in files])) for key in ("clean", "adversarial"))
        sizes = (found - clean[:, None]).flatten(2).norm(2 if "l2" in name else torch.inf, dim=2)
        assert clean.equal(images[:40]) and (sizes <= torch.tensor(budgets) + 1e-6).all()
        assert found.min() >= 0 and found.max() <= 1 and files[3]["id"] == "3"
        right = [(network(own).argmax(1) == labels[:40]).double().mean().item() for own in found.unbind(1)]
        assert result.table.query("perturbation == @name")["value"].tolist() == pytest.approx(right)
    assert result.table["perturbation"].tolist()[-2:] == ["worst_case_l2"] * 2
    assert result.settings["attacks"]["pgd_l2"] == "L2, untargeted, 10 steps" and "L2, untargeted" in result.html()
    with pytest.raises(InputError, match="--out"):
        Engine().sweep(network, (images, labels), "pgd", save_examples=True)
