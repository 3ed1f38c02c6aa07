"""The run folders in tests/fixtures are never made again: every release must open them."""

import json
import shutil

import pandas as pd
import pytest

import assay
from tests.conftest import ROOT

FOLDERS = sorted(ROOT.glob("tests/fixtures/format-*/*"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_released_folder_opens_whole(folder, tmp_path):
    saved, result = json.loads((folder / "result.json").read_text()), assay.load(folder)
    assert (result.metrics, result.notes) == (saved["metrics"], saved["notes"])
    assert list(result.tables) == saved["tables"] and len(result.table) == len(pd.read_csv(folder / "table.csv"))
    assert len(result.samples) and saved["settings"]["title"] in str(result) and "</html>" in result.html()
    copy = assay.load(result.save(tmp_path / "copy"))
    assert copy.samples.equals(result.samples) and copy.pictures.equals(result.pictures)
    assert folder.parent.name == f"format-{json.loads((tmp_path / 'copy/result.json').read_text())['format']}"


def test_released_folders_are_ranked_but_never_beside_another_format(tmp_path):
    assert len(assay.Engine().report([own for own in FOLDERS if own.parent.name == "format-1"]).table) == 6
    old, new = (shutil.copytree(ROOT / "tests/fixtures/format-1/sweep", tmp_path / name) for name in ("old", "new"))
    assert assay.Engine().report([old, new]).table["board"].nunique() == 1
    (new / "result.json").write_text(json.dumps(json.loads((old / "result.json").read_text()) | {"format": 2}))
    assert assay.Engine().report([old, new]).table["board"].nunique() == 2
