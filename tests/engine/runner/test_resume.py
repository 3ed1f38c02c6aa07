import errno
import os
import random
import signal
import time

import pandas as pd
import pytest

import assay
from assay import Engine, Model
from assay.runner import buffer
from assay.store import parts, records
from tests import rank_jobs, ranks, toys


def assert_equal(got, expected):
    assert got.metrics == expected.metrics
    for own, other in zip((got.table, *got.tables.values()), (expected.table, *expected.tables.values()), strict=True):
        pd.testing.assert_frame_equal(own, other, check_exact=True)
    pd.testing.assert_frame_equal(got.samples, expected.samples, atol=1e-4)


def test_runs_killed_at_twenty_moments_resume_on_other_rank_counts(tmp_path):
    toys.write_folder(tmp_path / "data", count=90)
    expected = Engine().sweep(Model(toys.Brightest(), classes=toys.NAMES), tmp_path / "data", pictures=False)
    chance, kills, finished, count, out = random.Random(0), 0, 0, 1, tmp_path / "run0"

    def start(count):
        command = "sweep", f"{rank_jobs.__file__}:Slow", tmp_path / "data", "--classes", ",".join(toys.NAMES)
        options = "--distributed", "--batch-size", chance.randint(1, 3), "--no-pictures", "--json", "--out", out
        return ranks.Ranks(count, rank_jobs.eager_command, *command, *options)

    def written():
        return len(list(out.glob("parts/*/*.parquet"))) + len(list(out.glob("*.parquet")))

    while kills < 20 or out.exists():
        count = chance.choice([other for other in (1, 2, 3) if other != count])
        before, running = written() if out.exists() else 0, start(count)
        if kills < 20:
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
            assert_equal(assay.load(out), expected)
            finished += 1
            out = tmp_path / f"run{finished}"
    assert finished > 1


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
