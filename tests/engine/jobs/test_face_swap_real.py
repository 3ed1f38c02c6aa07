"""From a folder of real faces to a ranking, with real networks and a real swap."""

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import assay
from tests import faces as real
from tests.faces import read, see

ENGINE = assay.Engine("cpu")
EYES, LIPS = [33, 133, 159, 145, 362, 263, 386, 374], [0, 17, 61, 291, 13, 14]


def spoiled(name, source, template, points, keep):
    """The swap, and the ways of spoiling it."""
    result, own = real.swap(source, template, *points, keep), points[1]
    scale = np.ptp(own[:, 1]) / 100
    if name == "blurred eyes":
        (left, top), (right, bottom) = (
            (edge(own[EYES], axis=0) + margin * scale).astype(int) for edge, margin in ((np.min, -8), (np.max, 8))
        )
        result[top:bottom, left:right] = cv2.GaussianBlur(result, (0, 0), 3 * scale)[top:bottom, left:right]
    elif name == "painted over":
        result = real.swap(source, template, *points)
    elif name == "shifted mouth":
        fixed = own[np.linalg.norm(own - own[LIPS].mean(axis=0), axis=1) > 28 * scale][::4]
        result = real.warp(result, np.r_[fixed, own[LIPS]], np.r_[fixed, own[LIPS] + [0, 6 * scale]], result.shape[:2])
    elif name == "leaked":
        result = real.swap(source, template, *points, keep, strength=0.4)
    return result


@pytest.mark.slow
def test_sets_are_built_and_a_real_swap_is_ranked(shared, tmp_path):
    weights, sets = real.weights_folder(shared, tmp_path), tmp_path / "sets"
    for file in shared.glob("faces/*.jpg"):
        if "front" in file.name or ("neutral_left_profile" in file.name and file.name < "005"):
            (folder := tmp_path / "people" / file.name[:3]).mkdir(parents=True, exist_ok=True)
            side = 1024 if "smiling" in file.name and file.name < "005" else 384
            Image.open(file).resize((side, side)).save(folder / file.name, quality=95)
    sizes = {"natural": 10, "occlusion": 3}
    summary = ENGINE.face_sets(tmp_path / "people", sets, sizes=sizes, occluders=True, outlines=True, weights=weights)
    assert summary[["pairs", "people"]].to_numpy().tolist() == [[10, 7], [3, 3], [3, 3], [3, 3]]

    pairs, numbered = pd.read_csv(sets / "pairs.csv", dtype=str), pd.read_csv(sets / "faces.csv")["path"]
    origins = {
        role: numbered[pairs[role].str[-10:-4].astype(int)].reset_index(drop=True) for role in ("source", "template")
    }
    assert origins["template"].str.contains("profile").equals(pairs["set"] == "pose")
    assert (origins["source"].str[:3] == origins["template"].str[:3]).equals(pairs["set"].isin(["occlusion", "pose"]))
    assert (origins["source"] != origins["template"]).all()

    models = {name: tmp_path / name for name in ("swap", "blurred eyes", "painted over", "shifted mouth", "leaked")}
    for pair, origin in zip(pairs.itertuples(), origins["template"], strict=True):
        source, template, keep = read(sets / pair.source), read(sets / pair.template), None
        clean = read(tmp_path / "people" / origin) if pair.set == "occlusion" else template
        if pair.set == "occlusion":
            keep = np.array(Image.open(sets / pair.mask)) > 0
            assert np.array_equal((clean != template).any(dim=0), keep)
        points = torch.view_as_real(see(weights, [source, clean], "landmarks")[1].points).numpy()
        arrays = [image.permute(1, 2, 0).contiguous().numpy() for image in (source, template)]
        for name, folder in models.items():
            folder.mkdir(exist_ok=True)
            if name == "swap" or pair.set == ("occlusion" if name == "painted over" else "natural"):
                Image.fromarray(spoiled(name, *arrays, points, keep)).save(folder / f"{pair.id}.bmp")
            else:
                (folder / f"{pair.id}.bmp").symlink_to(models["swap"] / f"{pair.id}.bmp")

    recognition = real.recognition(weights, [read(sets / path) for path in pairs["template"][:10]])
    options = {
        "weights": weights,
        "face_networks": {"recognition": recognition},
        "network": assay.Model("timm:inception_v3.tv_in1k", size=171),
        "resize": "pytorch-fid",
    }
    result = ENGINE.face_swap(sets / "pairs.csv", models, **options)
    table = result.table.set_index("model")
    assert not result.undefined and not result.tables["sets"][["fail_criteria", "unchecked"]].any(axis=None)
    assert table["total"].idxmax() == "copy template" and table["balanced"].is_monotonic_decreasing
    assert table.at["swap", "balanced"] > table["balanced"][table["baseline"]].max()
    assert not table.loc["copy template", ["naturalness", "high_res", "occlusion", "pose", "expression"]].any()
    for model, score in (
        ("blurred eyes", "natural_eye_fid"),
        ("blurred eyes", "naturalness"),
        ("painted over", "occlusion"),
        ("shifted mouth", "expression"),
        ("leaked", "identity"),
    ):
        assert table.at[model, score] > 1.1 * table.at["swap", score], (model, score)
    assert len(result.pictures) == 6 * 5 * 3 and result.html().count("<polygon") == 4 + 7

    alone = ENGINE.face_swap(pairs[pairs["set"] == "natural"], {"swap": models["swap"]}, root=sets, **options)
    assert alone.table["model"][0] == "swap" and "leave out high_res, occlusion, pose" in alone.notes[0]
    assert alone.metrics["identity/swap"] == pytest.approx(table.at["swap", "identity"], abs=1e-3)
