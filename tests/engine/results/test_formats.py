"""The run folders in tests/fixtures were saved in format 1. They are never made again: every release must open them."""

import json

import pandas as pd
import pytest

import assay
from tests.conftest import ROOT

FOLDERS = sorted((ROOT / "tests/fixtures/format-1").iterdir())


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_folder_opens_whole(folder, tmp_path):
    saved, result = json.loads((folder / "result.json").read_text()), assay.load(folder)
    assert saved["format"] == 1 and (result.metrics, result.notes) == (saved["metrics"], saved["notes"])
    assert list(result.tables) == saved["tables"] and len(result.table) == len(pd.read_csv(folder / "table.csv"))
    assert len(result.samples) and saved["settings"]["title"] in str(result) and "</html>" in result.html()
    copy = assay.load(result.save(tmp_path / "copy"))
    assert copy.samples.equals(result.samples) and copy.pictures.equals(result.pictures)


def test_released_folders_are_ranked():
    assert len(assay.Engine().report(FOLDERS).table) == 4
