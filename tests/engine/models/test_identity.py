"""A run folder answers only for the model that made it, on any machine."""

import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import helper, numpy_helper

import assay
from assay import Engine, InputError, Model
from assay.runner import catalogue
from tests import toys

NET = """
import functools, torch
from torch import nn
import helpers
from helpers import imported

GAIN = 9
TABLE = {"shift": 0}

class Config:
    power = 1

def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments) * 1
    return wrapper

class Net(nn.Module):
    scale = 1

    def __init__(self):
        super().__init__()
        self.config, self.act, self.limit = Config(), nn.Identity(), 1000
        self.weight = nn.Parameter(torch.full((5000,), 1.0))

    @property
    def offset(self):
        return 0

    @staticmethod
    def pooled(x):
        return x.mean((2, 3))

    @decorated
    @torch.enable_grad()
    def forward(self, x):
        x = helpers.by_attribute(imported(x.clamp(0, 1))) ** self.config.power
        logits = self.act(GAIN * self.scale * self.pooled(x) * self.weight[:3] + TABLE["shift"] + self.offset)
        return logits.clamp(max=self.limit)[:, [0, 1, 2]]  # A comment.

def build():
    return Net()
"""
HELPERS = "def imported(x):\n    return x * 1\n\ndef by_attribute(x):\n    return x + 0\n"
EDITS = [
    ("GAIN = 9", "GAIN = 8"),
    ('"shift": 0', '"shift": 1'),
    ("power = 1", "power = 2"),
    ("(*arguments) * 1", "(*arguments) * 2"),
    ("scale = 1", "scale = 1.01"),
    ("nn.Identity()", "nn.Tanh()"),
    ("1000", "2000"),  # No probe reaches this limit.
    ("torch.full((5000,), 1.0)", "torch.tensor([1.0] * 3000 + [1.0000001] + [1.0] * 1999)"),
    ("return 0", "return 1"),
    ("x.mean((2, 3))", "x.amax((2, 3))"),
    ("x.clamp(0, 1)", "x.clamp(0, 0.9)"),  # No clean image is so bright.
    ("[0, 1, 2]", "[0, 2, 1]"),
    ("x * 1", "x * 2"),
    ("x + 0", "x + 1"),
    ("x + 0", "x.detach() + x.flip(1) - x.flip(1).detach()"),  # Only the gradient changes.
]


def write_net(folder, old="", new=""):
    folder.mkdir(exist_ok=True)
    assert old in NET + HELPERS
    for name, text in {"net.py": NET, "helpers.py": HELPERS}.items():
        (folder / name).write_text(text.replace(old, new, 1))
    return f"{folder}/net.py:build"


def sweep(model, out):
    return Engine("cpu").sweep(model, toys.images(6), {"fgsm": [0.01]}, out, pictures=False)


@pytest.mark.parametrize(("old", "new"), EDITS)
def test_an_edited_model_does_not_get_its_old_result(old, new, tmp_path):
    first = sweep(write_net(tmp_path), tmp_path / "run")
    assert sweep(write_net(tmp_path, "A comment.", "Another."), tmp_path / "run").settings == first.settings
    with pytest.raises(InputError, match=r"differs in (weights|what the model)"):
        sweep(write_net(tmp_path, old, new), tmp_path / "run")


def test_a_run_id_does_not_vouch_for_what_the_probes_see_to_differ(tmp_path):
    def boxes(shift, label):
        found = {"boxes": torch.tensor([[1.0, 1, 9 + shift, 9]]), "scores": torch.tensor([0.9]), "labels": [label]}
        return Model(lambda images: [found] * len(images), task="detection")

    for same, *others in ([boxes(0, 0), boxes(1, 0), boxes(0, 1)], [lambda x: 9 * x.mean((2, 3)), toys.bright_pixels]):
        out = tmp_path / str(len(others))
        for _ in range(2):
            Engine().evaluate(same, toys.images(4)[0], out=out, run_id="a")
        for other in others:
            with pytest.raises(InputError, match="differs in what the model"):
                Engine().evaluate(other, toys.images(4)[0], out=out, run_id="a")


def test_a_run_resumes_with_other_threads_batches_devices_and_rounding(threads, device, tmp_path):
    torch.manual_seed(0)
    model = Model(timm.create_model("resnet10t", num_classes=3), size=64)
    first = sweep(model, tmp_path)
    threads(3)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None):  # Other arithmetic.
        again = Engine(device, batch_size=1).sweep(model, toys.images(6), {"fgsm": [0.01]}, tmp_path, pictures=False)
        fresh = sweep(model, None)
    assert again.settings == first.settings and fresh.identity["behaviour"] != first.identity["behaviour"]


def test_scripts_keep_their_neighbours_apart_from_each_other_and_from_the_program(tmp_path, monkeypatch):
    (tmp_path / "own_gain.py").write_text("GAIN = 0")
    monkeypatch.syspath_prepend(tmp_path)
    import own_gain

    models = {}
    for name, gain in {"good": 9, "bad": -9}.items():
        (tmp_path / name / "library/parts").mkdir(parents=True)
        (tmp_path / name / "own_gain.py").write_text(f"GAIN = {gain}")
        (tmp_path / name / "library/parts/late.py").write_text(f"import own_gain\nSIGN = {gain} / own_gain.GAIN")
        (tmp_path / name / "net.py").write_text(
            "import os, sys, own_gain\nsys.path.append(os.path.dirname(__file__) + '/library')\n"
            "def model(x):\n    from parts.late import SIGN\n    return SIGN * own_gain.GAIN * x.mean((2, 3))\n"
            "def build():\n    return model"
        )
        models[name] = f"{tmp_path}/{name}/net.py:build"
    path, metrics = sys.path.copy(), Engine().compare(models, toys.images()).metrics
    assert metrics["accuracy/good"] > 0.7 and metrics["accuracy/bad"] < 0.2
    assert sys.modules.pop("own_gain") is own_gain and "parts" not in sys.modules and sys.path == path


def test_an_onnx_models_identity_covers_every_file_of_its_weights(tmp_path):
    def save(unused):
        weights = {"used": 9 * np.eye(3, dtype=np.float32), "other": np.full((3, 3), unused, np.float32)}
        nodes = [
            helper.make_node("ReduceMean", ["x"], ["mean"], axes=[2, 3], keepdims=0),
            helper.make_node("MatMul", ["mean", "used"], ["y"]),
        ]
        x, y = (
            helper.make_tensor_value_info(name, 1, shape) for name, shape in [("x", ["n", 3, 20, 24]), ("y", ["n", 3])]
        )
        graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(v, k) for k, v in weights.items()])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
        for name in weights:
            (tmp_path / name).unlink(missing_ok=True)
        options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
        onnx.save(model, tmp_path / "net.onnx", **options)
        return Engine().evaluate(tmp_path / "net.onnx", toys.images(6), out=tmp_path / "run")

    assert save(0).settings == save(0).settings
    with pytest.raises(InputError, match="differs in weights"):
        save(1)


def test_registered_perturbations_of_one_name_are_told_apart_by_what_they_do(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    functions = [lambda x, by: x + by, lambda x, by: by + x, lambda x, by: x - by]
    for number, function in enumerate(functions):
        assay.register("mine", function, severities=[0.1])
        Engine().sweep(toys.Brightest(), toys.images(6), "mine", tmp_path / str(number))
    assert Engine().report(tmp_path).table.set_index("run")["board"].to_dict() == {"0": 1, "1": 1, "2": 2}
    with pytest.raises(InputError, match="registered perturbation"):
        Engine().sweep(toys.Brightest(), toys.images(6), "mine", tmp_path / "0")


def test_statistics_are_refused_for_a_network_that_computes_something_else(tmp_path):
    pixels = toys.images(9)[0]
    Engine().fid_statistics(pixels, tmp_path / "a.npz", network=Model(lambda x: x.mean((2, 3)), size=8))
    assert (
        Engine().fid(tmp_path / "a.npz", pixels, network=Model(lambda y: y.mean((3, 2)), size=8)).metrics["fid"] < 1e-9
    )
    with pytest.raises(InputError, match="differ in their network"):
        Engine().fid(tmp_path / "a.npz", pixels, network=Model(lambda x: x.amax((2, 3)), size=8))


def test_fid_without_a_folder_hashes_no_file_and_no_weight(tmp_path, monkeypatch):
    toys.write_folder(tmp_path)
    for name in ("assay.data.sources.files.file_digest", "assay.generative.backbones.fingerprint"):
        monkeypatch.setattr(name, lambda *arguments: pytest.fail("something was hashed"))
    assert Engine().fid(tmp_path / "red", tmp_path / "blue", network=Model(toys.Brightest(), size=8)).metrics["fid"] > 0


def test_a_network_that_magnifies_rounding_errors_still_resumes(tmp_path):
    def chaotic(order):
        """The two orders of summing differ in the last bits, and the sine magnifies that."""
        return lambda x: (3000 * x.mean(order).mean(2)).sin() * 9

    first, again = (Engine().evaluate(chaotic(order), toys.images(6), out=tmp_path, run_id="a") for order in (2, 3))
    assert first.settings == again.settings and not first.settings["random_model"]
