"""A command's help shows only what it takes, and its messages name its own options."""

import ast
import re

import pytest
from typer.main import get_command

from assay.cli import app
from tests import toys
from tests.conftest import ROOT

MODEL = f"{toys.__file__}:build"
COMMANDS = get_command(app).commands


def flags(name):
    return {flag for parameter in COMMANDS[name].params for flag in parameter.opts + parameter.secondary_opts}


def test_only_commands_that_perturb_or_run_a_model_have_options_for_that():
    assert {name for name in COMMANDS if "--frost-textures" in flags(name)} == {
        *("sweep", "compare", "profile", "run", "perturb")
    }
    assert not {"--dtype", "--compile"} & (flags("perturb") | flags("face-sets"))
    assert not {"--device", "--batch-size"} & (flags("detections") | flags("masks") | flags("report") | flags("names"))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_option_once_and_mentions_no_other(name, cli):
    code, out, _ = cli(name, "--help")
    assert code == 0 and set(re.findall(r"--[a-z][a-z-]*", re.sub(r"-\n +", "-", out))) == {"--help"} | {
        flag for flag in flags(name) if flag.startswith("--")
    }
    listed = re.findall(r"^  (?:-\w, )?(--[a-z-]+)", out, re.MULTILINE)
    assert len(listed) == len(set(listed)) and "(s)" not in out


def test_help_comes_in_sections(cli):
    sections = dict(re.findall(r"^([A-Z][\w ]+):\n((?:  .*\n)+)", cli("sweep", "--help")[1], re.MULTILINE))
    expected = {"The model": "--weights", "The data": "--split", "The result": "--log", "Options": "--perturbations"}
    assert all(flag in sections[heading] for heading, flag in expected.items())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["good", "--batch-size", "0"], "--batch-size must be a positive whole number, not 0."),
        (["good", "--safe-fraction", "2"], "--safe-fraction must be"),
        (["good", "--samples=0"], "--samples must be"),
        (["good", "--score-weight", "occlusion=-1"], "--score-weight must be"),
        (["good", "--per-group", "median"], "--per-group"),
        (["good", "--slices", "all"], "--slices takes yes, no or"),
        (["splits"], "Choose one with --split."),
        (["batch_size"], "Error: batch_size does not exist"),
    ],
)
def test_messages_name_the_commands_option(options, message, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("good", "splits/train", "splits/val"):
        toys.write_folder(tmp_path / folder, names="012", count=3)
    code, _, err = cli("sweep", MODEL, *options)
    assert code == 2 and message in err and "assay." not in err


def test_a_plans_messages_point_to_its_tables(cli, tmp_path):
    for folder in ("train", "val"):
        toys.write_folder(tmp_path / "splits" / folder, names="012", count=3)
    (plan := tmp_path / "plan.toml").write_text(f'[models]\nnet = "{MODEL}"\n[data]\nall = "splits"\n')
    code, _, err = cli("run", plan)
    assert code == 2 and "split=" in err and "In a plan" in err


def test_notes_name_the_commands_option(cli, tmp_path):
    rows = zip(*toys.write_folder(tmp_path, names="012"), strict=True)
    table = "".join(f"{path},{label},patient {at}\n" for at, (path, label) in enumerate(rows))
    (tmp_path / "labels.csv").write_text("path,label,patient\n" + table)
    _, out, err = cli("sweep", MODEL, tmp_path / "labels.csv", "-p", "occlusion=0.1")
    assert "--text-free shows" in " ".join(out.split()) and "text_free" not in out, out + err


@pytest.mark.parametrize(
    ("text", "reworded"),
    [
        ("Use assay.Model(model, task='segmentation').", "Use --task segmentation."),
        ("It needs assay.Model(mean=..., std=...).", "It needs --mean and --std."),
        ("Use --mean 0,1 --std 2 (assay.Model(mean=(0, 1), std=2)) here.", "Use --mean 0,1 --std 2 here."),
        ("It needs low <= high, not low=2 and high=1.", "It needs low <= high, not --low 2 and --high 1."),
        ("3 predictions beyond max_detections (100)", "3 predictions beyond --max-detections (100)"),
        ("Which column holds the labels: run_id, batch_size?", None),
        ("data/run_id/a.png, 'run_id' and run_id.csv lie in runs (run_id=3)", None),
        ("Say how they were normalised: assay.Data(data, mean=..., std=...).", None),
    ],
)
def test_python_forms_become_options_and_users_names_stay(text, reworded):
    assert COMMANDS["sweep"].reworded(text) == (reworded or text)


def test_no_message_in_the_source_keeps_its_python_twin():
    """Each piece of text that names an option together with its Python form, under every command that has it."""
    trees = (ast.parse(file.read_text()) for file in (ROOT / "engine/assay").rglob("*.py") if file.stem != "command")
    texts = [node.value for tree in trees for node in ast.walk(tree) if isinstance(getattr(node, "value", 0), str)]
    twins = [
        (found[1], text) for text in texts if (found := re.search(r"(--[a-z-]+)[^(.]* \((assay\.|\w+=).*\)", text))
    ]
    assert len(twins) > 20
    for flag, text in twins:
        for name in (name for name in COMMANDS if flag in flags(name)):
            assert not re.search(rf"{flag}[^(.,]* \((assay\.|\w+=)", COMMANDS[name].reworded(text)), (name, text)
