import json
import subprocess
import sys

import pandas as pd
import pytest
import torch

import assay
from assay import Engine, InputError
from tests import rank_jobs, ranks, toys


def assert_same(got, expected):
    timed = ["latency_ms"]
    pd.testing.assert_frame_equal(
        *(each.table.drop(columns=timed, errors="ignore") for each in (got, expected)), atol=1e-6
    )
    pd.testing.assert_frame_equal(got.samples, expected.samples, atol=1e-4)
    assert got.notes == expected.notes and got.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(got.tables[name], table, atol=1e-6)


@pytest.mark.parametrize(("count", "samples"), [(1, 11), (2, 11), (3, 11), (3, 2)])
def test_any_number_of_ranks_gives_every_rank_the_same_results(count, samples, tmp_path):
    alone = rank_jobs.every_task(samples, shared=False)
    for results in ranks.results(count, rank_jobs.every_task, samples, True, tmp_path / "run"):
        for got, expected in zip(results, alone, strict=True):
            assert_same(got, expected)
    assert_same(assay.load(tmp_path / "run"), alone[0])
    assert samples == 2 or alone[4].metrics["images_used"] < 330


@pytest.mark.parametrize(("how", "words"), [("raises", "the cause"), ("input", "NaN or infinite"), ("dies", "")])
def test_one_ranks_failure_ends_them_all_soon_and_leaves_the_group_usable(how, words):
    for outcome in filter(None, outcomes := ranks.results(3, rank_jobs.one_rank_fails, how)):
        error, seconds, next_job = outcome
        assert words in str(error) and isinstance(error, InputError) == (how == "input")
        assert seconds < 60 and (how == "dies" or next_job["accuracy"] > 0.5)  # Finishing would take 80 s.
    assert outcomes.count(None) == (how == "dies")


def test_ranks_with_different_jobs_are_refused():
    assert all("differs in seed" in str(error) for error in ranks.Ranks(2, rank_jobs.different_jobs).outcomes())


def test_one_ranks_bad_input_reaches_the_others(tmp_path):
    toys.write_folder(tmp_path / "0")
    assert all(
        "1 does not exist" in str(error)
        for error in ranks.Ranks(2, rank_jobs.one_rank_lacks_the_data, tmp_path).outcomes()
    )


def test_plans_and_profiles_are_shared(tmp_path):
    toys.write_folder(tmp_path / "data", ["0", "1", "2"])
    models = {"good": f"{toys.__file__}:build", "bad": f"{toys.__file__}:Spy"}
    lines = (
        f"{name} = {{ spec = '{spec}', classes = {[*'012'] if name == 'good' else [*'01']} }}"
        for name, spec in models.items()
    )
    (plan := tmp_path / "plan.toml").write_text("data = ['data']\n[models]\n" + "\n".join(lines))
    alone = Engine().sweep(toys.Brightest(), tmp_path / "data")
    for board, profile in ranks.results(2, rank_jobs.plan_and_profile, plan):
        assert board.metrics["failed"] == 1 and board.table["mpc"].tolist() == [alone.metrics["mpc"]]
        assert profile.settings["samples"] == 30 and "ranks" in profile.table["stage"].tolist()


def test_every_ranks_unreadable_files_are_listed(tmp_path):
    paths = sorted(toys.write_folder(tmp_path)[0])
    for path in paths[:2]:
        (tmp_path / path).write_bytes(b"")
    assert all(
        each.tables["skipped"]["id"].tolist() == paths[:2] for each in ranks.results(2, rank_jobs.skipping, tmp_path)
    )


def test_a_call_from_one_rank_does_not_hang():
    first, second = ranks.results(2, rank_jobs.calls_that_must_not_hang)
    assert first[0] == first[2] == second[0] > 0.5 and "did not join" in first[1]


def test_distributed_needs_a_group():
    with pytest.raises(InputError, match="torchrun"):
        Engine(distributed=True).evaluate(toys.Brightest(), toys.images())


def test_torchrun(tmp_path):
    toys.write_folder(tmp_path / "data")
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
    ]
    command = ["-m", "assay", "sweep", f"{toys.__file__}:build", tmp_path / "data", "--classes", ",".join(toys.NAMES)]
    done = subprocess.run([*launch, *command, "--json", "--out", tmp_path / "run"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    model = assay.Model(toys.Brightest(), classes=toys.NAMES)
    assert json.loads(done.stdout) == Engine().sweep(model, tmp_path / "data").metrics
    assert assay.load(tmp_path / "run").settings["ranks"] == 2


def test_a_lightning_run_is_the_same_with_and_without_the_callback(tmp_path):
    plain, watched = (ranks.results(2, rank_jobs.train, tmp_path, flag) for flag in (False, True))
    for without, within in zip(plain, watched, strict=True):
        assert all(torch.equal(tensor, within[0][name]) for name, tensor in without[0].items())
    (_, logged, checkpoint, result), other = watched[0], watched[1]
    assert (
        logged
        == other[1]
        == pytest.approx({f"assay/{name}": result.metrics[name] for name in ("clean", "mpc", "rpc", "robustness")})
    )
    assert result.settings["samples"] == 41 and result.table["value"].iloc[-1] < result.metrics["clean"]
    (module := rank_jobs.Learner()).load_state_dict(torch.load(checkpoint, weights_only=True)["state_dict"])
    again = Engine().sweep(assay.Model(module, mean=0.45, std=0.1), toys.images(90, (8, 8)), "quick", samples=41)
    assert "epoch=3" not in checkpoint or again.metrics["clean"] == result.metrics["clean"]


def test_ranks_with_different_data_are_refused_in_every_job_and_copies_are_not(tmp_path):
    for name in ("first", "copy", "other"):
        paths, _ = toys.write_folder(tmp_path / name, suffix=".bmp")
        toys.write_pairs(tmp_path / name, paths)
    changed = tmp_path / "other" / paths[5]  # One value of one file, whose size stays the same.
    changed.write_bytes(changed.read_bytes()[:-1] + b"\0")
    for errors in ranks.results(2, rank_jobs.with_data_of_its_own, tmp_path, "copy"):
        assert not any(errors.values())
    for errors in ranks.results(2, rank_jobs.with_data_of_its_own, tmp_path, "other"):
        assert {job: error for job, error in errors.items() if "differs in data" not in str(error)} == {}


def test_a_dataset_that_augments_is_not_taken_for_other_data():
    assert min(ranks.results(2, rank_jobs.with_an_augmenting_dataset)) > 0.6


@pytest.mark.parametrize(("classes", "code"), [("red,green,blue", 0), ("a,b,c", 2)])
def test_the_command_ends_the_process_group_that_it_began(classes, code, tmp_path):
    toys.write_folder(tmp_path)
    line = "evaluate", f"{toys.__file__}:build", tmp_path, "--classes", classes, "--distributed"
    assert ranks.results(2, rank_jobs.command_then_group, *line) == [(code, False)] * 2
