import errno
import os
import random
import signal
import time

import pandas as pd
import pytest

import assay
from assay import Engine
from assay.runner import buffer
from assay.store import parts, records
from tests import rank_jobs, ranks, toys
from tests.conftest import slow


def assert_equal(got, expected):
    assert got.metrics == expected.metrics
    for own, other in zip((got.table, *got.tables.values()), (expected.table, *expected.tables.values()), strict=True):
        pd.testing.assert_frame_equal(own, other, check_exact=True)
    pd.testing.assert_frame_equal(got.samples, expected.samples, atol=1e-4)


def assert_close(got, expected):
    """Sums round differently in another order, and latencies are never the same."""
    ours, theirs = (each.table.drop(columns="latency_ms", errors="ignore") for each in (got, expected))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
    untimed = [name for name, value in expected.metrics.items() if value is not None and "latency" not in name]
    assert [got.metrics[name] for name in untimed] == pytest.approx([expected.metrics[name] for name in untimed], 1e-5)
    pd.testing.assert_frame_equal(got.samples, expected.samples, atol=1e-4)


def command_of(job, data):
    jobs, classes = rank_jobs.__file__, ("--classes", ",".join(toys.NAMES))
    return {
        "sweep": ("sweep", f"{jobs}:Slow", data, *classes, "--no-pictures"),
        "compare": (
            "compare",
            f"a={jobs}:Slow",
            f"b={toys.__file__}:build",
            "--data",
            data,
            *classes,
            "-p",
            "occlusion",
        ),
        "fid": ("fid", data / "red", data / "blue", "--network", f"{jobs}:slow_features"),
        "face-swap": (
            *("face-swap", data / "pairs.csv", f"a={jobs}:slow_swap", "--network", f"{jobs}:slow_features"),
            *("--weights", data, "--run-id", "1"),
        ),
    }[job]


@pytest.mark.parametrize(
    ("job", "moments"), [slow("sweep", 20), ("sweep", 6), slow("compare", 3), ("fid", 3), ("face-swap", 3)]
)
def test_killed_runs_resume_on_other_rank_counts(job, moments, tmp_path, cli):
    paths, _ = toys.write_folder(tmp_path / "data", count=90)
    if job == "face-swap":
        toys.write_pairs(tmp_path / "data", paths[:40])
    command = command_of(job, tmp_path / "data")
    assert cli(*command, "--out", tmp_path / "whole")[0] == 0
    expected = assay.load(tmp_path / "whole")
    chance, kills, finished, count, out = random.Random(0), 0, 0, 1, tmp_path / "run0"

    def start(count):
        options = "--distributed", "--batch-size", chance.randint(1, 3), "--json", "--out", out
        return ranks.Ranks(count, rank_jobs.eager_command, *command, *options)

    def written():
        return len(list(out.glob("parts/*/*.parquet"))) + len(list(out.glob("*.parquet")))

    while kills < moments or out.exists():
        count = chance.choice([other for other in (1, 2, 3) if other != count])
        before, running = written() if out.exists() else 0, start(count)
        if kills < moments:
            goal, number = (
                before + chance.randint(0, 12),
                chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM]),
            )
            while running.processes[0].is_alive() and not ((out / "run.json").exists() and written() >= goal):
                time.sleep(0.002)
            time.sleep(chance.uniform(0, 0.03))
            for process in chance.sample(running.processes, count):
                if process.is_alive():
                    os.kill(process.pid, number)
        codes = running.outcomes()
        assert set(codes) <= {None, 0, 3}
        kills += codes[0] != 0
        if codes[0] == 0:
            (assert_equal if job == "sweep" else assert_close)(assay.load(out), expected)
            finished += 1
            out = tmp_path / f"run{finished}"
    assert finished > (moments == 20)


@pytest.mark.parametrize("writes", [0, 3, 8, 10])
def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path, monkeypatch, writes):
    left, fsync = iter(range(writes + 1)), os.fsync

    def filling(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        patch.setattr(buffer, "FLUSH_SECONDS", 0)
        patch.setattr(parts, "COMMIT_SECONDS", 0)
        with pytest.raises(OSError, match="No space"):
            Engine(batch_size=5).sweep(toys.Brightest(), toys.images(), out=tmp_path)
    assert len(list(tmp_path.glob("parts/*/*"))) == min(writes, 6)
    assert_equal(
        Engine().sweep(toys.Brightest(), toys.images(), out=tmp_path), Engine().sweep(toys.Brightest(), toys.images())
    )


def test_large_records_are_ordered_without_a_second_copy(monkeypatch):
    pixels, labels = toys.images(40)
    mixed = [image[:, : 10 + at % 3] for at, image in enumerate(pixels)], labels
    expected = Engine(batch_size=4).sweep(toys.Brightest(), mixed, keep_scores=True)
    monkeypatch.setattr(records, "_LARGE", 10)
    assert_equal(Engine(batch_size=4).sweep(toys.Brightest(), mixed, keep_scores=True), expected)
