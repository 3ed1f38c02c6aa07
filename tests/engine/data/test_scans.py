import warnings
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
import torch
from PIL import Image
from pydicom.data import get_testdata_file
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from assay import Data, Engine, InputError, Model
from assay.data.headers import Unreadable
from assay.data.scans.dicom import read_dicom
from tests import toys
from tests.scans import PATIENT, write_dicom, write_nifti

RAMP = np.arange(0, 2400, 10, dtype=np.uint16).reshape(12, 20)


class Seen(torch.nn.Module):
    def forward(self, x):
        Seen.pixels = x.clone()
        return torch.tensor([[-3.0, 3.0, 0.0]]).expand(len(x), -1)


def seen(source, **options):
    """The first sample, as the model gets it."""
    Engine().evaluate(Seen(), Data(source, pseudonymise=False, **options), pictures=False)
    return Seen.pixels[0].cpu().numpy()


def unit(values):
    values = np.asarray(values, float)
    return (values - values.min()) / (np.ptp(values) or 1)


def wheel_files():
    for package, pattern in ((pydicom, "data/*_files/**/*"), (nibabel, "**/tests/data/*")):
        yield from (
            path
            for path in sorted(Path(package.__file__).parent.glob(pattern))
            if path.is_file() and path.suffix != ".json"
        )


def expected_of(path):
    """By the libraries' own routes, with no regard to a volume's axes."""
    if ".nii" in path.name:
        values = nibabel.as_closest_canonical(nibabel.load(path)).get_fdata()
        values = np.where(np.isnan(values), np.nanmin(values), values)
        return np.stack([unit(each) for each in np.moveaxis(values.reshape(*values.shape[:3], -1), -1, 0)])
    dataset = pydicom.dcmread(path)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return np.moveaxis(apply_color_lut(dataset.pixel_array, dataset) / 65535, -1, 0)
    if dataset.SamplesPerPixel == 3:
        return np.moveaxis(dataset.pixel_array / (2**dataset.BitsStored - 1), -1, 0)
    values = apply_modality_lut(dataset.pixel_array, dataset)
    if dataset.get("Modality") == "CT":  # What lies far below air is padding.
        values = np.maximum(values, values[values >= -1500].min())
    values = unit(values)[None]
    return 1 - values if dataset.PhotometricInterpretation == "MONOCHROME1" else values


@pytest.mark.slow
def test_every_file_in_the_wheels_is_read_rightly_or_refused_by_name():
    read = set()
    for path in wheel_files():
        with warnings.catch_warnings(action="ignore"):
            try:
                got = seen(path, window="minmax", orientation="RAS" if ".nii" in path.name else "stored")
            except InputError as error:
                assert path.name in str(error)
            else:
                np.testing.assert_allclose(got, expected_of(path), atol=1e-5, err_msg=path.name)
                read.add(path.name)
    assert len(read) > 100 and {"CT_small.dcm", "693_J2KI.dcm", "rtdose.dcm", "example4d.nii.gz", "4648"} <= read


def test_all_of_mr_smalls_encodings_give_identical_input():
    kinds = ["", "_RLE", "_bigendian", "_expb", "_implicit", "_jp2klossless", "_jpeg_ls_lossless", "_padded"]
    with warnings.catch_warnings(action="ignore"):
        first, *others = (seen(get_testdata_file(f"MR_small{kind}.dcm", download=False)) for kind in kinds)
    assert len(np.unique(first)) > 256 and all(np.array_equal(first, other) for other in others)


def test_rescale_then_window_then_invert_once(tmp_path):
    header = {"RescaleSlope": 2, "WindowCenter": [100, 900], "WindowWidth": [801, 50]}
    plain = write_dicom(tmp_path / "plain", RAMP, **header)
    hounsfield = 2.0 * RAMP - 1024
    np.testing.assert_allclose(seen(plain, window="lung")[0], np.clip((hounsfield + 1350) / 1500, 0, 1), atol=1e-6)
    np.testing.assert_allclose(
        seen(plain, window=["bone", (0, 100)])[1], np.clip(hounsfield / 100 + 0.5, 0, 1), atol=1e-6
    )
    shown = unit(apply_voi_lut(hounsfield, pydicom.dcmread(plain)))
    np.testing.assert_allclose(seen(plain, window="header")[0], shown, atol=1e-6)
    negative = write_dicom(tmp_path / "x.DCM", RAMP, PhotometricInterpretation="MONOCHROME1", Modality="CR", **header)
    np.testing.assert_allclose(seen(negative)[0], 1 - shown, atol=1e-6)


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize("curve", ["sigmoid", "US", "OW"])
def test_a_headers_sigmoid_or_lookup_table_is_followed_by_default(tmp_path, curve, photometric):
    header = {"WindowCenter": 900, "WindowWidth": 700, "VOILUTFunction": "SIGMOID"}
    if curve != "sigmoid":
        table, levels = pydicom.Dataset(), (4095 * np.linspace(0, 1, 2000) ** 0.4).astype("<u2")
        table.add_new("LUTDescriptor", "US", [2000, 100, 12])
        table.add_new("LUTData", curve, levels.tobytes() if curve == "OW" else levels.tolist())
        header = {"VOILUTSequence": [table]}
    header |= {"Modality": "MG", "PhotometricInterpretation": photometric, "RescaleIntercept": 0}
    dataset = pydicom.dcmread(path := write_dicom(tmp_path / "breast.dcm", RAMP, **header))
    shown = apply_voi_lut(RAMP, dataset) / (2**dataset.BitsStored - 1 if curve == "sigmoid" else 4095)
    for window, expected in ((None, shown), ("header", shown), ("minmax", unit(RAMP))):
        expected = 1 - expected if photometric == "MONOCHROME1" else expected
        np.testing.assert_allclose(seen(path, window=window)[0], expected, atol=1e-6)


def test_ct_needs_a_window_and_a_preset_needs_hounsfield_units(tmp_path):
    Image.fromarray(RAMP).save(picture := tmp_path / "deep.png")
    for path in (write_dicom(tmp_path / "a.dcm", RAMP), write_nifti(tmp_path / "a.nii", RAMP[..., None] - 1024.0)):
        with pytest.raises(InputError, match="--window"):
            seen(path)
        np.testing.assert_array_equal(seen(path, window="lung"), seen(picture, window="lung", intercept=-1024)[:1])
    np.testing.assert_array_equal(seen([Image.open(picture)], window=(900, 500)), seen(picture, window=(900, 500))[:1])
    for path in (picture, write_dicom(tmp_path / "mr.dcm", RAMP, Modality="MR")):
        with pytest.raises(InputError, match="Hounsfield"):
            seen(path, window="lung")
    with pytest.raises(InputError, match="Did you mean 'lung'"):
        seen(picture, window="lungs")


def write_series(folder, volume, gap=2.5):
    """Named and numbered against their order in space, each with a slope of its own."""
    for at, plane in enumerate(volume):
        place = {"ImagePositionPatient": [10, 20, gap * at], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        slope = 1 + at % 2
        write_dicom(folder / f"{at * 7 % 10}", plane // slope, InstanceNumber=9 - at, RescaleSlope=slope, **place)
    return folder


def test_a_series_and_a_nifti_file_of_one_scan_give_the_same_volume(tmp_path):
    volume = 2 * np.random.default_rng(0).integers(1000, size=(5, 6, 8), dtype=np.uint16)
    write_series(tmp_path / "dicom/a", volume)
    affine = np.array([[-0.75, 0, 0, -10], [0, -0.5, 0, -20], [0, 0, 2.5, 0], [0, 0, 0, 1]])
    nifti = write_nifti(tmp_path / "a.nii.gz", volume.T - 1024.0, affine)
    got = seen(tmp_path / "dicom", window="full", series=True)
    np.testing.assert_array_equal(got, seen(nifti, window="full"))
    np.testing.assert_allclose(got[0] * 4096, volume.T[::-1, ::-1], atol=1e-3)
    np.testing.assert_allclose(seen(nifti, window="full", orientation="IPL")[0] * 4096, volume[::-1], atol=1e-3)
    write_nifti(tmp_path / "mask.nii", (volume.T > 1000).astype(np.float32), affine)
    table = pd.DataFrame({"path": ["dicom/a"], "mask": ["mask.nii"]})
    model = Model(lambda x: 1e4 * (x - 1001 / 4096))
    assert Engine().evaluate(model, Data(table, root=tmp_path, window="full")).metrics["dice"] == 1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "4").unlink(), "some may be missing"),
        (lambda folder: write_dicom(folder / "x", RAMP, SeriesInstanceUID="9.9"), "several series"),
        (lambda folder: (folder / "copy").write_bytes((folder / "4").read_bytes()), "one position"),
        (
            lambda folder: (folder / "0").write_bytes((folder / "0").read_bytes()[:-100]),
            "number 1, by name: its pixel data",
        ),
    ],
)
def test_a_damaged_series_is_refused(tmp_path, damage, cause):
    damage(write_series(tmp_path / "a", np.stack([RAMP] * 6)))
    with pytest.raises(InputError, match=cause):
        seen(tmp_path, series=True, window="lung")


def test_nifti_slope_nan_and_scale(tmp_path):
    values = np.random.default_rng(0).uniform(0, 100, (5, 6, 7)).astype(np.float32)
    scaled = nibabel.Nifti1Image(values * 1e4, np.eye(4), dtype=np.int16)
    nibabel.save(scaled, tmp_path / "slope.nii")
    np.testing.assert_allclose(seen(tmp_path / "slope.nii")[0], unit(values), atol=1e-4)
    low, high = np.percentile(values, [0.5, 99.5])
    expected = np.clip((values - low) / (high - low), 0, 1)
    np.testing.assert_allclose(seen(tmp_path / "slope.nii", window="percentile")[0], expected, atol=1e-4)
    values[0, 0, 0] = np.nan
    result = Engine().evaluate(Seen(), write_nifti(tmp_path / "nan.nii", values))
    assert Seen.pixels[0, 0, 0, 0, 0] == 0 and any("NaN" in note for note in result.notes)
    assert "least to greatest" in result.settings["preprocessing"]["window"]


def test_no_header_detail_or_name_reaches_a_pseudonymised_run(tmp_path):
    rows = [(f"smith_{at}.dcm", at % 3, f"jones{at // 2}") for at in range(7)]
    for path, _, _ in rows:
        write_dicom(tmp_path / "hospital" / path, RAMP, BurnedInAnnotation="YES" if path == "smith_0.dcm" else "NO")
    (tmp_path / "hospital/smith_6.dcm").write_bytes(b"broken")
    pd.DataFrame(rows, columns=["path", "label", "Patient ID"]).to_csv(
        table := tmp_path / "hospital/t.csv", index=False
    )
    data = Data(table, window="lung", pseudonymise=True, skip_unreadable=True)
    result = Engine().sweep(Model(toys.Brightest(), size=8), data, "ct", tmp_path / "run")
    files = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    text = "".join(pd.read_parquet(x).to_csv() if x.suffix == ".parquet" else x.read_text() for x in files)
    assert not any(word in text for word in ("smith", "jones", "hospital", *PATIENT))
    assert result.samples["group"][:6].tolist() == [f"group-0000{at}" for at in (1, 1, 2, 2, 3, 3)]
    assert result.tables["skipped"]["id"].tolist() == ["sample-000007"]
    remarks = "".join(result.pictures["remark"])
    assert "sample-00000" in remarks and "sample-000001" not in remarks


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize(("slope", "intercept"), [(1, -1024), (1, -0.1), (0.3, 7)])
def test_unused_bits_and_the_rescale_are_as_in_pydicom(tmp_path, signed, slope, intercept):
    scan = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    scan.PixelData = np.random.default_rng(0).bytes(len(scan.PixelData))
    scan.BitsStored, scan.HighBit, scan.PixelRepresentation = 12, 11, signed
    scan.RescaleSlope, scan.RescaleIntercept = slope, intercept
    del scan.PixelPaddingValue
    scan.save_as(path := tmp_path / "noisy.dcm")
    expected = apply_modality_lut(pydicom.dcmread(path).pixel_array, scan)
    np.testing.assert_array_equal(read_dicom(path).values[0], expected.astype(np.float32))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *((name, None) for name in ("PhotometricInterpretation", "BitsStored", "PixelRepresentation", "BitsAllocated")),
        *(("PhotometricInterpretation", value) for value in ("NONSENSE", "RGB", "MONOCHROME1")),
        *(("BitsStored", value) for value in (0, 10, 17)),
        *(("PixelRepresentation", value) for value in (0, 1, 2)),
        *(("NumberOfFrames", value) for value in (-1, 0, 2)),
        *(("RescaleIntercept", value) for value in (None, 0.5, -70000)),
        ("FloatPixelData", b"\0" * 4 * RAMP.size),
        ("Rows", 0),
    ],
    ids=lambda value: str(value)[:25],
)
def test_the_quick_way_to_dicom_values_accepts_nothing_that_pydicom_refuses(keyword, value, tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "scan", RAMP, RescaleSlope=1, RescaleIntercept=-1024))
    delattr(dataset, keyword) if value is None else setattr(dataset, keyword, value)
    dataset.save_as(tmp_path / "scan")
    try:
        dataset = pydicom.dcmread(tmp_path / "scan")
        expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    except (AttributeError, ValueError):
        with pytest.raises(Unreadable):
            read_dicom(tmp_path / "scan")
    else:
        np.testing.assert_array_equal(read_dicom(tmp_path / "scan").values[0], expected)
