"""Sharded models on real ranks. The reference is always a plain module with the same weights, on one rank."""

import itertools

import pytest
import torch

from assay import Engine, InputError, Model
from tests import ranks, toys, training_jobs
from tests.conftest import slow

ON_ONE_GPU = ["fully_shard", "fully_shard bfloat16", "wrapper", "wrapper bfloat16"]


def assert_training_is_untouched(outcomes):
    for (without, _), (within, sweeps) in itertools.chain(*outcomes):
        assert all(torch.equal(tensor, within[name]) for name, tensor in without.items())
        assert len(sweeps) == 2
        for (metrics, samples), (expected_metrics, expected_samples) in sweeps:
            assert samples == expected_samples and metrics == pytest.approx(expected_metrics)
        assert metrics["clean"] > 0.6 and metrics["extreme/pgd"] < 0.7  # It has learnt, and the attack has gradients.


@pytest.mark.parametrize(
    ("count", "kinds"),
    [
        (2, ["fully_shard", "wrapper"]),
        slow(2, ["fully_shard no_sync", "wrapper no_sync", "wrapper orig_params no_sync", "wrapper bfloat16"]),
        slow(3, ["fully_shard bfloat16", "wrapper orig_params"]),
        slow(4, ["fully_shard hybrid"]),
        slow(1, ON_ONE_GPU),
    ],
    ids=str,
)
def test_sweeps_equal_a_plain_copys_and_training_is_the_same_to_the_bit(count, kinds):
    assert_training_is_untouched(ranks.results(count, training_jobs.train_sharded, kinds))


@pytest.mark.gpu
def test_fsdp_over_nccl():
    assert_training_is_untouched(ranks.results(1, training_jobs.train_sharded, ON_ONE_GPU, "cuda", "nccl"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fully_shard", "wrapper"])
def test_lightnings_callback_leaves_the_weights_the_same_to_the_bit(kind):
    for (without, within), logged, metrics, expected in ranks.results(2, training_jobs.train_under_lightning, kind):
        assert without and all(torch.equal(tensor, within[name]) for name, tensor in without.items())
        assert metrics == pytest.approx(expected) and logged == pytest.approx(expected["mpc"])
        assert metrics["clean"] > 0.6 and metrics["extreme/pgd"] < 0.7


@pytest.mark.slow
def test_a_sharded_library_model_keeps_its_answers_and_its_speed_ups():
    for (expected, speedups), *others in ranks.results(2, training_jobs.a_library_model):
        assert "fold" in speedups and others[0][1] == speedups
        assert all(found == pytest.approx(expected, abs=1e-4, nan_ok=True) for found, _ in others)


@pytest.mark.slow
def test_no_call_strands_a_rank():
    first, second = ranks.results(2, training_jobs.awkward_calls)
    assert "distributed=True" in first["alone"]
    for outcomes in (first, second):
        for name in ("function", "method", "function of a wrapper", "memory", "afterwards"):
            assert outcomes[name] == pytest.approx(outcomes["plain"]), name
        for name, words in {
            "inside a wrapper": "Pass that instead",
            "a layer inside a wrapper": "Pass that instead",
            "inside another wrapper": "Pass that instead",
            "hidden": "could not find beforehand",
            "one lacks data": "does not exist",
            "one is plain": "another job",
            "fails": "the cause",
            "no room": "no room",
        }.items():
            assert words in outcomes[name], name
        assert outcomes["parameters"] == [sum(own.numel() for own in training_jobs.Net().parameters())] * 3


@pytest.mark.slow
def test_a_killed_sweep_carries_on_with_other_shards(tmp_path):
    data, plain = toys.images(41, (4, 4)), Model(training_jobs.Mortal(), mean=0, std=1)
    expected = training_jobs.summary(Engine().sweep(plain, data, "gaussian_noise"))
    assert ranks.Ranks(2, training_jobs.sharded_into_folder, tmp_path, 50).outcomes() == [None, None]
    outcomes = ranks.results(3, training_jobs.sharded_into_folder, tmp_path, None)
    assert all(found[1] == expected[1] for found, _ in outcomes)
    assert 0 < sum(calls for _, calls in outcomes) < 6 * 41 - 50
    assert Engine().sweep(plain, data, "gaussian_noise", tmp_path).settings["ranks"] == 3  # It is the same model.


def test_deepspeeds_shards_are_refused():
    (module := toys.Brightest()).mix.weight.ds_id = 0
    with pytest.raises(InputError, match="ZeRO-3"):
        Engine().evaluate(module, toys.images())
