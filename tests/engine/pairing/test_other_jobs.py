"""Diffs and leaderboards of runs that are not a model's sweep."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

import assay
from assay import Engine, InputError, Model
from assay.metrics.corruption_error import ALEXNET
from tests import box_cases, faces, toys

ENGINE = Engine("cpu")


def text(result):
    return " ".join(str(result).split())


def test_saved_boxes_of_a_real_detector(shared, tmp_path):
    truth, found = shared / "coco_detr/gt.json", json.loads((shared / "coco_detr/dt.json").read_text())
    (tmp_path / "all.json").write_text(json.dumps(found))
    (tmp_path / "some.json").write_text(
        json.dumps([own for at, own in enumerate(found) if own["category_id"] != 1 or at % 2])
    )
    before, after = (
        ENGINE.detections(truth, tmp_path / f"{own}.json", metrics="coco", out=tmp_path / own)
        for own in ("all", "some")
    )
    result = ENGINE.diff(tmp_path / "all", tmp_path / "some")
    assert result.metrics["ap_change"] == pytest.approx(after.metrics["ap"] - before.metrics["ap"])
    classes = result.tables["classes"].query("figure == 'ap'").set_index("name")
    assert classes["candidate"].to_dict() == pytest.approx(after.table.set_index("name")["ap"].dropna().to_dict())
    assert classes.query("outcome != 'tie'")["outcome"].to_dict() == {"person": "worse"}
    assert "The AP of person falls" in text(result) and result.pictures["caption"][1].startswith("Candidate")
    assert "ap_small_change_low" not in result.metrics
    assert ENGINE.expecting(["ap_small_change.low"]).diff(before, after).metrics["ap_small_change_low"] < 0
    with pytest.raises(InputError, match="the truth"):
        ENGINE.diff(*(ENGINE.detections(*box_cases.random_case(seed), metrics="ap") for seed in (0, 1)))


def test_a_metric_that_no_draw_moves_is_still_uncertain():
    truth = [{"boxes": np.array([[0.0, 0, 9, 9], [20, 0, 29, 9]]), "labels": np.zeros(2, int)}] * 12
    half = [{name: own[:1] for name, own in truth[0].items()}] * 12
    rows = ENGINE.diff(*(ENGINE.detections(truth, own, metrics="matching") for own in (truth, half))).table
    alarms = rows.set_index("metric").loc["false_alarm_rate"]
    assert alarms["low"] < alarms["change"] == 0 < alarms["high"]


def test_datasets_are_paired_by_what_they_gave():
    pixels, labels = toys.images()
    sets = (torch.utils.data.TensorDataset(own, labels) for own in (pixels, pixels.clone(), pixels.flip(2)))
    runs = [
        ENGINE.evaluate(Model(toys.Brightest(), size=size), own) for size, own in zip((20, 2, 2), sets, strict=True)
    ]
    assert (
        ENGINE.diff(*runs[:2]).metrics["accuracy_change"] == runs[1].metrics["accuracy"] - runs[0].metrics["accuracy"]
    )
    with pytest.raises(InputError, match="the data"):
        ENGINE.diff(*runs[1:])


def test_saved_masks_where_lower_is_better():
    truth = toys.blobs(12)[1].numpy()
    near, far = (ENGINE.masks(truth, np.roll(truth, shift, 2)) for shift in (1, 3))
    result = ENGINE.diff(near, far)
    rows = result.table.set_index("metric")
    assert rows.at["hd95", "change"] == pytest.approx(far.metrics["hd95"] - near.metrics["hd95"])
    assert rows.at["hd95", "low"] > 0 > rows.at["dice", "high"] and set(rows["outcome"][["hd95", "dice"]]) == {"worse"}
    assert len(result.samples) == 12 and result.samples["change"].is_monotonic_increasing and len(result.pictures) == 6
    with pytest.raises(InputError, match="the job: saved masks against saved boxes"):
        ENGINE.diff(near, ENGINE.detections(*box_cases.random_case(0), metrics="ap"))


def test_generators_are_ranked_by_fid_and_tied_by_kid(tmp_path):
    real, *generated = np.random.default_rng(0).normal(size=(4, 400, 4))
    for name, features in zip(("good", "twin", "bad"), np.add(generated, [[[0]], [[0]], [[1]]]), strict=True):
        ENGINE.fid(real, features, out=tmp_path / name)
    result, table = ENGINE.diff(tmp_path / "good", tmp_path / "bad"), ENGINE.report(tmp_path).table
    assert result.metrics["fid_change"] == pytest.approx(4, rel=0.25) and result.metrics["kid_change_low"] > 0
    assert "By KID, the candidate is worse" in text(result) and "</html>" in result.html()
    assert table["run"].iloc[2] == "bad" and table["ties_best"].tolist() == [True, True, False]
    with pytest.raises(InputError, match="the first set"):
        ENGINE.diff(tmp_path / "good", ENGINE.fid(real + 1, generated[0]))
    with pytest.raises(InputError, match="on which FID depends: 400 against 100"):
        ENGINE.diff(tmp_path / "good", ENGINE.fid(real, generated[0][:100]))


def test_comparisons_are_paired_model_by_model():
    def compared(**sizes):
        models = {name: Model(toys.Brightest(), size=size) for name, size in sizes.items()}
        return ENGINE.compare(models, toys.images(), {"gaussian_noise": [0.3]})

    before, after = compared(a=20, b=20, c=4), compared(b=2, a=20)
    result = ENGINE.diff(before, after)
    assert result.metrics["mpc/a_change_low"] == 0 > result.metrics["mpc/b_change_high"]
    assert result.metrics["L/b_change"] == pytest.approx(after.metrics["L/b"] - before.metrics["L/b"])
    assert "a: On 30 images, nothing changed" in text(result) and "has c" in result.notes[0] and result.html()
    with pytest.raises(InputError, match="no model of the same name"):
        ENGINE.diff(before, compared(d=4))


@pytest.mark.slow
def test_face_swaps(shared, tmp_path):
    files = [str(own) for own in sorted(shared.glob("faces/*neutral_front.jpg"))[:1]] * 10
    pairs = pd.DataFrame({"id": list("abcdefghij"), "set": "occlusion", "source": files, "template": files})
    for at in range(10):
        mask = np.zeros(Image.open(files[0]).size[::-1], np.uint8)
        mask[: 20 * (at + 3)] = 1
        Image.fromarray(mask).save(tmp_path / f"{at}.png")
    pairs["mask"] = [str(tmp_path / f"{at}.png") for at in range(10)]
    options = {"weights": faces.weights_folder(shared, tmp_path), "network": None}
    for name, factor in {"old": 0.95, "new": 0.8}.items():
        swap = {name: lambda sources, templates, factor=factor: templates * factor}
        ENGINE.face_swap(pairs, swap, out=tmp_path / "runs" / name, **options)
    before, after = (
        assay.load(tmp_path / "runs" / own).samples.query("model == @own")["mse"] for own in ("old", "new")
    )
    result = ENGINE.diff(tmp_path / "runs/old", tmp_path / "runs/new")
    assert result.metrics["occlusion_change"] == pytest.approx(after.mean() - before.mean())
    assert result.metrics["occlusion_change_low"] > 0 and "By occlusion, the candidate is worse" in text(result)
    assert len(result.samples) == 10 and len(result.pictures) and "</html>" in result.html()
    assert ENGINE.report(tmp_path / "runs").table["model"].tolist() == ["old", "new"]


@pytest.mark.slow
def test_imagenet_c_without_its_clean_images(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.data.sources.imagenet_c.OFFICIAL", (3, (8, 8)))
    names = ["n01440764", "n01443537", "n01484850"]
    for seed, (name, severity) in enumerate(itertools.product(ALEXNET, range(1, 6))):
        toys.write_folder(tmp_path / name / str(severity), names, 12, size=(8, 8), seed=seed)
    models = toys.Brightest(), torch.nn.Sequential(torch.nn.MaxPool2d(4), toys.Brightest())
    runs = [ENGINE.sweep(Model(own, classes=names, size=8, mean=0, std=1), tmp_path) for own in models]
    result = ENGINE.diff(*runs)
    row = result.table.set_index("metric").loc["mce"]
    assert row["change"] == runs[1].metrics["mce"] - runs[0].metrics["mce"] and row["high"] < 0
    assert row["outcome"] == "better"
    right = [run.samples.pivot_table("correct", "id", "perturbation") for run in runs]
    expected = stats.ttest_1samp(((right[0] - right[1]) / pd.Series(ALEXNET)).mean(axis=1), 0).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(expected, abs=0.05 * np.ptp(expected))
    assert result.metrics["clean_change"] is None and "accuracy_change" not in result.metrics and result.html()


@pytest.mark.slow
def test_profiles(tmp_path):
    for name in "ab":
        ENGINE.profile(toys.Brightest(), toys.images(), "contrast", out=tmp_path / name)
    speeds = [assay.load(tmp_path / name).metrics["images_per_second"] for name in "ab"]
    result, board = ENGINE.diff(tmp_path / "a", tmp_path / "b"), ENGINE.report(tmp_path)
    assert result.metrics["images_per_second_change"] == speeds[1] - speeds[0] and "no interval" in text(result)
    assert board.table["value"].tolist() == sorted(speeds, reverse=True) and result.html() and board.html()


def test_a_leaderboard_ties_runs_where_their_diff_does(tmp_path, cli):
    runs, hostile = tmp_path / "runs", r"\input{x} 100% [a_b] & $~^#"
    plan = {"gaussian_noise": [0.3], "occlusion": [0.2]}
    for name, size in {"a": 20, "b": 12, hostile: 2}.items():
        ENGINE.sweep(Model(toys.Brightest(), size=size), toys.images(60), plan, runs / name, pictures=False)
    truth = toys.blobs(12)[1].numpy()
    for shift in (3, 1):
        ENGINE.masks(truth, np.roll(truth, shift, 2), out=runs / f"masks{shift}")
    ENGINE.diff(runs / "a", runs / "b", runs / "diff")
    board = ENGINE.report(runs, tmp_path / "board")
    swept, masks = (rows for _, rows in board.table.groupby("board"))
    assert masks["run"].tolist() == ["masks1", "masks3"] and masks["ties_best"].tolist() == [True, False]
    assert (
        swept["run"].iloc[2] == hostile
        and swept["tied_with"].tolist() == ["2", "1, 3", "2"]
        and "diff" in board.notes[0]
    )
    for name, row in swept.set_index("run").iterrows():
        outcome = ENGINE.diff(runs / swept["run"].iloc[0], runs / name).table.set_index("metric").at["mpc", "outcome"]
        assert row["ties_best"] == (outcome == "tie")
        assert row["mpc/occlusion"] == assay.load(runs / name).table["value"].iloc[-1]
    assert re.search(r"cannot tell that from the result of [ab]\. The difference from \\input", text(board))
    latex = (tmp_path / "board/leaderboard.tex").read_text()
    assert r"\textbackslash{}input\{x\} 100\% {[}a\_b{]} \& \$\textasciitilde{}\textasciicircum{}\#" in latex
    assert latex.count(r"\textbf") == 3 and r"Clean & gaussian\_noise & occlusion \\" in latex
    assert board.html().count("<svg") == 2 and "</html>" in assay.load(board.save(tmp_path / "saved")).html()
    (tmp_path / "board/leaderboard.tex").write_text("my own table")
    assert "leaderboard.tex that Assay did not write" in cli("report", runs, "--out", tmp_path / "board")[2]
