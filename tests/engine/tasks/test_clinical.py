"""Each class's figures, the verdict, and scores that no constant answer or weak attack can flatter."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn import metrics as sk

from assay import Data, Engine, InputError, Model
from assay.results.gates import Gate, check_spelling
from tests import toys
from tests.conftest import ROOT

NAMES = ["benign", "malignant", "normal"]


def problem(count=150, seed=0):
    generator = np.random.default_rng(seed)
    truth = generator.choice(3, count, p=[0.3, 0.15, 0.55])
    return truth, (generator.normal(size=(count, 3)) + 1.5 * np.eye(3)[truth]).astype(np.float32)


def evaluated(truth, scores, task=None, **options):
    model, pixels = toys.lookup(scores)
    return Engine().evaluate(Model(model, classes=NAMES, task=task, mean=0, std=1), Data((pixels, truth), **options))


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_each_classs_figures_are_scikit_learns(task):
    truth, scores = problem()
    is_single = task == "classification"
    result = evaluated(truth if is_single else np.eye(3)[truth], scores, task)
    chances = special.softmax(scores.astype(float), axis=1) if is_single else special.expit(scores.astype(float))
    for label, name in enumerate(NAMES):
        member, called = truth == label, scores.argmax(1) == label if is_single else scores[:, label] > 0
        (tn, fp), (fn, tp) = sk.confusion_matrix(member, called)
        counts = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
        for figure, (right, wrong) in counts.items():
            expected = right / (right + wrong), *stats.binomtest(right, right + wrong).proportion_ci(method="wilson")
            assert [result.metrics[f"{figure}/{name}{end}"] for end in ("", "_low", "_high")] == pytest.approx(expected)
        area, (false, true, _) = sk.roc_auc_score(member, chances[:, label]), sk.roc_curve(member, chances[:, label])
        assert result.metrics[f"auc/{name}_low"] < result.metrics[f"auc/{name}"] == pytest.approx(area)
        assert result.metrics[f"sensitivity_at_90/{name}"] == pytest.approx(true[false <= 0.1 + 1e-9].max())
        roc, pr = (result.tables[kind].query(f"name == '{name}'") for kind in ("roc", "pr"))
        assert np.trapezoid(roc["true_positive_rate"], roc["false_positive_rate"]) == pytest.approx(area)
        point = pr.iloc[len(pr) // 4 * 2]
        assert point["precision"] == pytest.approx(
            sk.precision_score(member, chances[:, label] >= point["threshold"] - 1e-9)
        )
    assert "ROC" in result.html() and "malignant" in str(result)


def test_repeating_each_patients_slices_narrows_nothing():
    truth, scores = problem(60)
    once = evaluated(truth, scores, groups=np.arange(60))
    often = evaluated(truth.repeat(9), scores.repeat(9, axis=0), groups=np.arange(60).repeat(9))
    for name in ("accuracy_low", "recall/malignant_low", "specificity/benign_high", "auc/normal_low"):
        assert often.metrics[name] == pytest.approx(once.metrics[name], abs=1e-9)
    few = evaluated(truth, scores, groups=np.arange(60) % 7)
    assert not [name for name in few.metrics if name.endswith("_low")] and "fewer than 8" in few.settings["intervals"]
    assert "undefined" in Gate.of("recall/malignant.low>0").failure(few)


def fading(x):
    """Under noise, the second class is lost long before the others."""
    noise = x.diff(dim=3).abs().mean((1, 2, 3))[:, None]
    return 20 * x.mean((2, 3)) - 300 * noise * x.new_tensor([0, 1, 0])


def flat_colours():
    labels = torch.tensor([0] * 45 + [1] * 10 + [2] * 45)
    return (0.4 + 0.2 * torch.eye(3)[labels])[..., None, None].expand(-1, -1, 8, 8), labels


@pytest.mark.parametrize("metric", ["recall/Malignant", "sensitivity_at_99/malignant", "auc/malignant"])
def test_one_classs_figure_as_the_headline(metric):
    result = Engine().sweep(Model(fading, classes=NAMES), flat_colours(), {"gaussian_noise": [0.05]}, metric=metric)
    assert (
        result.settings["metric"] == metric.lower() and result.metrics["clean"] == 1 > result.metrics["clean_low"] > 0.5
    )
    assert (result.metrics["mpc"] == 0) == metric.startswith("recall") and "of malignant" in str(result)


def test_the_verdict_names_the_class_that_suffers_and_one_that_is_never_predicted():
    result = Engine().sweep(Model(fading, classes=NAMES), flat_colours(), {"gaussian_noise": [0.001, 0.05]})
    assert result.table["safe"].all() and result.table["worst_class"].tolist()[2] == "malignant"
    assert result.table["worst_class_change"].fillna(0).tolist() == [0, 0, -1]
    assert "recall of malignant falls by 100 points" in " ".join(str(result).split())
    blind = Model(lambda x: fading(x) - x.new_tensor([0, 99, 0]), classes=NAMES)
    for result in (Engine().sweep(blind, flat_colours(), "fog"), Engine().evaluate(blind, flat_colours())):
        assert (
            "never predicts malignant" in " ".join(str(result).split()) and "never predicts malignant" in result.html()
        )


def test_every_stratum_has_each_classs_intervals():
    truth, scores = problem()
    sites, groups = np.arange(150) // 75, np.arange(150) // 3
    classes = evaluated(truth, scores, groups=groups, by={"site": sites}).tables["strata_classes"]
    alone = evaluated(truth[75:], scores[75:], groups=groups[75:]).table
    pd.testing.assert_frame_equal(classes.query("level == '1'")[alone.columns].reset_index(drop=True), alone)
    assert alone["recall_low"].notna().all()


def light(x):
    return 10 * (x.mean((1, 2, 3))[:, None] - 0.5)


@pytest.mark.parametrize("rule", ["mean", "max"])
@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_attacks_on_whole_patients_reach_a_linear_models_worst_case(task, rule, device):
    generator, groups, budgets = np.random.default_rng(0), np.arange(120) // 4, [0.02, 0.08]
    of_group = groups % 2
    labels = of_group * (np.arange(120) % 4 < 2) if rule == "max" else of_group
    levels = 0.4 + 0.2 * labels + generator.normal(0, 0.05, 120)
    pixels = torch.tensor(levels).float().view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    data = Data((pixels, labels if task == "classification" else labels[:, None]), groups=groups)
    model = Model(light, task=task, mean=0, std=1)
    table = Engine(device).sweep(model, data, {"pgd": budgets}, per_group=rule, metric="accuracy").table
    worst = [special.expit(10 * (levels - budget * (2 * of_group - 1) - 0.5)) for budget in (0, *budgets)]
    expected = [np.mean((pd.Series(own).groupby(groups).agg(rule) > 0.5) == np.arange(30) % 2) for own in worst]
    assert table["value"].tolist() == pytest.approx(expected) and expected[0] > expected[2]


def test_attacks_count_once_by_their_worst_case():
    def sweep(*attacks):
        chosen = dict.fromkeys(attacks, (0.002, 0.008)) | {"gaussian_noise": [0.05]}
        return Engine().sweep(toys.Brightest(), toys.images(60), chosen, attack_queries=2)

    alone, both = sweep("pgd"), sweep("pgd", "square", "fgsm_targeted")
    right = (
        both.samples.query("perturbation not in ('clean', 'gaussian_noise')")
        .groupby(["severity", "id"])["correct"]
        .all()
    )
    rows = both.table.set_index("perturbation")["value"]
    assert (
        rows["worst_case"].tolist() == right.groupby("severity").mean().tolist()
        and rows["square"].mean() > rows["pgd"].mean()
    )
    assert both.metrics["mpc"] == pytest.approx((rows["worst_case"].mean() + rows["gaussian_noise"]) / 2)
    assert all(both.metrics[name] <= alone.metrics[name] + 1e-12 for name in ("mpc", "rpc", "robustness"))


def boxes_of(masks):
    places = (mask.nonzero().flip(1) for mask in masks)
    return [torch.cat([own.amin(0), own.amax(0) + 1]).float()[None] for own in places]


def contest(task, seed):
    """A fair model, its data, and answers that ignore the image."""
    generator = torch.Generator().manual_seed(seed)
    if task in ("classification", "multilabel"):
        pixels, labels = toys.images(60, seed=seed)
        kept = (labels == 1) | (torch.rand(60, generator=generator) < 0.15)  # One class is most of the data.
        pixels[torch.arange(60), labels] += 9
        data = pixels[kept], labels[kept] if task == "classification" else torch.eye(3)[labels[kept]]
        rows = [*(9 * torch.eye(3) - 4), torch.full((3,), -4.0), torch.full((3,), 4.0)]
        return toys.Brightest(), data, [lambda x, row=row: row.to(x.device).expand(len(x), -1) for row in rows]
    pixels, masks = toys.blobs(12, seed=seed)
    if task == "segmentation":
        levels = torch.tensor(-4.0), torch.tensor(4.0), 8 * masks.float().mean(0) - 2
        return toys.bright_pixels, (pixels, masks), [lambda x, own=own: 0 * x + own.to(x.device) for own in levels]
    truth = [{"boxes": own, "labels": torch.ones(1).long()} for own in boxes_of(masks)]

    def answer(boxes):
        return {"boxes": boxes, "labels": torch.ones(len(boxes)).long(), "scores": torch.full((len(boxes),), 0.9)}

    def detector(x):
        nearest = (255 * x[:, None].cpu() - pixels).abs().sum((2, 3, 4)).argmin(1)
        return [answer(truth[at]["boxes"]) for at in nearest]

    blanks = torch.empty(0, 4), torch.tensor([[0.0, 0, 24, 20]])
    return detector, (pixels, truth), [lambda x, own=own: [answer(own)] * len(x) for own in blanks]


def gates_in_the_manual():
    text = "".join(page.read_text() for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    return [Gate.of(own) for own in re.findall(r'--require "([^"]+)"', text)]


def passes(gate, result):
    try:
        return gate.failure(result) is None
    except InputError:  # It is a gate for another kind of run.
        return False


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", ["classification", "multilabel", "segmentation", "detection"])
def test_no_constant_answer_wins_or_passes_a_gate(task, seed):
    fair, data, constants = contest(task, seed)

    def results(model, data):
        options = {"classes": NAMES} if task in ("classification", "multilabel") else {}
        model = Model(model, task=task, mean=0, std=1, **options)
        return Engine().evaluate(model, data), Engine().sweep(model, data, {"gaussian_noise": [0.01]}, pictures=False)

    (_, better), gates = results(fair, data), gates_in_the_manual()
    assert any(passes(gate, better) for gate in gates)
    for constant in constants:
        evaluation, sweep = results(constant, data)
        assert sweep.metrics["mpc"] < better.metrics["mpc"] and sweep.metrics["clean"] < better.metrics["clean"]
        assert sweep.metrics["robustness"] is sweep.metrics["rpc"] is None
        for result in (evaluation, sweep, results(constant, data[0])[1]):
            assert [gate for gate in gates if passes(gate, result)] == []
    for result in results(fair, data):
        for name in result.metrics:
            check_spelling(name, result.job)


def test_agreement_is_not_called_accuracy_or_clean():
    result = Engine().sweep(toys.Brightest(), toys.images()[0], "gaussian_noise")
    assert result.metrics["clean"] is None and np.isnan(result.table["value"][0]) and "accuracy" not in result.table
    assert 0 < result.metrics["mpc"] < 1 and "agreement" in str(result)
    assert not re.search(r"(?i)accuracy|clean \d|Clean agreement", str(result) + result.html())


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        ("mcp>0", "'mcp'. Did you mean 'mpc'"),
        ("recall/gren.low>0", "Did you mean 'recall/green'"),
        ("fog@6>0", "fog@6"),
        ("flatness/frost>0", "flatness/frost"),
        ("dice/red>0", "dice/red"),
    ],
)
def test_gates_are_checked_before_the_sweep(gate, message, cli, tmp_path):
    toys.write_folder(tmp_path / "val")
    command = "sweep", f"{toys.__file__}:build", tmp_path / "val", "--classes", "red,green,blue", "-p", "fog"
    code, _, error = cli(*command, "--out", tmp_path / "run", "--require", gate)
    assert code == 2 and message in error and not (tmp_path / "run").exists()
    code, out, _ = cli(*command, "--json", "--require", "recall/green.low>0.1", "--require", "fog@5.high>0")
    assert code == 0 and json.loads(out)["recall/green_low"] > 0.1


def test_a_detectors_plain_precision_is_not_that_of_its_pairs(cli, shared):
    code, _, error = cli(
        "detections", shared / "voc100/gt.json", shared / "voc100/dt.json", "--require", "precision>=0.9"
    )
    assert code == 2 and "'detection_precision' or 'pair_precision'" in error
