import numpy as np
import pandas as pd
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.optimize import brentq
from torch import nn
from torchvision.transforms import Normalize

from assay import Data, Engine, InputError, Model
from assay.attacks.catalogue import ATTACKS
from assay.attacks.threat import L_2
from tests import toys
from tests.conftest import slow

BUDGETS = [0.005, 0.02, 0.05, 0.1]


def linear(outputs, count=120, side=4):
    """A linear model, and images with some pixels on the bounds; a few labels are wrong."""
    torch.manual_seed(outputs)
    layer, images = nn.Linear(3 * side * side, outputs), (1.2 * torch.rand(count, 3, side, side) - 0.1).clamp(0, 1)
    layer.weight.data *= 10
    layer.bias.data = -layer.weight.data.sum(1) / 2
    logits = layer(images.flatten(1)).detach()
    labels = (logits[:, 0] > 0).long() if outputs == 1 else logits.argmax(1)
    labels[:5] = (labels[:5] + 1) % max(2, outputs)
    return nn.Sequential(nn.Flatten(), layer), images, labels


def least_margins(model, images, labels, budget):
    """(n, classes): the least that the label's logit can lead each class's by, within the budget and [0, 1]."""
    weight, bias = (value.detach().double() for value in (model[1].weight, model[1].bias))
    if len(bias) == 1:
        weight, bias = torch.cat([0 * weight, weight]), torch.cat([0 * bias, bias])
    slopes = weight[labels, None] - weight
    worst = (images.flatten(1)[:, None] - budget * slopes.sign()).clamp(0, 1)
    return ((worst * slopes).sum(2) + bias[labels, None] - bias).scatter(1, labels[:, None], torch.inf)


def robust_accuracy(*case):
    return [(least_margins(*case, budget).amin(1) > 0).double().mean().item() for budget in BUDGETS]


SLOW_ON_A_GPU = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.slow])]
)
OWN = [name for name in ATTACKS if "autoattack" not in name]


@pytest.mark.parametrize(
    "name", [slow(name) if name == "square_targeted" else name for name in OWN if "l2" not in name]
)
@pytest.mark.parametrize("head", ["one logit", slow("two logits"), slow("softmax"), "saturated"])
@SLOW_ON_A_GPU
def test_two_class_linear_models_reach_the_closed_form(device, name, head):
    model, images, labels = linear(1 if head == "one logit" else 2)
    expected = robust_accuracy(model, images, labels)
    if head == "saturated":
        model[1].weight.data *= 1e4
        model[1].bias.data *= 1e4
    stated = Model(nn.Sequential(model, nn.Softmax(1)), outputs="probabilities") if head == "softmax" else model
    table = Engine(device).sweep(stated, (images, labels), {name: BUDGETS}, attack_queries=400).table
    assert expected[0] > 0.8 and expected[-1] < 0.2
    assert table["value"][1:].tolist() == pytest.approx(expected, abs=0.02 if "square" in name else 0)


@pytest.mark.parametrize("name", ["pgd", "apgd", "auto"])
def test_many_class_linear_models_reach_the_closed_form(name):
    case = linear(5, count=300)
    got = Engine().sweep(case[0], case[1:], {name: BUDGETS}).table["value"][1:].to_numpy()
    assert (got >= np.array(robust_accuracy(*case)) - 1e-9).all()
    assert got.tolist() == pytest.approx(robust_accuracy(*case), abs=0)


@pytest.mark.parametrize("name", ["pgd_l2", "apgd_l2", "auto_l2", slow("square_l2")])
@pytest.mark.parametrize("outputs", [1, slow(2), 5])
@SLOW_ON_A_GPU
def test_linear_models_reach_the_closed_form_in_l2(device, name, outputs):
    model, images, _ = linear(outputs)
    images, budgets = 0.4 + 0.2 * images, [0.01, 0.04, 0.1]
    weight, logits = model[1].weight.detach(), model(images).detach()
    weight, logits = (
        torch.cat([0 * own, own], axis) if outputs == 1 else own for axis, own in enumerate((weight, logits))
    )
    leads, labels = logits.amax(1, keepdim=True) - logits, logits.argmax(1)
    distances = (leads / (weight[labels, None] - weight).norm(dim=2)).nan_to_num(9).amin(1)
    expected = [(distances > budget).double().mean().item() for budget in budgets]
    got = Engine(device).sweep(model, (images, labels), {name: budgets}, attack_queries=400).table["value"][1:]
    assert expected[0] > expected[-1] + 0.4 and got.tolist() == pytest.approx(expected, abs=0.09 * ("square" in name))


@given(st.integers(0, 999), st.floats(0.01, 3))
def test_the_l2_projection_is_the_nearest_allowed_point(seed, budget):
    generator = np.random.default_rng(seed)
    clean, far = generator.uniform(-0.3, 1.3, 12).clip(0, 1), generator.normal(0.5, 1, 12)

    def excess(scale):
        return np.linalg.norm((clean + scale * (far - clean)).clip(0, 1) - clean) - budget

    expected = (clean + (brentq(excess, 0, 1) if excess(1) > 0 else 1) * (far - clean)).clip(0, 1)
    got = L_2.project(torch.tensor(far)[None], torch.tensor(clean)[None], budget)[0].numpy()
    assert np.linalg.norm(got - clean) <= budget + 1e-9 and got == pytest.approx(expected, abs=0.02)


@pytest.mark.gpu
def test_a_gpu_breaks_the_samples_that_a_cpu_does():
    model, images, labels = linear(3, count=40)
    plan = {"auto": [0.02], "apgd_l2": [0.1], "fgsm": [0.02]}
    got, expected = (Engine(own).sweep(model, (images, labels), plan, attack_steps=10) for own in ("cuda", "cpu"))
    assert got.samples["correct"].equals(expected.samples["correct"]) and 0 < got.metrics["mpc"] < 0.8


class Recorder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self._calls = model, []

    def forward(self, x):
        if not toys.is_probe():
            self._calls.append((x.detach().cpu().clone(), x.requires_grad))
        return self.model(x)


@pytest.mark.parametrize("name", OWN)
def test_every_input_is_inside_its_budget_and_accuracy_is_what_the_inputs_show(name):
    model, images, labels = linear(4, count=40)
    spy, (budget, norm) = Recorder(model), (0.18, 2) if "l2" in name else (0.03, torch.inf)
    normalised = Model(spy, mean=0.5, std=0.25)
    model[1].weight.data /= 4
    model[1].bias.data += 2 * model[1].weight.data.sum(1)
    result = Engine().sweep(normalised, (images, labels), {name: [budget]}, attack_queries=60, attack_steps=6)
    tried = torch.cat([x for x, _ in spy._calls])
    pixels = tried * 0.25 + 0.5
    distance, owner = (pixels[:, None] - images).flatten(2).norm(norm, dim=2).min(1)
    assert 0.99 * budget < distance.max() < budget + 1e-6 and pixels.min() > -1e-6 and pixels.max() < 1 + 1e-6
    broken = set(owner[model(tried).argmax(1) != labels[owner]].tolist())
    attacked = result.samples[result.samples["severity"] == 1]
    assert 5 < len(broken) < 40 and set(attacked["id"][~attacked["correct"]]) == broken


def test_budgets_nest_broken_samples_leave_and_one_gradient_serves_fgsm():
    model, images, labels = linear(3)
    result = Engine("cpu").sweep(spy := Recorder(model), (images, labels), {"fgsm": BUDGETS[::-1]})
    survivors = (result.table["value"] * 120).round().astype(int).tolist()
    assert survivors == sorted(survivors, reverse=True)
    calls = [(len(x), differentiated) for x, differentiated in spy._calls]
    assert calls == [(120, False), (1, True), (115, True), *((count, False) for count in survivors[:-1])]


@pytest.mark.parametrize("name", ["pgd", "apgd_targeted", "square", "auto", "auto_l2"])
def test_batching_changes_nothing_and_the_model_is_left_alone(name):
    model = toys.Brightest().train()
    with torch.inference_mode():
        results = [
            Engine(batch_size=size).sweep(model, toys.images(12), name, attack_queries=30, attack_steps=5)
            for size in (12, 2)
        ]
    pd.testing.assert_frame_equal(results[0].table, results[1].table)
    assert results[0].metrics["mpc"] < results[0].metrics["clean"]
    assert model.mix.weight.grad is None and model.training and not model.norm.running_mean.any()


def test_targets_are_judged_as_targets(tmp_path):
    model, images, labels = linear(5)
    chosen = (labels + 2) % 5
    least = model(images).scatter(1, labels[:, None], torch.inf).argmin(1)
    for targets, expected in ((chosen, chosen), ("least_likely", least), ("random", None)):
        result = Engine().sweep(model, (images, labels), {"pgd_targeted": [0.04, 0.5]}, targets=targets)
        mild = result.samples[result.samples["severity"] == 1]
        assert (mild["target"] != labels.numpy()).all() and (
            expected is None or (mild["target"] == expected.numpy()).all()
        )
        assert ((mild["prediction"] == mild["target"]) == mild["target_hit"]).all()
        value, rate = result.table[["value", "target_rate"]].iloc[1]
        assert rate < 1 - value and result.table["target_rate"][2] == 1
    assert set((mild["target"] - labels.numpy()) % 5) == {1, 2, 3, 4}
    with pytest.raises(InputError, match="label itself"):
        Engine().sweep(model, (images, labels), "pgd_targeted", targets=labels)
    paths, labels = toys.write_folder(tmp_path)
    table = pd.DataFrame({"path": paths, "label": labels, "aim": (np.array(labels) + 1) % 3})
    data = Data(table, root=tmp_path, columns={"attack_target": "aim"})
    assert (
        Engine().sweep(toys.Brightest(), data, "fgsm_targeted").samples["target"].tail(12).tolist()
        == table["aim"].tolist()
    )


@pytest.mark.parametrize("mask", [lambda x: (x * 255).round() / 255, lambda x: x + 0 * (x - x.detach()).abs().sqrt()])
def test_masked_gradients_are_flagged_and_not_scored(mask):
    model, images, labels = linear(2)
    result = Engine().sweep(
        lambda x: model(mask(x)), (images, labels), {"pgd": [0.05], "square": [0.05]}, attack_queries=200
    )
    assert result.table["no_gradient"][1] == round(result.table["value"][1] * 120) > 60
    assert any("zero or non-finite" in note for note in result.notes) and any(
        "beat pgd" in note for note in result.notes
    )
    assert result.metrics["flatness/pgd"] is None and result.metrics["flatness/square"] < 0.6
    assert result.metrics["mpc"] <= result.table["value"][2]
    alone = Engine().sweep(lambda x: model(mask(x)), (images, labels), {"pgd": [0.05]})
    assert alone.metrics["robustness"] is alone.metrics["mpc"] is None and "no overall score" in alone.html()


@pytest.mark.parametrize("wrap", [lambda model, x: model(x.detach()), lambda model, x: model(torch.tensor(x.numpy()))])
def test_a_model_without_gradients_is_refused_at_once_but_square_works(wrap):
    (model, images, labels), calls = linear(2), []

    def opaque(x):
        calls.extend([len(x)] * (not toys.is_probe()))
        return wrap(model, x)

    with pytest.raises(InputError, match=r"pgd needs gradients.*square"):
        Engine("cpu").sweep(opaque, (images, labels), "safety")
    assert len(calls) <= 2
    assert Engine("cpu").sweep(opaque, (images, labels), {"square": [0.1]}, attack_queries=100).metrics["mpc"] < 0.3


def test_suites_share_one_score_and_one_report():
    for suite, count in (("safety", 6), ("adversarial", 4)):
        result = Engine().sweep(toys.Brightest(), toys.images(), suite, score_weights={"pgd": 5})
        scores = result.tables["scores"].set_index("perturbation")["score"]
        others = scores.drop([*ATTACKS, "worst_case"], errors="ignore")
        expected = (others.sum() + 5 * scores["worst_case"]) / (len(others) + 5)
        assert result.metrics["robustness"] == pytest.approx(expected)
        assert result.html().count("<svg") == count + 1 and "target hit" in result.html() and "8/255" in result.html()


@pytest.mark.parametrize("shape", [(4, 3, 1, 1), (4, 3, 2, 3, 4)])
@pytest.mark.parametrize("name", ["pgd", "square"])
def test_single_pixels_and_volumes(shape, name):
    pixels = torch.tensor([0.6, 0.5, 0.4]).view(1, 3, *[1] * (len(shape) - 2)).expand(shape)
    result = Engine().sweep(lambda x: 9 * x.flatten(2).mean(2), (pixels, [0] * 4), {name: [0.04, 0.08]})
    assert result.table["value"].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perturbations": {"pgd": [8]}}, "write 8/255"),
        ({"perturbations": {"pgd": [1]}}, "write 1/255"),
        ({"perturbations": {"pgd": [-0.1]}}, "from 0 to 0.5"),
        ({"perturbations": "pgd", "metric": "auc"}, "'auc' means nothing"),
        ({"perturbations": "pgd", "attack_steps": 0}, "attack_steps"),
        ({"perturbations": "pgd_targeted", "targets": "least"}, "least_likely"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Engine().sweep(toys.Brightest(), toys.images(), **options)


@pytest.mark.slow
def test_pgd_is_no_weaker_than_torchattacks_on_real_photos(shared):
    torchattacks = pytest.importorskip("torchattacks")
    module = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    table = pd.read_csv(shared / "photos/labels.csv").head(16)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module), normalize=False)
    images = torch.stack([transform(Image.open(shared / "photos" / path)) for path in table["path"]]) / 255
    labels, budgets = torch.tensor(table["label"].tolist()), [0.1 / 255, 0.3 / 255]
    whole = nn.Sequential(Normalize(module.pretrained_cfg["mean"], module.pretrained_cfg["std"]), module).eval()
    torch.manual_seed(0)
    theirs = [
        (whole(torchattacks.PGD(whole, budget, budget / 2, 5)(images, labels)).argmax(1) == labels).sum()
        for budget in budgets
    ]
    mine = Engine().sweep(module, (images, labels), {"pgd": budgets}, attack_steps=5).table["value"][1:] * 16
    assert theirs[0] > 2 and (mine <= np.array(theirs) + 1).all()
