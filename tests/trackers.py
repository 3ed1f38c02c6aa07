"""Real trackers that stay on this machine, each with a way to read back what it was given."""

import json
import os
import struct
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

import pandas as pd

LOCAL_ONLY = {
    "DO_NOT_TRACK": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
    "WANDB_SILENT": "true",
}
os.environ.update(LOCAL_ONLY)  # The clients read some of these as they are imported.


def environment(folder):
    """Puts all that the clients write into `folder`."""
    places = ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR")
    stores = {"MLFLOW_TRACKING_URI": (folder / "mlruns").as_uri(), "NETRC": str(folder / "netrc")}
    return LOCAL_ONLY | dict.fromkeys(places, str(folder)) | stores


@dataclass
class Run:
    """`metrics` has each name's steps and values. `reports` and `tables` have one entry for each logged result."""

    metrics: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    tables: list = field(default_factory=list)
    reports: list = field(default_factory=list)


def read_mlflow(folder, uri=None):
    import mlflow

    client, runs = mlflow.MlflowClient(uri or (folder / "mlruns").as_uri()), []
    for run in client.search_runs([experiment.experiment_id for experiment in client.search_experiments()]):
        histories = {name: client.get_metric_history(run.info.run_id, name) for name in run.data.metrics}
        files = Path(run.info.artifact_uri.removeprefix("file://"))
        runs.append(
            Run(
                {name: sorted((own.step, own.value) for own in history) for name, history in histories.items()},
                run.data.params | run.data.tags,
                [pd.read_csv(file) for file in sorted(files.rglob("table.csv"))],
                [file.read_text() for file in sorted(files.rglob("report.html"))],
            )
        )
    return runs


def wandb_records(file):
    """What ``wandb sync`` would upload. It is a LevelDB log: blocks of 32 KiB, with a 7-byte head on each piece."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # A whole record, or its last piece.
            yield Record.FromString(pieces)
            pieces = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_wandb(folder):
    runs = []
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        runs.append(run := Run())
        for record in wandb_records(file):
            run.settings |= _values(record.config.update)
            row = _values(record.history.item)
            for name, value in row.items():
                if name.endswith("table.path"):
                    table = json.loads((file.parent / "files" / value).read_text())
                    run.tables.append(pd.DataFrame(table["data"], columns=table["columns"]))
                elif name.endswith("report.path"):
                    run.reports.append((file.parent / "files" / value).read_text())
                elif not name.startswith(("_", "assay/table.", "assay/report.")) and name != "assay/step":
                    run.metrics.setdefault(name, []).append((row.get("assay/step", row["_step"]), value))
    return runs


def _html_table(event):
    from xml.etree import ElementTree

    rows = ElementTree.parse(StringIO(event.tensor_proto.string_val[0].decode())).iter("tr")
    head, *body = ([cell.text for cell in row] for row in rows)
    return pd.DataFrame(body, columns=head)


def read_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    runs = []
    for place in sorted({file.parent for file in folder.rglob("events.out.*")}):
        events = EventAccumulator(str(place)).Reload()
        scalars = {name: [(own.step, own.value) for own in events.Scalars(name)] for name in events.Tags()["scalars"]}
        settings = dict(_html_table(events.Tensors("assay/settings/text_summary")[-1]).to_numpy())
        runs.append(
            Run(
                scalars,
                {f"assay/{name}": value for name, value in settings.items()},
                list(map(_html_table, events.Tensors("assay/table/text_summary"))),
                [file.read_text() for file in sorted(place.glob("*.html"))],
            )
        )
    return runs


READERS = {"mlflow": read_mlflow, "wandb": read_wandb, "tensorboard": read_tensorboard}


def log_on_every_rank(folder):
    """Once within the process group, and once after it has ended."""
    import wandb

    from assay import Engine
    from tests import toys

    os.chdir(folder)
    os.environ.update(environment(folder))
    result = (engine := Engine(distributed=True)).evaluate(toys.Brightest(), toys.images())
    answers = [result.log(tracker) for tracker in READERS]
    engine.close()
    wandb.teardown()
    return [*answers, result.log("tensorboard")]
