"""Runs the manual's examples: each page's `python` and `sh` blocks in order, in a folder that has what they name."""

import re
import runpy
import shlex
import shutil
import sys
from functools import partial

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from typer.main import get_command

import assay
from assay.cli import app
from assay.runner import catalogue
from tests import toys
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NET = """
import assay
from tests import toys

def build(): return toys.Brightest(2)
def coarse(): return assay.Model(build(), size=4)
"""


@pytest.fixture
def names(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    (tmp_path / "net.py").write_text(NET)
    torch.save(toys.Brightest(2).state_dict(), "best.pt")
    for seed, name in enumerate(("val", "real", "generated")):
        toys.write_folder(tmp_path / name, ["cat", "dog"], 6, seed=seed)
    for row in pd.read_csv(shared / "photos/labels.csv").head(2).itertuples():
        (folder := tmp_path / "imagenet" / str(row.label)).mkdir(parents=True, exist_ok=True)
        shutil.copy(shared / "photos" / row.path, folder)
    table = pd.read_csv(shared / "ct_lung/labels.csv")[::16]
    (tmp_path / "ct").mkdir()
    table.assign(path=f"{shared}/ct_lung/" + table["path"]).to_csv("ct/labels.csv", index=False)
    for link, target in {
        "docs": ROOT / "docs",
        "labels": shared / "coco_detr/labels",
        "predictions": shared / "coco_detr/pred_yolo",
    }.items():
        (tmp_path / link).symlink_to(target)
    (images, labels), (slices, masks) = toys.images(8, classes=2), toys.blobs(3)
    loader = DataLoader(TensorDataset((images / 255 - 0.5) / 0.25, labels))
    given = {"images": images, "labels": labels, "slices": slices, "masks": masks, "val_loader": loader}
    return given | {"assay": assay, "torch": torch, "my_module": toys.Brightest(2), "my_segmenter": toys.bright_pixels}


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_examples_run(page, names, cli, tmp_path, monkeypatch):
    for kind, text in BLOCK.findall(page.read_text()):
        if kind == "python":
            exec(text, names)
        elif kind == "toml":
            (tmp_path / "plan.toml").write_text(text)
        for program, *arguments in map(
            partial(shlex.split, comments=True), text.replace("\\\n", "").splitlines() if kind == "sh" else ()
        ):
            if program == "assay":
                code, _, errors = cli(*arguments)
                assert code == 0, errors
            else:
                monkeypatch.setattr(sys, "argv", arguments)
                with torch.random.fork_rng():
                    runpy.run_path(arguments[0], run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / (file or page.name)).exists(), file  # noqa: RUF018
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor


def test_the_reference_names_every_command_and_only_real_options():
    commands, text = get_command(app).commands, (ROOT / "docs/commands.md").read_text()
    assert set(re.findall(r"^\| `assay ([a-z-]+)", text, re.MULTILINE)) == set(commands)
    options = {
        name for command in commands.values() for each in command.params for name in each.opts + each.secondary_opts
    }
    assert set(re.findall(r"`(--[a-z-]+)", text)) <= options
