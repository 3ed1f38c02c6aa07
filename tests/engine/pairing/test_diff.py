import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from sklearn import metrics as sk

import assay
from assay import Data, Engine, InputError, Model
from tests import toys
from tests.conftest import ROOT, slow

ENGINE = Engine("cpu", seed=3)
PLAN = {"gaussian_noise": [0.1, 0.3], "fgsm": [0.002], "pgd": [0.002]}
FIXTURES = ROOT / "tests/fixtures"


def model(size, **options):
    return Model(toys.Brightest(), size=size, mean=0, std=1, **{"classes": toys.NAMES} | options)


def text(result):
    return " ".join(str(result).split())


def interval(result, name):
    return [result.metrics[f"{name}_change{end}"] for end in ("", "_low", "_high")]


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Two sweeps of one folder. The second model sees so few pixels that noise breaks it."""
    root = tmp_path_factory.mktemp("nights")
    toys.write_folder(root / "val", count=90)
    for name, size in {"old": 20, "new": 3}.items():
        ENGINE.sweep(model(size), root / "val", PLAN, root / name, attack_steps=2)
    return root


def detector(shift):
    def boxes(x):
        corners = torch.tensor([[2.0, 2, 12, 12]])
        return [
            {"boxes": corners + shift * own[0, 0, :4], "scores": own.mean()[None], "labels": torch.tensor([1])}
            for own in x
        ]

    return Model(boxes, task="detection", mean=0, std=1)


def rivals(task):
    """Two models, their data, and the options of their runs."""
    pixels, labels = toys.images(36)
    if task == "segmentation":
        cuts = (Model(lambda x, cut=cut: 20 * (x - cut), mean=0, std=1) for cut in (0.5, 0.48))
        return *cuts, toys.blobs(12), {}
    if task == "detection":
        truth = [{"boxes": torch.tensor([[2.0, 2, 12, 12]]), "labels": torch.tensor([1])}] * 12
        return detector(2), detector(5), (pixels[:12], truth), {}
    if task == "multilabel":
        return model(20, task=task), model(3, task=task), (pixels, torch.eye(3)[labels]), {}
    groups = np.arange(36) % 12
    options = {"per_group": "mean"} if task == "patients" else {"metric": "recall/red"} if task == "one class" else {}
    return model(20), model(3), Data((pixels, labels), groups=groups), options


@pytest.mark.parametrize(
    "task", ["groups", "segmentation", "detection", slow("multilabel"), slow("patients"), slow("one class")]
)
def test_diff_of_saved_runs_equals_compare_of_live_models(task, tmp_path):
    *models, data, options = rivals(task)
    plan = {"gaussian_noise": [0.05, 0.2]}
    for name, own in zip("ab", models, strict=True):
        ENGINE.sweep(own, data, plan, tmp_path / name, **options)
    changed = Engine().diff(tmp_path / "a", tmp_path / "b")
    compared = ENGINE.compare({"b": models[1], "a": models[0]}, data, plan, **options)
    pairs = compared.tables["differences"].query("metric != 'L'").set_index("metric")
    assert len(pairs) >= 4 and pairs.at["mpc", "difference"] != 0
    for name, row in pairs.iterrows():
        assert interval(changed, name) == pytest.approx(row[["difference", "low", "high"]].tolist(), abs=1e-12), name
    assert "</html>" in changed.html() and "</html>" in compared.html() and "first" in text(compared)


def test_changes_against_scikit_learn_and_scipy(nights):
    result, runs = Engine().diff(nights / "old", nights / "new"), [assay.load(nights / own) for own in ("old", "new")]
    right = [run.samples.pivot(index="id", columns=["perturbation", "severity"], values="correct") for run in runs]
    gains = right[1].astype(float) - right[0].astype(float)
    attacked = [(own["fgsm", 1] & own["pgd", 1]).astype(float) for own in right]
    noise, is_red = gains["gaussian_noise"], gains.index.str.startswith("red")
    for name, values in {
        "gaussian_noise@2": noise[2],
        "mpc/gaussian_noise": noise.mean(axis=1),
        "mpc": (noise.mean(axis=1) + attacked[1] - attacked[0]) / 2,
        "perturbed/red": gains.drop(columns="clean", level=0).mean(axis=1)[is_red],
    }.items():
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert interval(result, name)[0] == pytest.approx(values.mean())
        assert interval(result, name)[1:] == pytest.approx(expected, abs=0.05 * np.ptp(expected)), name
    clean = [run.samples.query("perturbation == 'clean'") for run in runs]
    scores = [sk.f1_score(own["label"], own["prediction"], average=None) for own in clean]
    assert [result.metrics[f"f1/{name}_change"] for name in toys.NAMES] == pytest.approx(scores[1] - scores[0])
    listed = result.samples.set_index(["perturbation", "severity", "id"])["change"].to_dict()
    assert listed == {(*at, name): own for at, column in gains.items() for name, own in column.items() if own}
    assert "the candidate is worse: mean accuracy under perturbation falls" in text(result)
    backwards = Engine().diff(*runs[::-1])
    assert interval(backwards, "mpc") == pytest.approx([-interval(result, "mpc")[at] for at in (0, 2, 1)])
    assert "the candidate is better" in text(backwards)


def test_patients_are_resampled_whole():
    """Twenty copies of each image say no more than the image does."""
    generator, labels = np.random.default_rng(0), np.arange(40) % 2
    margins = 2 * labels - 1 + generator.normal(0, 1.5, (2, 40))

    def width(copies, groups):
        pairs = (toys.lookup(own.repeat(copies)[:, None]) for own in margins)
        runs = (ENGINE.evaluate(own, Data((pixels, labels.repeat(copies)), groups=groups)) for own, pixels in pairs)
        return np.ptp(interval(ENGINE.diff(*runs), "accuracy")[1:])

    single = width(1, None)
    assert width(20, np.arange(40).repeat(20)) == pytest.approx(single, rel=0.1) and width(20, None) < single / 3


def test_many_samples_are_drawn_in_lots_and_keep_their_interval():
    """Every other sample is much harder for the candidate, so lots that followed the data's order would show it."""
    generator, labels = np.random.default_rng(0), np.arange(8192) // 2 % 2
    right = generator.random((2, 8192)) < np.array([[0.9, 0.9], [0.9, 0.2]])[:, np.arange(8192) % 2]
    pairs = (toys.lookup(np.where(own == labels, 3, -3)[:, None]) for own in right)
    result = ENGINE.diff(*(ENGINE.evaluate(own, (pixels, labels), pictures=False) for own, pixels in pairs))
    expected = stats.ttest_1samp(right[1] - 1.0 * right[0], 0).confidence_interval()
    assert interval(result, "accuracy")[1:] == pytest.approx(expected, abs=0.04 * np.ptp(expected))


def test_gates_on_totals_conditions_and_classes(nights, cli, tmp_path):
    def code(*gates, runs=("old", "new")):
        return cli("diff", *(nights / own for own in runs), *(f"--require={gate}" for gate in gates))

    assert code("clean_change.low>-0.2", "fgsm@1_change.high>0", "sensitivity/red_change.low>-0.5")[0] == 0
    status, _, errors = code("mpc_change.low>-0.02", "gaussian_noise@2_change>-0.02", "recall/red_change.low>0")
    assert status == 1 and errors.count("Not met") == 3
    assert code("mpc_change.low>-0.02", runs=("old", "old"))[0] == 0
    assert code("sensitivity_at_80/red_change.low>-1")[0] == 0  # Resampled only because it is asked for.
    for gate, message in {"mpc>0": "end in _change", "recall/rde_change>0": "Did you mean 'recall/red_change'"}.items():
        assert (found := code(gate))[0] == 2 and message in found[2]
    status, out, _ = cli("diff", nights / "old", nights / "new", "--json", "--out", tmp_path / "diff")
    saved = assay.load(tmp_path / "diff")
    assert status == 0 and json.loads(out) == saved.metrics and len(saved.samples) and "is worse" in text(saved)
    assert "not a run of a job" in cli("diff", tmp_path / "diff", nights / "new")[2]


@pytest.mark.slow
def test_the_command_loads_no_torch(nights):
    script = "import sys, assay; print(assay.Engine().diff(*sys.argv[1:]).html()); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, nights / "old", nights / "new"], check=True, capture_output=True)


def test_pictures_are_of_the_samples_that_changed(nights, tmp_path):
    def shown(result):
        return {row.remark.splitlines()[-1]: row.jpeg for row in result.pictures.itertuples()}

    result = Engine().diff(nights / "old", nights / "new")
    pictures = shown(result)
    assert len(pictures) >= 12 and set(pictures) <= set(result.samples["id"])
    for name, jpeg in pictures.items():
        small = np.asarray(Image.open(io.BytesIO(jpeg)).resize((24, 20), Image.Resampling.BOX).convert("L"), float)
        assert np.abs(small - np.asarray(Image.open(nights / "val" / name).convert("L"))).mean() < 4
    assert Engine().diff(nights / "old", nights / "new", pictures=False).pictures.empty
    assert str(nights).encode() not in (nights / "old/outcomes.parquet").read_bytes()
    moved = [shutil.copytree(nights / own, tmp_path / own) for own in ("old", "new")]
    toys.write_folder(tmp_path / "val", count=90, seed=1)  # Other images, where the runs' own used to be.
    assert set(shown(Engine().diff(*moved)).values()) <= {
        own for run in moved for own in assay.load(run).pictures["jpeg"]
    }
    assert shown(Engine().diff(*moved, data=nights / "val")) == pictures
    with pytest.raises(InputError, match="not the data of these runs"):
        Engine().diff(*moved, data=tmp_path / "val")


def test_a_diff_is_pseudonymised_if_either_run_is(tmp_path):
    mark = "Zanzibar"
    paths, labels = toys.write_folder(root := tmp_path / mark, count=36)
    rows = [
        f"{(root / path).rename(root / f'{mark}{at}.png').name},{labels[at]},{mark}{at % 12}"
        for at, path in enumerate(paths)
    ]
    (table := root / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    plan = {"gaussian_noise": [0.3]}
    named = ENGINE.sweep(model(20), Data(table, pseudonymise=False), plan)
    private = ENGINE.sweep(model(3), table, plan)
    for at, runs in enumerate([(named, private), (private, named)]):
        for data in (None, Data(table, pseudonymise=False)):
            result = ENGINE.diff(*runs, tmp_path / f"diff{at}", data=data)
            assert (
                result.pictures.empty and result.samples["id"].str.startswith("sample-").all() and len(result.samples)
            )
            assert mark not in repr([result.html(), str(result), result.samples.to_csv(), result.settings])
    assert len(ENGINE.diff(named, private, data=Data(table, text_free=True)).pictures)
    assert "over groups" in result.settings["intervals"] and result.settings["pseudonymised"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": toys.images(12, seed=1)}, "the data"),
        ({"data": (toys.images(12)[0], toys.images(12)[1].flip(0))}, "its labels"),
        ({"perturbations": "occlusion"}, "the perturbations: gaussian_noise against occlusion"),
        ({"perturbations": {"gaussian_noise": [0.2]}}, "the strengths of gaussian_noise: 0.1 against 0.2"),
        ({"metric": "f1"}, "the headline metric: accuracy against f1"),
        ({"samples": 9}, "the number of samples: 12 against 9"),
        ({"safe_fraction": 0.5}, "safe_fraction: 0.8 against 0.5"),
        ({"seed": 1}, "seed: 0 against 1"),
        ({"model": toys.bright_pixels, "data": toys.blobs(2)}, "the task: classification against segmentation"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused_with_what_differs(change, message):
    def run(seed=0, **options):
        usual = {"model": toys.Brightest(), "data": toys.images(12), "perturbations": {"gaussian_noise": [0.1]}}
        return Engine("cpu", seed).sweep(**usual | options, pictures=False)

    with pytest.raises(InputError, match=message):
        Engine().diff(run(), run(**change))


def test_equal_counts_of_other_samples_are_refused():
    runs = [Engine("cpu", seed).evaluate(toys.Brightest(), toys.images(), samples=12) for seed in (0, 1)]
    with pytest.raises(InputError, match="which samples were used"):
        Engine().diff(*runs)


def test_formats_are_never_mixed_and_released_folders_are_diffed_without_pairing(nights, tmp_path):
    with pytest.raises(InputError, match=r"the format of their folders.*: 1 against 2"):
        Engine().diff(FIXTURES / "format-1/sweep", FIXTURES / "format-2/sweep")
    for folder in FIXTURES.glob("format-*/*"):
        result = Engine().diff(folder, folder)
        assert {own for name, own in result.metrics.items() if name.endswith("_change")} - {None} == {0}
        assert "</html>" in result.html() and str(result)
    (shutil.copytree(nights / "old", tmp_path / "old") / "outcomes.parquet").unlink()
    loose, paired = (Engine().diff(own / "old", nights / "new") for own in (tmp_path, nights))
    assert interval(loose, "mpc")[0] == interval(paired, "mpc")[0] and "wider than paired" in loose.notes[0]
    assert np.ptp(interval(loose, "mpc")[1:]) > 1.5 * np.ptp(interval(paired, "mpc")[1:])
    (tmp_path / "old/outcomes.parquet").write_bytes((nights / "old/outcomes.parquet").read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        Engine().diff(tmp_path / "old", nights / "new")


def test_agreeing_on_a_few_samples_proves_little():
    labels = np.arange(20) % 2
    pairs = [toys.lookup((2 * labels[:, None] - 1) * scale) for scale in (2, 3)]
    runs = [ENGINE.evaluate(own, (pixels, labels)) for own, pixels in pairs]
    change, low, high = interval(ENGINE.diff(*runs), "accuracy")
    assert change == 0 and low < -0.1 and high > 0.1 and "no difference can be shown" in text(ENGINE.diff(*runs))
    few = [ENGINE.evaluate(own, (pixels, labels), samples=5) for own, pixels in pairs]
    assert "accuracy_change_low" not in ENGINE.diff(*few).metrics


def test_unlabelled_sweeps_and_classes_in_another_order():
    pixels, labels = toys.images()
    runs = [ENGINE.sweep(model(size), pixels, {"gaussian_noise": [0.3]}) for size in (20, 3)]
    result = ENGINE.diff(*runs)
    assert result.metrics["clean_change"] is None and "mean agreement under perturbation" in text(result)
    assert interval(result, "mpc")[0] == runs[1].metrics["mpc"] - runs[0].metrics["mpc"] and len(result.samples)
    assert "accuracy_change" not in result.metrics and "</html>" in result.html()
    network, data = toys.Brightest().eval(), (pixels, [toys.NAMES[own] for own in labels])
    flipped = Model(lambda x: network(x).flip(1), classes=toys.NAMES[::-1])
    result = ENGINE.diff(*(ENGINE.evaluate(own, data) for own in (Model(network, classes=toys.NAMES), flipped)))
    assert [result.metrics[f"precision/{name}_change"] for name in toys.NAMES] == [0, 0, 0] and result.samples.empty


@pytest.mark.slow
def test_diff_equals_compare_for_a_real_network_at_two_sizes(shared, tmp_path):
    models = {str(size): Model("timm:mobilenetv3_small_100.lamb_in1k", size=size) for size in (224, 96)}
    data, plan = shared / "photos/labels.csv", {"gaussian_noise": [0.08]}
    for name, own in models.items():
        ENGINE.sweep(own, data, plan, tmp_path / name)
    changed = Engine().diff(tmp_path / "96", tmp_path / "224")
    pairs = ENGINE.compare(models, data, plan).tables["differences"].set_index("metric")
    for name in ("accuracy", "precision", "recall", "auc", "mpc"):
        assert interval(changed, name) == pytest.approx(pairs.loc[name, ["difference", "low", "high"]].tolist())
    assert "the candidate is better" in text(changed) and len(changed.pictures)
