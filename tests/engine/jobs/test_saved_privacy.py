"""Saved boxes and masks of patients are scored without naming anyone, as a model's runs are."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from assay import Engine
from tests.engine.data.test_privacy import MARK, leaks


def write_boxes(root):
    """White pictures whose objects are all missed. The last has predictions but no label file."""
    names = [f"{MARK}-{number}" for number in range(4)]
    for folder in ("images", "labels", "found"):
        (root / folder).mkdir(parents=True)
    for name in names:
        Image.new("RGB", (40, 40), "white").save(root / f"images/{name}.png")
        (root / f"found/{name}.txt").write_text("0 0.8 0.8 0.2 0.2 0.9\n")
    for name in names[:-1]:
        (root / f"labels/{name}.txt").write_text("0 0.2 0.2 0.2 0.2\n")
    return pd.DataFrame({"image": names, "patient": [f"{MARK} A", f"{MARK} B"] * 2, "site": ["north"] + ["south"] * 3})


def brightness(result):
    return np.median(np.asarray(Image.open(io.BytesIO(result.pictures["jpeg"][0]))))


def test_boxes_with_patients_name_nobody(tmp_path):
    table, sides = write_boxes(root := tmp_path / MARK), (root / "labels", root / "found")
    options = {"confidence": "last", "by": ["site", "patient"], "metadata": table}
    result = Engine().detections(*sides, **options, out=tmp_path / "out/run", export=tmp_path / "out/pairs")
    assert leaks(tmp_path / "out") == [] and brightness(result) < 100
    assert result.samples["id"].tolist() == [f"sample-00000{number}" for number in (1, 2, 3, 4)]
    assert result.tables["strata"]["level"].tolist() == ["north", "south", "group-00001", "group-00002"]
    assert any("sample-000004" in note for note in result.notes)
    named = Engine().detections(*sides, confidence="last", out=tmp_path / "named")
    assert "samples.parquet" in leaks(tmp_path / "named") and brightness(named) > 200


def test_masks_with_groups_name_nobody(tmp_path):
    for side in (sides := [tmp_path / MARK / name for name in ("truth", "found")]):
        side.mkdir(parents=True)
        for number in range(2):
            Image.fromarray(np.eye(8, dtype=np.uint8)).save(side / f"{MARK}{number}.png")
    Engine().masks(*sides, groups=["a", "b"], out=tmp_path / "run")
    Engine().masks(*sides, groups=["a", "b"], pseudonymise=False, out=tmp_path / "named")
    assert leaks(tmp_path / "run") == [] and "samples.parquet" in leaks(tmp_path / "named")
