"""Results go through the trackers' real clients, and are read back from their stores."""

import json
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.main import get_command

import assay
from assay import Data, Engine, InputError, Model
from assay.cli import app
from tests import ranks, toys, trackers
from tests.conftest import slow
from tests.engine.data.test_privacy import MARK, NET, leaks, light, write_study
from tests.engine.jobs.test_saved_privacy import write_boxes
from tests.trackers import READERS

MODEL = f"{toys.__file__}:build"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """The folder that the trackers write to, which is also the working one."""
    (folder := tmp_path / "store").mkdir()
    monkeypatch.chdir(folder)
    for name, value in trackers.environment(folder).items():
        monkeypatch.setenv(name, value)
    yield folder
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


@pytest.fixture(scope="module")
def sweep():
    return Engine().sweep(Model(toys.Brightest(), classes=toys.NAMES), toys.images(), {"gaussian_noise": [0.1, 0.4]})


@pytest.fixture
def down(monkeypatch):
    """A server of our own that refuses every request, as the address of both trackers. Gives the paths it was asked."""
    asked = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(503)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "MLFLOW_TRACKING_URI": address,
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
            "WANDB_BASE_URL": address,
            "WANDB_MODE": "online",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_INIT_TIMEOUT": "2",
            "NO_PROXY": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield asked
        server.shutdown()


def logged_name(tracker, name):
    return "assay/" + (name.replace("/", ":") if tracker == "mlflow" else name)


@pytest.mark.parametrize("tracker", READERS)
def test_it_gets_the_defined_metrics_the_settings_the_table_and_the_report(tracker, sweep, store):
    result = replace(sweep, metrics=sweep.metrics | {"rpc": None, "mce": float("nan")})
    assert result.log(tracker, step=7) is True
    (run,) = READERS[tracker](store)
    defined = {name: value for name, value in result.metrics.items() if value is not None and value == value}
    assert len(defined) > 10 and "rpc" not in defined
    assert run.metrics == {logged_name(tracker, name): [(7, pytest.approx(own))] for name, own in defined.items()}
    assert [str(run.settings[f"assay/{name}"]) for name in ("job", "samples", "seed")] == ["sweep", "30", "0"]
    (table,) = run.tables
    assert list(table) == list(result.table)
    assert table["value"].astype(float).tolist() == pytest.approx(result.table["value"].tolist(), abs=1e-5)
    assert run.reports == [result.html()] and "data:image/jpeg" in run.reports[0]


def test_an_active_mlflow_run_takes_several_results_and_stays_active(sweep, store):
    import mlflow

    with mlflow.start_run() as active:
        mlflow.log_param("seed", 5)
        assert sweep.log("mlflow", step=1)
        assert replace(sweep, settings=sweep.settings | {"seed": 9}).log("mlflow", step=2)
        assert mlflow.active_run() is active
    assert sweep.log("mlflow", active.info.run_id, step=3, prefix="later/") and mlflow.active_run() is None
    (run,) = trackers.read_mlflow(store)
    assert [step for step, _ in run.metrics["assay/mpc"] + run.metrics["later/mpc"]] == [1, 2, 3]
    assert (run.settings["seed"], run.settings["assay/seed"], len(run.reports)) == ("5", "9", 3)


@pytest.mark.slow
def test_an_active_wandb_run_loses_none_of_its_own_steps_and_none_of_ours(sweep, store):
    import wandb

    with wandb.init(project="training") as active:
        for step in range(3):
            active.log({"loss": 1 / (1 + step)}, step=step)
            assert sweep.log("wandb", step=100 * step)
        assert sweep.log("wandb", step=50) and wandb.run is active
    (run,) = trackers.read_wandb(store)
    assert [value for _, value in run.metrics["loss"]] == [1, 1 / 2, 1 / 3]
    assert [step for step, _ in run.metrics["assay/mpc"]] == [0, 100, 200, 50] and len(run.reports) == 4


def test_a_summary_writer_stays_open(sweep, store):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(store / "training") as writer:
        assert sweep.log("tensorboard", writer, step=np.int64(1)) and sweep.log("tensorboard", writer, step=2)
        writer.add_scalar("loss", 0.5, 3)
    (run,) = trackers.read_tensorboard(store)
    assert [step for step, _ in run.metrics["assay/mpc"] + run.metrics["loss"]] == [1, 2, 3] and len(run.reports) == 2


@given(st.lists(st.text(st.sampled_from("ab/.:_ é(<%\\"), max_size=4), min_size=2, max_size=8, unique=True))
def test_mlflow_takes_any_class_name_and_confuses_no_two(classes):
    from mlflow.utils.validation import _validate_metric_name

    from assay.results.trackers.mlflow import accepted_name

    names = [accepted_name(f"recall/{name}") for name in [*classes, "長" * 300, "長" * 301]]
    assert len(set(names)) == len(names)
    for name in names:
        _validate_metric_name(f"assay/{name}")


@pytest.mark.parametrize("tracker", [slow("mlflow"), slow("wandb"), "tensorboard"])
def test_awkward_class_names_keep_their_values_and_stay_text(tracker, store):
    classes = ["a/b", "<script>alert(1)</script>", "naïve, (50%)"]
    result = Engine().evaluate(Model(toys.Brightest(), classes=classes), toys.images())
    assert result.log(tracker)
    (run,) = READERS[tracker](store)
    defined = sorted(value for value in result.metrics.values() if value is not None)
    assert sorted(value for ((_, value),) in run.metrics.values()) == pytest.approx(defined)
    assert set(classes) <= set(run.tables[0].to_numpy().ravel()) and "<script>alert" not in run.reports[0]


def test_a_tracker_that_is_down_costs_a_warning(sweep, down):
    with pytest.warns(RuntimeWarning, match="MLflow did not take"):
        assert sweep.log("mlflow") is False
    assert down


@pytest.mark.parametrize("tracker", ["mlflow", slow("wandb"), slow("tensorboard=file/events")])
def test_the_command_keeps_a_result_that_it_could_not_log(tracker, down, cli, store):
    toys.write_folder(store / "data", names="012")
    (store / "file").touch()
    options = "--json", "--log", tracker, "--log", "tensorboard=events"
    code, out, err = cli("evaluate", MODEL, "data", *options, "--require", "accuracy>0.1")
    assert code == 0 and "did not take the result" in err and "assay.load('runs/evaluate-1').log(" in err
    assert assay.load("runs/evaluate-1").metrics == json.loads(out)
    assert len(trackers.read_tensorboard(store)) == 1 and bool(down) != tracker.startswith("tensorboard")


def test_a_failed_gate_is_logged_too(cli, store):
    toys.write_folder(store / "data", names="012")
    options = "--out", "run", "--log", "tensorboard", "--log-step", 12, "--require", "accuracy>1"
    assert cli("evaluate", MODEL, "data", *options)[0] == 1
    (run,) = trackers.read_tensorboard(store / "run")
    assert run.metrics["assay/accuracy"] == [(12, pytest.approx(assay.load("run").metrics["accuracy"]))]
    assert cli("evaluate", MODEL, "data", "--out", "run")[0] == 0  # The events do not make it another's folder.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--log", "mlfow"], "Did you mean 'mlflow'"),
        (["--log-step", "3"], "needs a tracker"),
        (["--log", "tensorboard", "--log-step", "-1"], "from 0"),
        (["--log", "wandb"], '".[wandb]"'),
    ],
)
def test_a_wrong_option_is_refused_before_the_job(options, message, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    code, _, err = cli("evaluate", MODEL, "no such folder", *options)
    assert code == 2 and message in err


def test_a_run_of_another_tracker_is_refused(sweep):
    with pytest.raises(InputError, match="SummaryWriter or a folder, not a dict"):
        sweep.log("tensorboard", {})


def test_every_command_that_gives_a_result_has_the_option():
    flags = {
        name: {flag for own in each.params for flag in own.opts} for name, each in get_command(app).commands.items()
    }
    assert {name for name in flags if "--log" not in flags[name]} == {"face-sets", "perturb", "names", "list"}


def test_pictures_of_patients_are_sent_only_if_asked_for(tmp_path, store):
    table = write_study(tmp_path / MARK)
    result = Engine().sweep(light, Data(table, root=tmp_path / MARK, window="lung"), {"gaussian_noise": [0.1]})
    assert result.log("tensorboard", "default") and leaks(store) == []
    assert result.log("tensorboard", "wanted", pictures=True)
    reports = [run.reports[0] for run in trackers.read_tensorboard(store)]
    assert ["data:image/jpeg" in page for page in (*reports, result.html())] == [False, True, True]


@pytest.mark.slow
def test_a_pseudonymised_command_leaks_nothing(tmp_path, store):
    """The marker is in every file's name and header, the working folder, the run folder and the command line."""
    write_study(root := tmp_path / MARK).to_csv(root / f"{MARK}.csv", index=False)
    (root / "net.py").write_text(NET.replace("    return", f"    print('{MARK}')\n    return"))
    (root / f"{MARK}7/{MARK}-2.dcm").write_text("damaged")
    subprocess.run(["git", "init", "-q", "-b", MARK], cwd=root, check=True)
    command = (
        f"sweep net.py:build {root}/{MARK}.csv --window lung --by patient --skip-unreadable -p fog --out {MARK}-run"
    )
    logs = "--log", "mlflow", "--log", "wandb", "--log", f"tensorboard={store / 'events'}"
    subprocess.run([sys.executable, "-m", "assay", *command.split(), *logs], cwd=root, check=True)
    for reader in READERS.values():
        (run,) = reader(store)
        assert run.metrics and "data:image/jpeg" not in run.reports[0]
    for logs in store.glob("wandb/*/logs"):  # The client's debug logs stay on this machine.
        shutil.rmtree(logs.resolve(), ignore_errors=True)
    assert leaks(store) == []


@pytest.mark.slow
@pytest.mark.parametrize("tracker", READERS)
def test_every_kind_of_result_can_be_logged(tracker, tmp_path, store):
    engine, data, noise = Engine(), toys.images(), {"gaussian_noise": [0.1]}
    table, features = write_boxes(root := tmp_path / MARK), np.random.default_rng(0).normal(size=(50, 4))
    write_study(root).to_csv(listed := root / f"{MARK}.csv", index=False)
    scans, (slices, masks) = Data(listed, window="lung"), toys.blobs(3)
    pairs = toys.write_pairs(tmp_path / "faces", toys.write_folder(tmp_path / "faces")[0])
    no_faces = {"face_networks": dict.fromkeys(["detection", "landmarks"]), "network": Model(toys.Brightest(), size=8)}
    private = [
        engine.sweep(light, scans, noise, tmp_path / "runs/a"),
        engine.sweep(lambda x: 2 * light(x), scans, noise, tmp_path / "runs/b"),
        engine.diff(tmp_path / "runs/a", tmp_path / "runs/b"),
        engine.report(tmp_path / "runs"),
        assay.load(tmp_path / "runs/a"),
        engine.compare({"a": light, "b": light}, scans),
        engine.fid(scans, scans, network=toys.Spy(), metrics="all"),
        engine.detections(root / "labels", root / "found", confidence="last", metadata=table, by="patient"),
    ]
    assert all(replace(result, folder=None).log(tracker) for result in private)  # Not into their run folders.
    assert not any("data:image/jpeg" in run.reports[0] for run in READERS[tracker](store))
    others = [
        engine.evaluate(toys.bright_pixels, (slices, masks)),
        engine.masks(list(masks.numpy()), list(masks.numpy())),
        engine.profile(toys.Brightest(), data, noise),
        engine.fid(features, features + 1),
        engine.face_swap(pairs, {"mean": lambda sources, templates: (sources + templates) / 2}, **no_faces),
    ]
    assert all(result.log(tracker) for result in others)
    runs = READERS[tracker](store)
    assert sorted(len(run.metrics) for run in runs) == sorted(
        int(pd.Series(result.metrics, dtype=float).count()) for result in private + others
    )
    assert not any(MARK in repr(run) + run.tables[0].to_csv() for run in runs)


@pytest.mark.slow
def test_only_the_first_rank_logs(store):
    assert ranks.results(2, trackers.log_on_every_rank, store) == [[True] * 4] * 2
    assert [len(reader(store)) for reader in READERS.values()] == [1, 1, 2]


@pytest.mark.slow
def test_mlflow_works_with_no_setting_at_all(store):
    toys.write_folder(store / "data", names="012")
    plain = {
        name: own for name, own in os.environ.items() if name not in ("MLFLOW_TRACKING_URI", "MLFLOW_ALLOW_FILE_STORE")
    }
    command = [sys.executable, "-m", "assay", "evaluate", MODEL, "data", "--json", "--log", "mlflow"]
    metrics = json.loads(subprocess.run(command, env=plain, check=True, stdout=subprocess.PIPE).stdout)
    (run,) = trackers.read_mlflow(store, f"sqlite:///{store}/mlflow.db")
    assert run.metrics["assay/accuracy"] == [(0, metrics["accuracy"])] and len(run.reports) == 1
