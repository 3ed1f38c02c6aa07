"""The Hugging Face Trainer's callback, in real training runs."""

import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import EarlyStoppingCallback

from assay import Engine, InputError, Model
from assay.integrations.transformers import RobustnessCallback
from tests import ranks, training_jobs
from tests.training_jobs import PLAN, Pictures, hugging_face_trainer

BY_LAYER = {"transformer_layer_cls_to_wrap": ["ViTLayer"]}
TOTALS = ("clean", "mpc", "rpc", "robustness")


def swept_alone(weights, count=41):
    (model := training_jobs.tiny_vit()).load_state_dict(weights)
    pictures = Pictures(count)
    return Engine().sweep(Model(model, mean=0.5, std=0.5), (pictures.pixels / 255, pictures.labels), PLAN)


def logged(history):
    return [{name: row.get(f"eval_assay/{name}") for name in TOTALS} for row in history if "eval_assay/mpc" in row]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bf16": True, "gradient_accumulation_steps": 2},
        {"fsdp": True, "fsdp_config": {"version": 2, **BY_LAYER}},
        {"fsdp": True, "fsdp_config": {"version": 1, "sync_module_states": False, **BY_LAYER}},
    ],
    ids=["ddp", "bfloat16", "fully_shard", "wrapper"],
)
def test_two_ranks_train_to_the_same_bits_with_and_without_it(options, tmp_path):
    outcomes = ranks.results(2, training_jobs.train_under_the_trainer, tmp_path, options)
    for (without, _), (within, history), result in outcomes:
        assert all(torch.equal(tensor, within[name]) for name, tensor in without.items())
        assert len(logged(history)) == 3 and logged(history) == logged(outcomes[0][1][1])
        assert result.settings["samples"] == 41  # The Trainer's own loader pads them to 48.
    expected = swept_alone(within)
    assert logged(history)[-1] == pytest.approx({name: expected.metrics[name] for name in TOTALS})
    assert result.samples["confidence"].tolist() == pytest.approx(expected.samples["confidence"].tolist(), abs=1e-4)
    assert result.table["value"].iloc[-1] <= result.metrics["clean"] > 0.6


def test_it_chooses_the_best_checkpoint_and_reaches_the_trainers_trackers(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "events"))
    stopping = EarlyStoppingCallback(1, early_stopping_threshold=2)  # No gain is enough, once it sees the metric.
    options = {"metric_for_best_model": "assay/mpc", "save_strategy": "epoch"}
    trainer = hugging_face_trainer(tmp_path, [stopping, RobustnessCallback(PLAN)], report_to="tensorboard", **options)
    trainer.train()
    values = [row["mpc"] for row in logged(trainer.state.log_history)]
    assert len(values) == 2 and trainer.state.best_metric == max(values)
    best = type(trainer.model).from_pretrained(trainer.state.best_model_checkpoint)
    assert swept_alone(best.state_dict()).metrics["mpc"] == pytest.approx(max(values))
    assert logged(trainer.state.log_history)[0]["rpc"] is None  # At first it is at chance, where rpc is undefined.
    events = EventAccumulator(str(tmp_path / "events")).Reload().Scalars("eval/assay/mpc")
    assert [(each.step, each.value) for each in events] == [
        (6, pytest.approx(values[0])),
        (12, pytest.approx(values[1])),
    ]
    assert logged(json.loads((tmp_path / "checkpoint-6/trainer_state.json").read_text())["log_history"])


@pytest.mark.slow
def test_each_evaluation_set_is_swept_under_its_own_name(tmp_path):
    sets = {"few": Pictures(7), "many": Pictures(20)}
    trainer = hugging_face_trainer(tmp_path, [RobustnessCallback(PLAN)], sets, num_train_epochs=1)
    trainer.train()
    metrics = trainer.evaluate()
    for name, count in (("few", 7), ("many", 20)):
        assert metrics[f"eval_{name}_assay/mpc"] == pytest.approx(
            swept_alone(trainer.model.state_dict(), count).metrics["mpc"]
        )


def test_data_of_its_own_is_normalised_as_the_processor_does(tmp_path):
    pictures = Pictures(20)
    callback = RobustnessCallback(PLAN, data=(pictures.pixels / 255, pictures.labels))
    (trainer := hugging_face_trainer(tmp_path, [callback])).evaluate()
    assert callback.result.samples.equals(swept_alone(trainer.model.state_dict(), 20).samples)


def test_an_unstated_normalisation_ends_the_run_before_its_first_step(tmp_path):
    trainer = hugging_face_trainer(tmp_path, [RobustnessCallback()])
    trainer.processing_class = None
    with pytest.raises(InputError, match="mean"):
        trainer.train()
    assert trainer.state.global_step == 0


@pytest.mark.slow
def test_it_says_when_it_will_never_run(tmp_path):
    with pytest.warns(UserWarning, match="eval_strategy"):
        hugging_face_trainer(tmp_path, [RobustnessCallback()], eval_strategy="no", max_steps=1).train()
