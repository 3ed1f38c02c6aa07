"""Models as people write, export and save them."""

import argparse
import collections
import copy
import ctypes
import types
from functools import partial

import numpy as np
import pytest
import timm
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from assay import Engine, InputError, Model
from assay.core.hashing import file_digest
from assay.models.checkpoints import read_state
from tests import toys

PIXELS, LABELS = DATA = toys.images(7)


def scores(model, data=DATA, **options):
    return np.stack(Engine("cpu", **options).evaluate(model, data).samples["scores"])


def small():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 3)
    (module := nn.Sequential(*layers))(PIXELS / 255)
    return module.eval()


def exported(batch, **options):
    return torch.export.export(small(), (torch.rand(batch, 3, 20, 24),), **options)


def frozen(dtype):
    return torch.jit._freeze.freeze(torch.jit._trace.trace(small().to(dtype), torch.rand(2, 3, 20, 24, dtype=dtype)))


def behind_a_function(module):
    return lambda x: module(x)


class CastsItsInput(nn.Sequential):
    def forward(self, x):
        return super().forward(x.half())


Named = collections.namedtuple("Named", "features logits")

FORMS = {
    "frozen": lambda: frozen(torch.float32),
    "frozen double": lambda: frozen(torch.float64),
    "frozen half": lambda: frozen(torch.float16),
    "scripted": lambda: torch.jit._script.script(small().train()),
    "exported for 1": lambda: exported(1),
    "exported for 4": lambda: exported(4).module(),
    "exported for any": lambda: exported(2, dynamic_shapes=({0: torch.export.Dim("n")},)),
    "exported for 3 to 5": lambda: exported(4, dynamic_shapes=({0: torch.export.Dim("n", min=3, max=5)},)),
    "half": lambda: small().half(),
    "double": lambda: small().double(),
    "function of half": lambda: behind_a_function(small().half()),
    "function of bfloat16": lambda: behind_a_function(small().bfloat16()),
    "function of double": lambda: behind_a_function(small().double()),
    "casts to half": lambda: CastsItsInput(*small()).half(),
    "dict": lambda: lambda x, net=small(): {"features": x.mean((2, 3)), "logits": net(x)},  # noqa: B008
    "dict of one": lambda: lambda x, net=small(): {"loss": x.sum(), "y_hat": net(x)},  # noqa: B008
    "attribute": lambda: lambda x, net=small(): types.SimpleNamespace(logits=net(x)),  # noqa: B008
    "named tuple": lambda: lambda x, net=small(): Named(x.mean((2, 3)), net(x)),  # noqa: B008
    "numpy": lambda: lambda x, net=small(): net(x).numpy(),  # noqa: B008
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_models_give_their_own_scores(form, tmp_path):
    model, expected = FORMS[form](), small()(PIXELS / 255).detach()
    tolerance = 2e-2 if "bfloat16" in form else 2e-3 if "half" in form else 1e-5
    np.testing.assert_allclose(scores(model), expected, atol=tolerance)
    options = {"perturbations": {"square": [0.01], "gaussian_noise": [0.1]}, "attack_queries": 2, "run_id": "a"}
    first, again = (Engine("cpu").sweep(model, DATA, out=tmp_path, **options) for _ in range(2))
    assert first.settings == again.settings and "random_model" not in str(first.notes)


@pytest.mark.filterwarnings("ignore")
def test_program_files_run_and_pickled_modules_do_not(tmp_path):
    torch.export.save(exported(4), tmp_path / "net.pt2")
    torch.jit._serialization.save(frozen(torch.float32), tmp_path / "script.pt")
    for name in ("net.pt2", "script.pt"):
        np.testing.assert_allclose(scores(tmp_path / name), scores(small()), atol=1e-5)
    torch.save(small(), tmp_path / "whole.pt")
    with pytest.raises(InputError, match="--weights"):
        scores(tmp_path / "whole.pt")
    with pytest.raises(InputError, match="whole model"):
        scores(Model(small(), weights=tmp_path / "whole.pt"))


def test_a_dict_with_no_plain_choice_is_refused():
    with pytest.raises(InputError, match="dict of a, b"):
        scores(lambda x: {"a": x.mean((2, 3)), "b": x.amax((2, 3))})


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (str(self.file), "w")


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_a_file_of_the_old_format_is_read_only_if_its_checksum_is_trusted(protocol, tmp_path):
    checkpoint, file = {"model": small().state_dict(), "trap": Trap(tmp_path / "ran")}, tmp_path / "old.pth"
    torch.save(checkpoint, file, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    for trusted in (None, "0" * 64):
        with pytest.raises(InputError, match=r"before torch 1\.6"):
            read_state(file, trusted)
    assert not (tmp_path / "ran").exists()
    torch.save(checkpoint["model"], file, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(read_state(file, file_digest(file)), checkpoint["model"])


def test_a_training_checkpoint_loads_and_none_of_its_code_runs(tmp_path):
    extras = {"args": argparse.Namespace(lr=0.1), "best": np.float64(0.9), "history": np.arange(3.0)}
    extras |= {"path": tmp_path, "counts": collections.defaultdict(list, a=[1]), "trap": Trap(tmp_path / "ran")}
    checkpoint = {"model": small().state_dict(), **extras}
    torch.save(checkpoint, file := tmp_path / "best.pth")
    nn.init.zeros_((blank := small())[-1].weight)
    np.testing.assert_allclose(scores(Model(blank, weights=file)), scores(small()), atol=1e-6)
    assert not (tmp_path / "ran").exists() and argparse.Namespace not in torch.serialization.get_safe_globals()


def masked(x):
    return functional.pad(toys.Brightest().eval()(x), (0, 4), value=-torch.inf)


def test_masked_logits_score_as_if_those_classes_were_not_there():
    data, attacks = toys.images(), {"pgd": [0.004], "pgd_targeted": [0.2], "occlusion": [0.2]}
    ours, plain = (Engine().evaluate(model, data) for model in (masked, toys.Brightest()))
    for name in ("accuracy", "auc", "ece", "brier"):
        assert ours.metrics[name] == pytest.approx(plain.metrics[name], abs=1e-6)
    chances = masked(data[0] / 255)[:, :3].double().softmax(1).detach()
    assert ours.metrics["auc"] == pytest.approx(roc_auc_score(data[1], chances, multi_class="ovr"))
    for targets in ("random", "least_likely"):
        ours, plain = (Engine().sweep(model, data, attacks, targets=targets) for model in (masked, toys.Brightest()))
        assert ours.table["value"].tolist() == plain.table["value"].tolist()
        assert ours.table["target_rate"][2] == 1
    with pytest.raises(InputError, match="NaN or infinite"):
        Engine().evaluate(lambda x: masked(x) - torch.inf, data)


def test_masked_logits_of_segmenters_and_multi_label_models():
    def coarse(x, extra):
        margin = functional.avg_pool2d(toys.bright_pixels(x), 2)
        return functional.pad(torch.cat([-margin, margin], 1), (0, 0, 0, 0, 0, extra), value=-torch.inf)

    ours, plain = (Engine().evaluate(partial(coarse, extra=extra), toys.blobs(4)).table for extra in (1, 0))
    assert ours["dice"][0] == plain["dice"][0] > 0.5
    result = Engine().evaluate(Model(masked, task="multilabel"), (PIXELS, torch.eye(7)[LABELS]))
    assert result.metrics["auc"] > 0.5 and not result.samples["failed"].any()


def reads_raw_memory(x):
    address = ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_float))
    return 9 * torch.tensor(np.ctypeslib.as_array(address, tuple(x.shape)).mean((2, 3)))


def test_a_layout_is_kept_only_if_the_outputs_stay():
    class Native(nn.Conv2d):
        def forward(self, x):
            return reads_raw_memory(x)

    for model in (reads_raw_memory, Native(3, 3, 3)):
        result = Engine("cpu").evaluate(model, DATA)
        np.testing.assert_allclose(np.stack(result.samples["scores"]), reads_raw_memory(PIXELS / 255), atol=1e-5)
        assert result.settings["speedups"] is None
    assert Engine("cpu").evaluate(small(), DATA).settings["speedups"] == "channels-last, batch norms folded"


def test_the_users_module_is_not_rewired_while_it_runs():
    module = timm.create_model("resnet10t", num_classes=3)

    def wiring():
        return [id(layer) for layer in module.modules()], [(p.data_ptr(), p.stride()) for p in module.parameters()]

    class Watching(list):
        def __getitem__(self, index):
            seen.append(wiring())
            return super().__getitem__(index)

    seen, before = [], wiring()
    result = Engine("cpu", batch_size=2).evaluate(Model(module, size=32), Watching(zip(*toys.images(20), strict=True)))
    assert "folded" in result.settings["speedups"] and len(seen) > 20 and all(each == before for each in seen)


class Encoder(nn.Module):
    """Its own flag decides on dropout, in a method that calling a module does not reach."""

    def __init__(self):
        super().__init__()
        self.trunk = toys.Brightest()

    def encode(self, x):
        return functional.dropout(self.trunk(x), 0.5, self.training)

    def forward(self, x):
        return self.encode(x)


class Unregistered(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.members = [module]

    def forward(self, x):
        return self.members[0](x)


def from_a_registry(module):
    (registry := types.ModuleType("registry")).module = module
    return lambda x: registry.module.encode(x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda m: lambda x: m.encode(x),
        lambda m: m.encode,
        lambda m: partial(Encoder.encode, m),
        from_a_registry,
        Unregistered,
    ],
)
def test_every_module_that_runs_is_in_evaluation_mode_and_is_handed_back(wrap):
    module = Encoder().train()
    state = copy.deepcopy(module.state_dict())
    result = Engine("cpu").evaluate(wrap(module), DATA)
    np.testing.assert_allclose(np.stack(result.samples["scores"]), scores(toys.Brightest()), atol=1e-6)
    assert all(layer.training for layer in module.modules()) and not result.settings["random_model"]
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_eval_is_called_and_undone_to_the_bit():
    class Merging(nn.Linear):
        """As LoRA's layers do, it folds an update into its weights for evaluation."""

        merged = False

        def train(self, mode=True):
            if self.merged == mode:
                self.weight.data += self.update * (-1 if mode else 1)
            self.merged = not mode
            self.bias.requires_grad_(False)
            return super().train(mode)

    torch.manual_seed(0)
    module = nn.Sequential(toys.Brightest(), head := Merging(3, 3))
    head.update = 1000 * torch.randn(3, 3)
    module[0].norm.eval()
    weight, modes = head.weight.clone(), [layer.training for layer in module.modules()]
    np.testing.assert_allclose(scores(module), copy.deepcopy(module).eval()(PIXELS / 255).detach(), rtol=1e-3)
    assert torch.equal(head.weight, weight) and not head.merged and head.bias.requires_grad
    assert [layer.training for layer in module.modules()] == modes


BATCH_DEPENDENT = {
    "batch statistics": nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), toys.Brightest()),
    "softmax over the batch": lambda x: (9 * x.mean((2, 3))).log_softmax(0),
    "scaled by the batch's maximum": lambda x: 9 * (x / x.max()).mean((2, 3)),
    "scaled by the batch's size": lambda x: 9 * x.mean((2, 3)) / len(x),
    "a sequence along the batch": lambda x: x.mean((2, 3)).cumsum(0),
    "random as well": lambda x: 9 * (x - x.mean(0)).mean((2, 3)) + 1e-3 * torch.randn(len(x), 3),
}


@pytest.mark.parametrize("kind", BATCH_DEPENDENT)
def test_a_model_that_depends_on_its_batch_is_refused_unless_it_gets_one_image_at_a_time(kind):
    model = BATCH_DEPENDENT[kind]
    with pytest.raises(InputError, match="depends on the other images"):
        scores(model)
    if kind != "softmax over the batch":
        alone = copy.deepcopy(model).eval() if isinstance(model, nn.Module) else model
        expected = torch.cat([alone(image[None] / 255) for image in PIXELS]).detach()
        np.testing.assert_allclose(scores(Model(model, mean=0, std=1), batch_size=1), expected, atol=1e-2)


def test_a_model_that_fails_on_the_fixed_images_or_on_a_crop_still_runs():
    def particular(x):
        assert x.shape[2:] == (600, 500) and x.max() < 0.8
        return 9 * x.mean((2, 3))

    pixels, labels = toys.images(3, (600, 500))
    np.testing.assert_allclose(scores(particular, (pixels, labels)), particular(pixels / 255), atol=1e-5)
