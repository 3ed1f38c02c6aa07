"""A pytest plugin that simulates a GPU, so that the tests run under CUDA's rules on a machine without one.

``pytest -p tests.simulated_gpu`` makes ``cuda`` the default device. Tensors hold real values in the host's memory, and
their storage carries a tag. `rules` refuses what CUDA would refuse or get wrong, and `streams` counts every wait.
Numba's bodies stand in for Triton's, which other tests pin to them.
"""

import importlib
import sys
import threading
from contextlib import ExitStack, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from tests.simulated_gpu import rules, streams

_IN_TORCH = "frechet", "matching", "overlaps", "spectral"
"""GPU bodies that need no Triton, and so run as they are."""
_BEYOND_IT = (
    "dali",
    "nccl",
    "pipeline",
    "frozen",
    "program_files",
    "compiling",
    "mixed_sizes",
    "reads_no_value",
    "writes_the_models",
)
"""Parts of the names of tests that use DALI, NCCL, TorchScript's tracer, torch.compile or meta tensors."""


def _stand_in(function, *arguments):
    if not all(map(rules.is_on_gpu, rules.tensors_in(arguments))):
        raise ValueError("A Triton kernel was given a tensor on the host.")
    streams.launch(rules.storages_of(arguments))
    with rules.suspended():
        result = function(*arguments)
    rules.capture(function, arguments, {}, result)
    return result if result is None else rules.tagged(result)


def _import_body(name):
    if ".gpu." not in name or name.endswith(_IN_TORCH):
        return importlib.import_module(name)
    bodies = vars(importlib.import_module(name.replace(".gpu.", ".cpu.")))
    return SimpleNamespace(**{key: partial(_stand_in, value) for key, value in bodies.items() if callable(value)})


def _asked_by_us():
    """Other libraries would go on to call the driver."""
    return sys._getframe(2).f_globals["__name__"].partition(".")[0] in ("assay", "tests", "conftest")


def _with_rules(run):
    def start(thread):
        with rules.enforced() if thread.name.startswith(("assay-", "ThreadPool")) else nullcontext():
            run(thread)

    return start


def _install(patches):
    from assay_kernels import backend

    autocast = torch.autocast.__init__
    cuda = {
        "is_available": lambda: _asked_by_us(),
        "device_count": lambda: int(_asked_by_us()),
        "current_device": lambda: 0,
        "set_device": streams.set_device,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device: "simulated GPU",
        "default_generators": (torch.Generator(),),
        "reset_peak_memory_stats": lambda device: None,
        "max_memory_allocated": lambda device: 1,
        "_lazy_init": lambda: None,
        "Stream": streams.Stream,
        "stream": streams.using,
        "current_stream": streams.current,
        "synchronize": lambda device=None: streams.wait("synchronize"),
        "set_sync_debug_mode": streams.set_debug_mode,
        "CUDAGraph": rules.Graph,
        "graph": rules.capturing,
    }
    replacements = {f"torch.cuda.{name}": value for name, value in cuda.items()} | {
        "torch.autocast.__init__": lambda self, kind, *rest, **options: autocast(self, "cpu", *rest, **options),
        "torch.Tensor.record_stream": lambda tensor, stream: None,
        "assay.runner.loading.choose_loader": lambda loader, device: loader.replace("auto", "pillow"),
        "assay_kernels.backend.importlib": SimpleNamespace(import_module=_import_body),
        "assay_kernels.normalise.backend": SimpleNamespace(family=lambda _: "cpu", bodies=backend.bodies),
        "assay_kernels.gpu.frechet.importlib": SimpleNamespace(util=SimpleNamespace(find_spec=lambda name: None)),
        "threading.Thread._bootstrap_inner": _with_rules(threading.Thread._bootstrap_inner),
    }
    for target, value in replacements.items():
        patches.enter_context(mock.patch(target, value))
    patches.enter_context(rules.enforced())


def pytest_collection_modifyitems(config, items):
    beyond = [item for item in items if any(part in item.name for part in _BEYOND_IT)]
    config.hook.pytest_deselected(items=beyond)
    items[:] = [item for item in items if item not in beyond]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    with ExitStack() as patches:
        _install(patches)
        return (yield)
