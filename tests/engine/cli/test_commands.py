import json
import os
import subprocess
import sys

import pytest
from PIL import Image

import assay
from tests import toys
from tests.conftest import ROOT

MODEL = f"{toys.__file__}:build"
CLASSES = "--classes", "red,green,blue"


def test_the_command_mirrors_the_engine(cli, tmp_path):
    toys.write_folder(tmp_path / "data", count=30)
    code, out, err = cli(
        "sweep", MODEL, tmp_path / "data", *CLASSES, "-p", "occlusion", "-p", "gaussian_noise=0.1,51/255",
        "--size", "16x20", "--mean", "0.1", "--std", "0.9", "--seed", 4, "--score-weight", "occlusion=2",
        "--json", "--out", tmp_path / "run",
    )  # fmt: skip
    model = assay.Model(toys.Brightest(), classes=toys.NAMES, size=(16, 20), mean=0.1, std=0.9)
    chosen = ["occlusion", {"gaussian_noise": [0.1, 0.2]}]
    expected = assay.Engine(seed=4).sweep(model, tmp_path / "data", chosen, score_weights={"occlusion": 2})
    assert code == 0 and json.loads(out) == expected.metrics == assay.load(tmp_path / "run").metrics
    assert "30 of 30 images" in err and "report.html" in err


def test_evaluate_perturb_and_list(cli, tmp_path):
    toys.write_folder(tmp_path / "data")
    assert "accuracy" in cli("evaluate", MODEL, tmp_path / "data", *CLASSES)[1]
    assert cli("perturb", tmp_path / "data", tmp_path / "copy", "-p", "occlusion", "--size", 10)[0] == 0
    assert [Image.open(path).size for path in tmp_path.glob("copy/occlusion/*/*/*.png")] == [(10, 10)] * 60
    assert "quick: gaussian_noise, salt_and_pepper, occlusion" in cli("list")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([MODEL, "absent"], "absent does not exist"),
        ([MODEL, "empty"], "holds no images"),
        ([MODEL, "corrupt"], "bad.png"),
        ([MODEL, "good", "-p", "oclusion"], "Did you mean 'occlusion'"),
        ([MODEL, "good", "-p", "occlusion=much"], "takes numbers"),
        ([MODEL, "shifted"], "1-based"),
        (["wrong.py:build", "good"], "shape"),
        ([MODEL, "good", "--device", "cuda:99"], "is not there"),
        ([MODEL, "good", "--out", "shifted"], "already holds other files"),
    ],
)
def test_bad_input_gives_one_message_and_loses_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "empty").mkdir()
    for folder, names in (("good", "012"), ("corrupt", "012"), ("shifted", "123")):
        toys.write_folder(tmp_path / folder, names=names)
    (tmp_path / "corrupt/2/bad.png").write_text("not a picture")
    (tmp_path / "wrong.py").write_text("def build():\n    return lambda x: x")
    before = sorted(tmp_path.rglob("*"))
    code, out, err = cli("sweep", "--out", "run", "--batch-size", 2, "--no-progress", *arguments)
    assert (code, out) == (2, "") and err.startswith("Error: ") and err.count("Error") == 1 and message in err
    assert sorted(tmp_path.rglob("*")) == before


def run(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (ROOT / "engine", ROOT / "kernels", ROOT)))}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment, **options
    )


def test_help_and_import_load_nothing_heavy():
    imported = run("-X", "importtime", "-m", "assay", "sweep", "--help").stderr
    imported += run("-X", "importtime", "-c", "import assay; assay.Engine(); assay.Model(1); assay.Data(1)").stderr
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "typer" in names and not names & {"torch", "numpy", "pandas", "numba"}


def test_a_signal_keeps_the_finished_work(tmp_path):
    toys.write_folder(tmp_path / "data", names="012")
    (tmp_path / "net.py").write_text(
        "import os, signal, itertools\ncalls = itertools.count()\n"
        "def model(x):\n    if next(calls) == 60: os.kill(os.getpid(), signal.SIGTERM)\n    return 9 * x.mean((2, 3))\n"
        "def build(): return model"
    )
    stopped = run("-m", "assay", "sweep", "net.py:build", "data", "--out", "run", "--batch-size", 2, cwd=tmp_path)
    assert stopped.returncode == 3 and "SIGTERM" in stopped.stderr and "Traceback" not in stopped.stderr
    assert list((tmp_path / "run/parts").glob("*/*.parquet"))


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel(tmp_path):
    source = tmp_path / "source"
    subprocess.run(
        [
            "cp",
            "-r",
            *(ROOT / name for name in ("engine", "kernels", "setup.py", "pyproject.toml", "README.md")),
            source.mkdir() or source,
        ],
        check=True,
    )
    assert run("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", source).returncode == 0
    program = "import assay, assay.cli; assert 'site' in assay.__file__; assay.cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    demo = subprocess.run(
        [sys.executable, "-c", program, "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    metrics = assay.load(tmp_path / demo.stdout.split()[-1].removesuffix("report.html")).metrics
    assert metrics["clean"] > 0.9 > metrics["mpc"] > 0.2
