"""Runs the manual's examples: each page's `python` and `sh` blocks in order, in a folder that has what they name."""

import re
import runpy
import shlex
import shutil
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from typer.main import get_command

import assay
from assay.cli import app
from assay.perturb.catalogue import PERTURBATIONS
from assay.runner import catalogue
from tests import shards, toys
from tests.conftest import ROOT
from tests.faces import weights_folder
from tests.scans import write_dicom

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NET = """
import assay
from tests import toys

def build(): return toys.Brightest(2)
def coarse(): return assay.Model(build(), size=4)
"""


def write_imagenet(folder, shared):
    for row in pd.read_csv(shared / "photos/labels.csv").head(1).itertuples():
        (own := folder / row.wnid).mkdir(parents=True)
        shutil.copy(shared / "photos" / row.path, own)


def write_imagenet_c(folder, shared):
    for severity in range(1, 6):
        write_imagenet(folder / "weather/fog" / str(severity), shared)


def write_ct(folder, shared):
    table = pd.read_csv(shared / "ct_lung/labels.csv")[::16]
    folder.mkdir()
    table.assign(path=f"{shared}/ct_lung/" + table["path"]).to_csv(folder / "labels.csv", index=False)


def write_masks(folder, seed):
    folder.mkdir()
    for number, mask in enumerate(toys.blobs(3, seed=seed)[1]):
        Image.fromarray(mask.numpy()).save(folder / f"case_{number}.png")


def write_people(folder, shared):
    for file in sorted(shared.glob("faces/*neutral_front.jpg"))[:2]:
        (folder / file.stem).mkdir(parents=True)
        Image.open(file).resize((256, 256)).save(folder / file.stem / "front.png")


def write_face_weights(folder, shared):
    folder.mkdir()
    weights_folder(shared, folder)


def pets(seed):
    return lambda folder, _: toys.write_folder(folder, ["cat", "dog"], 6, seed=seed)


def write_shards(folder, _):
    paths, labels = toys.write_folder(loose := folder.with_suffix(".loose"), ["cat", "dog"], 6)
    shards.write_webdataset(folder, shards.samples_of(loose, paths, cls=labels))


def write_parquet(folder, _):
    paths, labels = toys.write_folder(loose := folder.with_suffix(".loose"), ["cat", "dog"], 6)
    shards.write_parquet(folder, {"image": shards.images_of(loose, paths), "label": labels})


def link(target):
    return lambda path, shared: path.symlink_to(shared / target)


FILES = {
    "net.py": lambda path, _: path.write_text(NET),
    "best.pt": lambda path, _: torch.save(toys.Brightest(2).state_dict(), path),
    "val": pets(0),
    "real": pets(1),
    "generated": pets(2),
    "people": write_people,
    "face-weights": write_face_weights,
    "swap.py": lambda path, _: path.write_text("def swap(sources, templates): return (sources + templates) / 2"),
    "imagenet": write_imagenet,
    "ImageNet-C": write_imagenet_c,
    "ct": write_ct,
    "shards": write_shards,
    "parquet": write_parquet,
    "dicom": lambda folder, _: write_dicom(folder / "slice.dcm", np.arange(600, dtype=np.uint16).reshape(20, 30)),
    "labelsTs": lambda folder, _: write_masks(folder, 0),
    "predicted": lambda folder, _: write_masks(folder, 1),
    "docs": link(ROOT / "docs"),
    "labels": link("coco_detr/labels"),
    "predictions": link("coco_detr/pred_yolo"),
    "instances_val.json": link("coco_detr/gt.json"),
    "results.json": link("coco_detr/dt.json"),
}
"""What the examples may name. Each is made only for the pages whose examples name it."""


@pytest.fixture
def names(page, shared, tmp_path, monkeypatch):
    """Fills the working folder, and returns the Python variables that the examples may use."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    words = set(re.findall(r"[\w.-]+", " ".join(text for _, text in BLOCK.findall(page.read_text()))))
    for name in words & FILES.keys():
        FILES[name](tmp_path / name, shared)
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
        assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], anchor


def test_the_reference_names_every_command_and_the_pages_only_real_options():
    commands, text = get_command(app).commands, (ROOT / "docs/commands.md").read_text()
    assert set(re.findall(r"^\| `assay ([a-z-]+)", text, re.MULTILINE)) == set(commands)
    options = {
        name for command in commands.values() for each in command.params for name in each.opts + each.secondary_opts
    }
    for page in PAGES:
        if page.name not in ("architecture.md", "performance.md"):  # These also name the options of other programs.
            assert set(re.findall(r"`(--[a-z-]+)", page.read_text())) - {"--dims"} <= options, page.name


def test_the_listed_severities_are_the_catalogues():
    text = (ROOT / "docs/perturbations.md").read_text()
    listed = dict(re.findall(r"^\| `(\w+)` \|.*\| ((?:[\d.]+k?, ){4}[\d.]+k?) \|", text, re.MULTILINE))
    assert {name: tuple(map(float, own.replace("k", "e3").split(","))) for name, own in listed.items()} == {
        name: tuple(own.severities) for name, own in PERTURBATIONS.items() if own.measured
    }
    medical = (ROOT / "docs/medical.md").read_text()
    for name, suite, own in re.findall(r"^\| `(\w+)` \| `(\w+)` \| ([\d., ]+) \|", medical, re.MULTILINE):
        assert catalogue.SUITES[suite][name] == tuple(map(float, own.split(",")))
