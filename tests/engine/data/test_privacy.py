"""Patients are found, and named nowhere."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from assay import Data, Engine, InputError
from tests import toys
from tests.scans import write_dicom

MARK = "Zanzibar"
NET = "import torch\n\ndef build():\n    return lambda x: 10 * (x.mean((1, 2, 3))[:, None] - 0.5)\n"


def light(x):
    return 10 * (x.mean((1, 2, 3))[:, None] - 0.5)


def write_study(folder, patients=8, slices=3, **attributes):
    """Every path, cell and header holds the marker. The first two patients are misclassified."""
    rows = []
    for patient in range(patients):
        for number in range(slices):
            path, label = f"{MARK}{patient}/{MARK}-{number}.dcm", patient % 2
            header = dict.fromkeys(["PatientName", "InstitutionName", "SeriesDescription"], MARK)
            values = np.full((8, 8), 900 * (label ^ (patient < 2)), np.uint16)
            write_dicom(folder / path, values, **header | {"PatientID": f"{MARK}{patient}"} | attributes)
            rows.append({"path": path, "label": label, "patient": f"{MARK}{patient}", f"{MARK} notes": MARK})
    (folder / f"{MARK}0" / f"letter.{MARK}").write_text("")
    return pd.DataFrame(rows)


def leaks(folder):
    def text(file):
        cells = repr(pq.read_table(file).to_pydict()) if file.suffix == ".parquet" else ""
        return str(file.relative_to(folder)) + file.read_bytes().decode("latin-1") + cells

    files = [file for file in folder.rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if MARK.lower() in text(file).lower()]


def test_nothing_saved_holds_a_marker(tmp_path):
    root, out = tmp_path / MARK, tmp_path / "out"
    table = write_study(root)
    table.to_csv(listed := root / f"{MARK}.csv", index=False)
    table.head(20).to_csv(root / f"{MARK}-sound.csv", index=False)
    table.head(20).assign(label=table["patient"]).to_csv(root / f"{MARK}-mislabelled.csv", index=False)
    (damaged := root / table["path"].iloc[-1]).write_bytes(damaged.read_bytes()[:-40])
    data, noise = Data(listed, window="lung", skip_unreadable=True, by="patient"), {"gaussian_noise": [0.1]}
    result = Engine().sweep(light, data, noise, out=out / "sweep")
    assert result.tables["skipped"]["id"].tolist() == ["sample-000024"] and len(result.pictures)
    Engine().compare({"a": light, "b": light}, data, out=out / "compare")
    Engine().fid(*[Data(root, window="lung", skip_unreadable=True)] * 2, network=toys.Spy(), out=out / "fid")
    Engine().perturb_data(data, out / "copy", noise)
    Engine().report(out, out / "board")
    (tmp_path / "net.py").write_text(NET)
    sets = "".join(
        f'{name} = {{ path = "{MARK}/{MARK}{kind}.csv", window = "lung" }}\n'
        for name, kind in {"a": "", "b": "-sound", "c": "-mislabelled"}.items()
    )
    plan = f'out = "out/plan"\n[models]\nnet = "net.py:build"\n[data]\n{sets}[perturbations]\nfog = "fog"\n'
    (tmp_path / "plan.toml").write_text(plan)
    board = Engine().run(tmp_path / "plan.toml")
    assert board.metrics["failed"] == 2 and "sample-000024" in board.tables["cells"]["error"][0]
    board.save(out / "saved board")
    assert leaks(out) == []
    Engine().sweep(
        light, Data(listed, window="lung", skip_unreadable=True, pseudonymise=False), noise, out=out / "named"
    )
    assert "samples.parquet" in leaks(out / "named")


def test_errors_give_numbers_and_the_owner_can_look_them_up(tmp_path, cli):
    write_study(tmp_path).to_csv(tmp_path / "t.csv", index=False)
    (file := tmp_path / f"{MARK}1/{MARK}-1.dcm").write_bytes(file.read_bytes()[:-40])
    with pytest.raises(InputError, match="sample-000005: its pixel data") as error:
        Engine().evaluate(light, Data(tmp_path / "t.csv", window="lung"))
    assert MARK not in str(error.value)
    code, out, _ = cli("names", tmp_path / "t.csv", "sample-000005")
    assert code == 0 and out.splitlines()[1:] == [f"sample-000005\t{MARK}1/{MARK}-1.dcm\tgroup-00002\t{MARK}1"]
    file.unlink()
    with pytest.raises(InputError, match="do not exist: row 6") as error:
        Engine().evaluate(light, Data(tmp_path / "t.csv", window="lung"))
    assert MARK not in str(error.value)


def interval(table, root, **options):
    result = Engine().evaluate(light, Data(table, root=root, window="lung", **options), pictures=False)
    return result.settings["groups"], result.metrics["accuracy_low"], result.metrics["accuracy_high"]


def test_the_patient_is_found_in_columns_and_in_headers(tmp_path):
    table = write_study(tmp_path)
    expected, bare = interval(table, tmp_path), table.drop(columns="patient")
    assert expected[0] == 8 and interval(bare, tmp_path) == expected
    for header in ("Patient ID", "subject_id", "MRN", "case_id", "participant", "PatientNumber"):
        assert interval(table.rename(columns={"patient": header}), tmp_path) == expected
    with pytest.raises(InputError, match="patient, group could each be the group"):
        interval(table.assign(group="treated"), tmp_path)
    assert interval(table.assign(group="treated"), tmp_path, columns={"group": "patient"}) == expected
    assert interval(table, tmp_path, columns={"group": None})[0] is None


@pytest.mark.parametrize("patient", ["", "anonymous"])
def test_studies_stand_in_for_anonymised_patients(patient, tmp_path):
    for number in range(24):
        write_dicom(
            tmp_path / f"0/{number}.dcm",
            np.zeros((4, 4), np.uint16),
            PatientID=patient,
            StudyInstanceUID=f"1.{number // 3}",
        )
    assert Engine().evaluate(light, Data(tmp_path, window="lung")).settings["groups"] == 8


ULTRASOUND = {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.6.1", "Modality": "US"}


@pytest.mark.parametrize(
    ("header", "options", "is_shown"),
    [
        ({}, {}, True),
        ({"ImageType": ["DERIVED", "SECONDARY"]}, {}, False),
        (ULTRASOUND, {}, False),
        (ULTRASOUND, {"pseudonymise": False}, False),
        (ULTRASOUND, {"text_free": True}, True),
        (ULTRASOUND | {"BurnedInAnnotation": "NO"}, {}, True),
        ({"BurnedInAnnotation": "YES"}, {"text_free": True}, False),
    ],
)
def test_pictures_are_drawn_only_where_no_text_is_burnt_in(header, options, is_shown, tmp_path):
    data = Data(write_study(tmp_path, 4, 1, **header), root=tmp_path, window=(-600, 1500), **options)
    result = Engine().sweep(light, data, "gaussian_noise")
    assert bool(len(result.pictures)) == is_shown
    assert any("--text-free" in note for note in result.notes) == (not is_shown and "text_free" not in options)


def test_pictures_with_groups_are_private_too(tmp_path):
    for number in range(4):
        Image.new("L", (8, 8), 200).save(tmp_path / f"{MARK}{number}.png")
    table = pd.DataFrame({"path": [f"{MARK}{number}.png" for number in range(4)], "label": 0, "subject": MARK})
    result = Engine().sweep(light, Data(table, root=tmp_path), "fog", out=tmp_path / "run")
    assert not len(result.pictures) and leaks(tmp_path / "run") == []
