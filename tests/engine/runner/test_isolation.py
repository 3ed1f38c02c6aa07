"""A run changes nothing process-wide that it cannot put back exactly."""

import itertools
import json
import random
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch

import assay
from assay import Engine
from assay.runner import catalogue
from tests import toys

PRECISION = """
import json, sys, torch
from assay.runner.isolation import full_precision

b = torch.backends
switches = [b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv, b.mkldnn.rnn]

def read(flag):
    try:
        return flag()
    except RuntimeError:
        return "unreadable"

def state():
    root, found = b.fp32_precision, []
    for precision in ("ieee", "tf32", "none", root):
        b.fp32_precision = precision
        older = [read(torch.get_float32_matmul_precision), read(lambda: b.cudnn.allow_tf32)]
        found.append([switch.fp32_precision for switch in switches] + older)
    return found

found = []
for setting in sys.argv[1:]:
    exec(setting)
    before = state()
    with full_precision(on_gpu=True):
        during = {switch.fp32_precision for switch in switches} - {"none", "ieee"}
    found.append([before == state(), sorted(during)])
print(json.dumps(found))
"""


def test_precision_switches_follow_and_ignore_their_parents_as_before():
    settings = [
        "pass",
        "b.fp32_precision = 'tf32'",
        "b.fp32_precision = 'none'; b.cudnn.fp32_precision = 'tf32'",
        "b.cudnn.fp32_precision = 'none'; b.mkldnn.conv.fp32_precision = 'bf16'",
        "b.cuda.matmul.allow_tf32 = True",
        "torch.set_float32_matmul_precision('medium')",
        "b.cudnn.allow_tf32 = True; torch.set_float32_matmul_precision('high')",
    ]
    done = subprocess.run([sys.executable, "-c", PRECISION, *settings], capture_output=True, text=True)
    assert json.loads(done.stdout or "null") == [[True, []]] * len(settings), done.stderr


def test_the_library_leaves_the_allocator_alone(monkeypatch):
    monkeypatch.setattr("ctypes.CDLL.mallopt", lambda *arguments: pytest.fail("mallopt was called"), raising=False)
    assert Engine("cpu").evaluate(toys.Brightest(), toys.images()).metrics["accuracy"] > 0.6


GENERATORS = {
    "python": (random.seed, random.random),
    "numpy": (np.random.seed, np.random.rand),
    "torch": (torch.manual_seed, lambda: torch.rand(1).item()),
}


@pytest.mark.parametrize("name", GENERATORS)
@pytest.mark.parametrize("pause", [0.0002, 0.03])
def test_another_thread_gets_the_numbers_that_it_would_have_got(name, pause, monkeypatch):
    (seed, draw), drawn, stop = GENERATORS[name], [], threading.Event()
    monkeypatch.setattr(catalogue, "_REGISTERED", {})
    assay.register("mine", lambda images, by: time.sleep(0.002) or images + by, severities=[0.1])

    def keep_drawing():
        while not stop.wait(pause):
            drawn.append(draw())

    module = toys.Brightest()
    seed(7)
    (thread := threading.Thread(target=keep_drawing)).start()
    try:
        Engine(batch_size=2).sweep(lambda x: time.sleep(0.002) or module(x), toys.images(), ["mine", "fgsm"]).html()
    finally:
        stop.set()
        thread.join()
    drawn.append(draw())
    seed(7)
    assert len(drawn) > 3 and drawn == [draw() for _ in drawn]


@pytest.mark.parametrize("idle_thread", [False, True])
def test_a_random_model_and_dataset_follow_the_seed_and_their_generators_are_put_back(idle_thread):
    class Augmenting(list):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image // random.choice([1, 2]), label

    def run(seed):
        data, engine = Augmenting(zip(*toys.images(9), strict=True)), Engine(seed=seed)
        result = engine.evaluate(lambda x: 9 * x.mean((2, 3)) + torch.randn(len(x), 3), data)
        assert result.settings["random_model"] and "answers differently" in result.notes[-1]
        return np.stack(result.samples["scores"]).tolist()

    stop, found = threading.Event(), []
    if idle_thread:
        threading.Thread(target=stop.wait, daemon=True).start()
    for seed, own in itertools.product((1, 2), repeat=2):
        random.seed(own), torch.manual_seed(own)
        before = random.getstate(), torch.get_rng_state().tolist()
        found.append(run(seed))
        assert (random.getstate(), torch.get_rng_state().tolist()) == before
    stop.set()
    assert found[0] == found[1] != found[2] == found[3]


def test_a_sweep_reaches_the_model_through_five_files():
    files = set()

    def model(x):
        frame = sys._getframe()
        while (frame := frame.f_back) and not toys.is_probe():
            if frame.f_globals["__name__"].startswith("assay."):
                files.add(frame.f_globals["__name__"])
        return 9 * x.mean((2, 3))

    Engine().sweep(model, toys.images(), ["quick", "fog"])
    assert files == {
        "assay.engine",
        "assay.jobs.sweep",
        "assay.runner.driver",
        "assay.runner.step",
        "assay.models.prepare",
    }
