"""Training runs and sharded models, for the ranks of the tests."""

import contextlib
import copy
import io
import os
import signal
from unittest import mock

import lightning
import pytest
import torch
from lightning.pytorch.strategies import FSDPStrategy, ModelParallelStrategy
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    FullyShardedDataParallel,
    MixedPrecision,
    MixedPrecisionPolicy,
    fully_shard,
    register_fsdp_forward_method,
)
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.utils.data import DataLoader, TensorDataset

from assay import Engine, InputError, Model
from assay.integrations.lightning import RobustnessCallback
from assay.runner import buffer
from assay.store import parts
from tests import toys

PLAN = {"gaussian_noise": [0.1, 0.4], "pgd": [0.002, 0.05]}


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(5, 5, 1), nn.BatchNorm2d(5, momentum=0.5), nn.Tanh(), nn.Dropout(0.1))


class Net(nn.Module):
    """Its odd widths leave the shards uneven, and two of its layers share their weights."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.blocks = nn.Conv2d(3, 5, 1), nn.Sequential(Block(), Block())
        self.mix, self.again, self.head = nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 3)
        self.again.weight = self.mix.weight

    def scores(self, x):
        features = self.blocks(self.stem(100 * (x.mean((2, 3), keepdim=True) - 0.45))).flatten(1)
        return self.head(features + self.again(self.mix(features)))

    def forward(self, x):
        return self.scores(x)


def learnable():
    """96 images whose classes lie far enough apart to be learnt in a few steps, and near enough for PLAN's attack."""
    pixels, labels = toys.images(96, (4, 4))
    pixels[range(96), labels] += 12
    return pixels, labels


def sharded(kind, module, device="cpu"):
    """`kind` is "fully_shard" or "wrapper", and then any of "bfloat16", "orig_params", "hybrid" and "no_sync"."""
    dtype, size = torch.bfloat16 if "bfloat16" in kind else None, distributed.get_world_size()
    if kind.startswith("wrapper"):
        return FullyShardedDataParallel(
            module,
            auto_wrap_policy=ModuleWrapPolicy([Block]),
            device_id=torch.device(device, 0) if device == "cuda" else torch.device(device),
            use_orig_params="orig_params" in kind,
            mixed_precision=MixedPrecision(param_dtype=dtype) if dtype else None,
        )
    shape, names = ((2, size // 2), ("replicate", "shard")) if "hybrid" in kind else ((size,), None)
    options = {"mesh": init_device_mesh(device, shape, mesh_dim_names=names), "mp_policy": MixedPrecisionPolicy(dtype)}
    for block in module.blocks:
        if dtype:  # Batch norms stay in float32, as the wrapper leaves them.
            fully_shard(block[1], **options | {"mp_policy": MixedPrecisionPolicy(torch.float32, output_dtype=dtype)})
        fully_shard(block, **options)
    fully_shard([module.head], **options)
    return fully_shard(module, **options)


def full_state(model):
    """What a checkpoint of `model` would hold, by torch's own way of gathering it."""
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

    state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))
    distributed.broadcast_object_list(first := [{name: tensor.cpu().clone() for name, tensor in state.items()}])
    return first[0]


def plain_copy(model):
    with torch.random.fork_rng():
        (plain := Net()).load_state_dict(full_state(model))
    return plain


def summary(result):
    return result.metrics, result.samples[["id", "perturbation", "severity", "prediction"]].to_numpy().tolist()


def train_sharded(kinds, device="cpu", backend="gloo"):
    """For each kind, the same run without and with sweeps between its steps: the final weights, and the sweeps.

    Each sweep comes with what a plain copy of the model gives on one rank. They have 41 samples, and then only one.
    """
    distributed.init_process_group(backend)
    torch.backends.cudnn.deterministic = True
    try:
        return [[_train(kind, device, with_sweeps) for with_sweeps in (False, True)] for kind in kinds]
    finally:
        distributed.destroy_process_group()


@contextlib.contextmanager
def _without_sync(model):
    """Each rank keeps whole gradients of its own, which a sweep must not lose."""
    if isinstance(model, FullyShardedDataParallel):
        with model.no_sync():
            yield
    else:
        model.set_requires_gradient_sync(False)
        yield
        model.set_requires_gradient_sync(True)


def _train(kind, device, with_sweeps):
    model, (pixels, labels) = sharded(kind, Net().to(device), device), learnable()
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    rank, size = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(rank)
    sweeps = []

    def sweep(count):
        data = pixels[:count], labels[:count]
        got = Engine(device, distributed=True, batch_size=4).sweep(Model(model, mean=0, std=1), data, PLAN)
        expected = Engine(device, batch_size=4).sweep(Model(plain_copy(model), mean=0, std=1), data, PLAN)
        assert got.settings["model"] == "Net"
        assert got.samples["confidence"][:count].tolist() == pytest.approx(
            expected.samples["confidence"][:count].tolist(), abs=1e-4
        )
        sweeps.append((summary(got), summary(expected)))

    for step in range(12):
        for half in range(2):  # Gradients accumulate over two batches.
            rows = torch.arange(96).chunk(2 * size)[half * size + rank]
            with _without_sync(model) if "no_sync" in kind and not half else contextlib.nullcontext():
                scores = model(pixels[rows].to(device) / 255)
                nn.functional.cross_entropy(scores.float(), labels[rows].to(device)).backward()
            if with_sweeps and (step, half) == (5, 0):
                sweep(1)
        optimiser.step()
        optimiser.zero_grad()
        if step == 9:
            with torch.no_grad():  # As validation does, this leaves the root's weights gathered.
                model(pixels[:4].to(device) / 255)
            if with_sweeps:
                sweep(41)
    return plain_copy(model).state_dict(), sweeps


def a_library_model():
    """A timm ResNet with activation checkpointing: the sweeps of a plain one, and of both kinds of sharded one."""
    import timm
    from timm.models.resnet import BasicBlock
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import apply_activation_checkpointing

    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    plain = timm.create_model("resnet10t", num_classes=3, zero_init_last=False)
    new, old = copy.deepcopy(plain), copy.deepcopy(plain)
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for layer in [*(own for own in new.modules() if isinstance(own, BasicBlock)), new]:
        fully_shard(layer, mesh=mesh)
    old = FullyShardedDataParallel(old, auto_wrap_policy=ModuleWrapPolicy([BasicBlock]), device_id=torch.device("cpu"))
    apply_activation_checkpointing(old, check_fn=lambda layer: isinstance(layer, BasicBlock))
    engine, data, results = Engine(distributed=True, batch_size=2), toys.images(5, (32, 32)), []
    for model in (plain, new, old, torch.compile(new)):
        results.append(engine.sweep(Model(model, size=32, resize=32), data, PLAN, attack_steps=2))
    for model in (new, old):
        model(data[0] / 255).sum().backward()
    return [(result.samples["confidence"].tolist(), result.settings.get("speedups")) for result in results]


class Fragile(Net):
    """On the second rank, its first real batch of four runs out of memory or fails, halfway through the layers."""

    error = None

    def scores(self, x):
        if self.error and len(x) == 4 and distributed.get_rank() == 1 and not toys.is_probe():
            self.blocks[0](self.stem(x))
            raise self.error
        return super().scores(x)


def awkward_calls():
    """What comes of each call: the clean accuracy, or an error's text. The group has to outlive them all."""
    distributed.init_process_group("gloo")
    rank, data, outcomes = distributed.get_rank(), toys.images(11, (4, 4)), {}
    model, wrapper = sharded("fully_shard", Fragile()), sharded("wrapper", Net())
    register_fsdp_forward_method(model, "scores")

    def attempt(name, model, data=data, shared=True):
        try:
            outcomes[name] = Engine(distributed=shared, batch_size=4).sweep(model, data, PLAN).metrics
        except (InputError, RuntimeError, KeyError) as error:
            outcomes[name] = str(error)

    attempt("plain", Net(), shared=False)
    if rank == 0:
        attempt("alone", model, shared=False)
    attempt("function", lambda x: model(x))
    attempt("method", model.scores)
    attempt("function of a wrapper", lambda x: wrapper(x))
    attempt("inside a wrapper", wrapper.module)
    attempt("a layer inside a wrapper", wrapper.module.stem)
    attempt("inside another wrapper", sharded("wrapper orig_params", Net()).module)
    hidden = [[[[[model]]]]]
    attempt("hidden", lambda x: hidden[0][0][0][0][0](x))
    attempt("one lacks data", model, "no such folder" if rank else data)
    attempt("one is plain", Net() if rank else model)
    for name, Fragile.error in {"memory": MemoryError(), "fails": KeyError("the cause"), "afterwards": None}.items():
        attempt(name, model)
    with contextlib.ExitStack() as patches:
        if rank:
            patches.enter_context(mock.patch("assay.models.sharding._pieces", lambda _: [("cpu", 2**60, 2)]))
        attempt("no room", model)
    compared = Engine(distributed=True).compare({"a": model, "b": wrapper, "c": wrapper}, data)
    outcomes["parameters"] = compared.table["parameters"].tolist()
    model(data[0] / 255).sum().backward()
    return outcomes


class Mortal(Net):
    calls, dies_at = 0, None

    def forward(self, x):
        Mortal.calls += not toys.is_probe() and len(x)
        if Mortal.dies_at and Mortal.calls > Mortal.dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


def sharded_into_folder(folder, dies_at):
    """The sweep's summary, and how many images this rank put through the model."""
    distributed.init_process_group("gloo")
    buffer.FLUSH_SECONDS = parts.COMMIT_SECONDS = 0
    Mortal.dies_at = dies_at and dies_at * (1 + distributed.get_rank())
    model = Model(sharded("fully_shard", Mortal()), mean=0, std=1)
    result = Engine(distributed=True, batch_size=2).sweep(model, toys.images(41, (4, 4)), "gaussian_noise", folder)
    return summary(result), Mortal.calls


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def configure_model(self):
        if isinstance(self.trainer.strategy, ModelParallelStrategy):
            sharded("fully_shard", self.net)

    def forward(self, x):
        return self.net(x)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0].float() / 255, batch[1]

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


class WrapperOnCpu(FSDPStrategy):
    """Lightning's own strategy gives the wrapper only a GPU's number."""

    def _setup_model(self, model):
        return sharded("wrapper", model)


def train_under_lightning(kind):
    """Without and then with the callback: the final weights. Then the last sweep, and a plain copy's."""
    weights, (pixels, labels) = [], learnable()
    for callbacks in ([], [callback := RobustnessCallback(PLAN)]):
        strategy = WrapperOnCpu() if kind == "wrapper" else ModelParallelStrategy(2, 1)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy=strategy, max_epochs=2, callbacks=callbacks, **quiet
        )
        loaders = (DataLoader(TensorDataset(pixels[:count], labels[:count]), 8) for count in (96, 41))
        trainer.fit(module := Learner(), *loaders)
        weights.append(full_state(trainer.strategy.model if kind == "wrapper" else module))
    (plain := Learner()).load_state_dict(weights[-1])
    expected = Engine().sweep(Model(plain, mean=0, std=1), (pixels[:41], labels[:41]), PLAN)
    return weights, trainer.callback_metrics["assay/mpc"].item(), callback.result.metrics, expected.metrics


def tiny_vit():
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return ViTForImageClassification(
        ViTConfig(**sizes, image_size=8, patch_size=8, num_labels=3, hidden_dropout_prob=0.1)
    )


class Pictures(torch.utils.data.Dataset):
    """Normalised as ViT's processor does it, with a field that the model does not take."""

    def __init__(self, count, augment=False):
        (self.pixels, self.labels), self.augment = toys.images(count, (8, 8)), augment
        self.pixels[range(count), self.labels] += 40

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.pixels[index] / 127.5 - 1
        image = image.flip(2) if self.augment and torch.rand(1) < 0.5 else image
        return {"pixel_values": image, "labels": self.labels[index].item(), "name": "a picture"}


def hugging_face_trainer(folder, callbacks, eval_dataset=None, **options):
    from transformers import Trainer, TrainingArguments, ViTImageProcessor

    defaults = {"eval_strategy": "epoch", "save_strategy": "no", "report_to": "none", "num_train_epochs": 3}
    arguments = TrainingArguments(folder, use_cpu=True, learning_rate=0.02, disable_tqdm=True, **defaults | options)
    return Trainer(
        tiny_vit(),
        arguments,
        train_dataset=Pictures(48, augment=True),
        eval_dataset=eval_dataset or Pictures(41),
        processing_class=ViTImageProcessor(),
        callbacks=callbacks,
    )


def _allow_fsdp_on_cpus():
    """Accelerate takes up its FSDP plugin only on an accelerator, although the plugin's code runs on any device."""
    from accelerate import DistributedType
    from accelerate.state import AcceleratorState

    original = AcceleratorState.__init__

    def begin(self, *arguments, fsdp_plugin=None, **options):
        original(self, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            self.device = torch.device("cpu")  # The wrapper takes "cpu:0" for another device.

    AcceleratorState.__init__ = begin


def train_under_the_trainer(folder, options):
    """Without and then with the callback: the final weights, the Trainer's history, and the last sweep."""
    from assay.integrations.transformers import RobustnessCallback
    from assay.models.sharding import is_sharded

    if "fsdp" in options:
        _allow_fsdp_on_cpus()
    runs = []
    for callbacks in ([], [callback := RobustnessCallback(PLAN)]):
        trainer = hugging_face_trainer(folder, callbacks, ddp_backend="gloo", **options)
        with contextlib.redirect_stdout(io.StringIO()):
            trainer.train()
        assert trainer.args.world_size == 2 and is_sharded(trainer.model) == ("fsdp" in options)
        runs.append((full_state(trainer.model), trainer.state.log_history))
    return *runs, callback.result
