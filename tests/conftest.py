import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

# No tracker's client may reach another host.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", WANDB_ERROR_REPORTING="false")
os.environ["WANDB_MODE"] = "offline"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is first imported.
if os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
torch.jit.interface = torch.jit._script.interface  # MONAI imports this name, which torch 2.16 withdrew.

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "simulated_gpu" and not config.pluginmanager.has_plugin("tests.simulated_gpu"):
        return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("ASSAY_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, which is forbidden here: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("ASSAY_TEST_DATA", ROOT.parent / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip(f"no test data in {folder}: set ASSAY_TEST_DATA")
    return folder.resolve()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["numba", "interpreted", pytest.param("cuda", marks=pytest.mark.gpu)])
def body(request, monkeypatch):
    """The device on which to call a kernel so that each of its bodies runs."""
    if request.param == "interpreted":
        if not os.environ.get("TRITON_INTERPRET"):
            pytest.skip("Triton runs on the GPU here: use -m gpu")
        monkeypatch.setattr("assay_kernels.backend.family", lambda tensor: "gpu")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process; returns its exit code, stdout and stderr."""
    from assay.cli import main

    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.delenv("ASSAY_DEBUG", raising=False)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["assay", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
