import json

import pandas as pd
import pytest

import assay
from assay import Engine, InputError, Model
from assay.data.decode.jpeg_png import EncodedImage
from assay.runner import catalogue
from tests import toys

NETS = """
import os
import assay
from tests import toys

class Fragile(toys.Brightest):
    def forward(self, x):
        assert not os.environ.get("BREAK_IT") or len(x) == 1, "<on fire>"
        return super().forward(x)

def good(): return assay.Model(toys.Brightest(), classes=toys.NAMES)
def fragile(): return assay.Model(Fragile(), classes=toys.NAMES)
"""
PLAN = """
[models]
good = "nets.py:good"
fragile = "nets.py:fragile"
coarse = { spec = "nets.py:good", size = 2 }

[data]
one = "one"
two = { path = "two", skip_unreadable = true }

[perturbations]
noise = ["gaussian_noise", { occlusion = [0.1, 0.5] }]
attack = "fgsm"

[sweep]
pictures = false

[engine]
seed = 3
"""


@pytest.fixture
def plan(tmp_path):
    for seed, name in enumerate(("one", "two")):
        toys.write_folder(tmp_path / name, count=24, seed=seed)
    (tmp_path / "nets.py").write_text(NETS)
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


def test_cells_equal_single_sweeps_and_a_failure_stays_in_its_cell(plan, cli, monkeypatch):
    out = plan.parent / "runs/plan"
    monkeypatch.setenv("BREAK_IT", "1")
    code, text, notes = cli("run", plan, "--json")
    assert (code, json.loads(text)["done"], json.loads(text)["failed"]) == (3, 8, 4) and "on fire" in notes
    assert "&lt;on fire&gt;" in (out / "leaderboard.html").read_text()
    monkeypatch.delenv("BREAK_IT")
    result = Engine().run(plan)
    assert result.tables["cells"]["status"].value_counts().to_dict() == {"skipped": 8, "done": 4}
    model = Model(toys.Brightest(), classes=toys.NAMES, size=2)
    alone = Engine(seed=3).sweep(model, plan.parent / "two", ["gaussian_noise", {"occlusion": [0.1, 0.5]}])
    pd.testing.assert_frame_equal(assay.load(out / "coarse/two/noise").table, alone.table)
    board = pd.read_csv(out / "leaderboard.csv")
    assert board["board"].nunique() == 4 and board.groupby("board")["mpc"].is_monotonic_decreasing.all()
    assert result.metrics["mpc/coarse/two/noise"] == alone.metrics["mpc"]


def test_models_share_decoding_and_perturbing(plan, monkeypatch):
    decoded, perturbed, decode = [], [], EncodedImage.decode
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    monkeypatch.setattr(EncodedImage, "decode", lambda file: decoded.append(file.encoded) or decode(file))
    assay.register(
        "counted", lambda images, _: perturbed.append(len(images) * (not toys.is_probe())) or images, severities=[1]
    )
    plan.write_text(
        'perturbations = "counted"\ndata = ["one"]\nsweep.pictures = false\n[models]\n'
        + "".join(f"m{at} = {{spec = 'nets.py:good', size = 8, mean = 0, std = 1}}\n" for at in range(5))
    )
    assert Engine().run(plan).metrics["done"] == 5
    assert len(decoded) - 5 * 2 == sum(perturbed) == 24  # Each model is probed with two files.


def test_shards_cover_the_cells_once_and_a_report_joins_them(plan, cli, tmp_path):
    cells = [cell for at in range(5) for cell in Engine().run(plan, shard=(at, 5)).tables["cells"]["cell"]]
    assert len(cells) == len(set(cells)) == 12
    name = "=a|<b>*"
    Engine().compare(
        {name: toys.Brightest(), "b": Model(toys.Brightest(), size=2)}, toys.images(), out=tmp_path / "runs/pair"
    )
    for _ in range(2):
        assert cli("report", tmp_path / "runs", "--out", tmp_path / "board")[0] == 0
    page, table, markdown = ((tmp_path / f"board/leaderboard.{kind}").read_text() for kind in ("html", "csv", "md"))
    assert "<b>*" not in page and f"'{name}" in table and r"=a\|\<b\>\*" in markdown and markdown.count("\n") == 16
    (tmp_path / "leaderboard.csv").write_text("mine")
    assert "did not write" in cli("report", tmp_path / "runs", "--out", tmp_path)[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("nets.py:fragile", "nets.py:fragil", "Did you mean 'fragile'"),
        ('"two",', '"three",', "does not exist"),
        ('"fgsm"', '"fgs"', "Did you mean 'fgsm'"),
        ("size = 2", "sise = 2", "Did you mean 'size'"),
        ("pictures = false", "threshold = 'high'", "cannot run"),
        ("seed = 3", "seed = 'a'", "whole number"),
        ("attack =", '"../x" =', "cannot name a folder"),
        ("[data]", "[data", "Cannot read the plan"),
    ],
)
def test_a_bad_plan_starts_nothing(plan, old, new, message):
    plan.write_text(PLAN.replace(old, new))
    with pytest.raises(InputError, match=message):
        Engine().run(plan)
    assert not (plan.parent / "runs").exists()
