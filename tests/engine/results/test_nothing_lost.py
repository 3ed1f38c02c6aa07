"""Full disks, kills, files that change, and memory that runs out."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from assay import Data, Engine, InputError, Model
from assay.data.sources.files import FileSource
from tests import ranks, toys
from tests.scans import write_nifti

NOISE = {"gaussian_noise": [0.1, 0.2]}


def failing_at(monkeypatch, owner, name, turn, error):
    """Make the call number `turn` fail, and every later one."""
    real, calls = getattr(owner, name), itertools.count()

    def call(*arguments, **options):
        if next(calls) >= turn:
            raise error
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, call)


def test_a_disk_that_fills_at_any_write(tmp_path, monkeypatch):
    model, data = toys.Brightest(), toys.images()
    expected = Engine().sweep(model, data, NOISE)
    for turn in itertools.count():
        with monkeypatch.context() as patch:
            failing_at(patch, os, "fsync", turn, OSError(errno.ENOSPC, "No space left on device"))
            try:
                Engine().sweep(model, data, NOISE, out=tmp_path / str(turn))
                break
            except OSError:
                pass
        pd.testing.assert_frame_equal(
            Engine().sweep(model, data, NOISE, out=tmp_path / str(turn)).table, expected.table
        )
    assert turn > 6


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def killed_copy(data, out, name, turn):
    """Dies as under SIGKILL, with no chance to tidy up."""
    if not (child := os.fork()):
        real, calls = getattr(Path, name), itertools.count()
        setattr(Path, name, lambda *arguments: os._exit(9) if next(calls) == turn else real(*arguments))
        Engine("cpu", batch_size=4).perturb_data(data, out, NOISE)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize(("name", "turn", "left"), [("replace", 18, 8), ("rename", 1, 0)])
def test_a_killed_copy_carries_on(name, turn, left, tmp_path, monkeypatch):
    toys.write_folder(data := tmp_path / "val")
    assert ranks.Ranks(1, killed_copy, data, tmp_path / "out", name, turn).outcomes() == [9]
    Engine("cpu").perturb_data(data, tmp_path / "whole", NOISE)
    shutil.copytree(tmp_path / "out", tmp_path / "other")
    Engine("cpu").perturb_data(data, tmp_path / "other", {"fog": [1]})
    assert sorted(path.name for path in (tmp_path / "other").iterdir()) == ["conditions.csv", "fog"]
    failing_at(monkeypatch, Image.Image, "save", left, AssertionError("a finished file was written again"))
    Engine("cpu", batch_size=4).perturb_data(data, tmp_path / "out", NOISE)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


class Meddling(torch.nn.Module):
    """Calls `act` as it gets its third batch."""

    calls, act = 0, None

    def forward(self, x):
        Meddling.calls += not toys.is_probe()
        if Meddling.calls == 3 and Meddling.act:
            Meddling.act()
        return 10 * x.flatten(2).mean(2).expand(-1, 3)


@pytest.fixture
def meddling(monkeypatch):
    def model(act):
        monkeypatch.setattr(Meddling, "calls", 0)
        monkeypatch.setattr(Meddling, "act", act)
        return Meddling()

    return model


def test_notes_survive_a_resume(tmp_path, meddling):
    def stop():
        raise KeyboardInterrupt

    for number in range(12):
        values = np.arange(64, dtype=np.float32).reshape(4, 4, 4)
        values[0, 0, 0] = np.nan if number == 1 else 0
        write_nifti(tmp_path / f"val/0/{number:02}.nii", values)
    options = {"out": tmp_path / "run", "pictures": False}
    with pytest.raises(KeyboardInterrupt):
        Engine("cpu", batch_size=2).evaluate(meddling(stop), Data(tmp_path / "val"), **options)
    result = Engine("cpu", batch_size=2).evaluate(meddling(None), Data(tmp_path / "val"), **options)
    assert Meddling.calls == 4 and any("NaN" in note for note in result.notes)


@pytest.mark.parametrize("saved", [True, False])
def test_a_file_that_changes_during_a_run(saved, tmp_path, meddling):
    paths, _ = toys.write_folder(tmp_path / "val")
    file, out = tmp_path / "val" / paths[2], tmp_path / "run" if saved else None

    def evaluate(act):
        return Engine(batch_size=2).evaluate(Model(meddling(act), classes=toys.NAMES), tmp_path / "val", out=out)

    with pytest.raises(InputError, match="changed while they were being read"):
        evaluate(lambda: Image.new("RGB", (24, 20)).save(file))
    assert not (tmp_path / "run").exists()
    assert evaluate(file.touch if saved else None).settings["samples"] == 12


def test_datasets_share_a_board_only_if_they_are_the_same(tmp_path):
    pixels, labels = toys.images()
    retouched = pixels.clone()
    retouched[17, 0, 3, 3] += 1
    sets = {
        "a": (pixels, labels),
        "b": (pixels.clone(), labels),
        "c": (retouched, labels),
        "d": (pixels, labels.flip(0)),
    }
    for size, (name, tensors) in enumerate(sets.items(), 3):
        Engine("cpu", batch_size=size).evaluate(toys.Brightest(), TensorDataset(*tensors), out=tmp_path / name)
    boards = Engine().report(tmp_path).table.set_index("run")["board"]
    assert boards["a"] == boards["b"] and boards.nunique() == 3


def test_decoding_that_runs_out_of_memory(tmp_path, monkeypatch):
    toys.write_folder(tmp_path, count=48)
    model = Model(toys.Brightest(), classes=toys.NAMES)
    expected, real = Engine("cpu").evaluate(model, tmp_path).samples, torch.empty

    def empty(*shape, **options):
        if "pin_memory" in options and shape[0][0] > 5:
            raise MemoryError
        return real(*shape, **options)

    monkeypatch.setattr(torch, "empty", empty)
    pd.testing.assert_frame_equal(Engine("cpu").evaluate(model, tmp_path).samples, expected)
    failing_at(monkeypatch, FileSource, "decoded", 20, MemoryError())
    with pytest.raises(MemoryError):
        Engine("cpu").evaluate(model, tmp_path)


def small_then_large(folder):
    """With 1.5 GiB more than the process has. One batch of all the files would take twice that."""
    import resource

    Engine("cpu").evaluate(toys.Brightest(), toys.images())
    held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (held + 3 * 2**29,) * 2)
    model = Model(lambda x: 9 * x[:, :, 0, 0], mean=0, std=1)
    return Engine("cpu").evaluate(model, folder, pictures=False).settings["samples"]


@pytest.mark.slow
def test_a_small_first_file_does_not_size_the_batches_of_large_ones(tmp_path):
    (tmp_path / "0").mkdir()
    Image.new("RGB", (8, 8), "red").save(tmp_path / "0/000.jpg")
    Image.new("RGB", (2000, 2000), "red").save(tmp_path / "0/001.jpg")
    for number in range(2, 120):
        os.link(tmp_path / "0/001.jpg", tmp_path / f"0/{number:03}.jpg")
    assert ranks.Ranks(1, small_then_large, tmp_path).outcomes() == [120]
