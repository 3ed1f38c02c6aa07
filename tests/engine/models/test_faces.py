import json
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import segmentation_models_pytorch as smp
import torch
from hypothesis import given
from hypothesis import strategies as st
from kornia.contrib import FaceDetector
from scipy.spatial import Delaunay

import assay
from assay.core.hashing import file_digest
from assay.faces.defaults import DEFAULTS, HeadPose
from assay.faces.facemesh import FaceMesh
from assay.faces.geometry import Frames, Images, as_points, hull, unit_lattice
from assay.faces.networks import open_face_networks
from tests import contexts
from tests import faces as real
from tests.faces import CPU, read, see

GIVEN = {18: 33, 20: 159, 22: 133, 29: 145, 23: 362, 25: 386, 27: 263, 32: 374, 87: 61, 90: 0, 93: 291, 106: 17}
"""The corners and middles of the eyes and the mouth: the data's point, and FaceMesh's."""


@pytest.fixture(scope="module")
def weights(shared, tmp_path_factory):
    return real.weights_folder(shared, tmp_path_factory.mktemp("weights"))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def files(shared, pattern="*"):
    return sorted(shared.glob(f"faces/{pattern}.jpg"))


def write_onnx(file, side, outputs, weight):
    """An 8 x 8 grid of mean colours, times `weight`, in the shape `outputs`."""
    step = side // 8
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 13]>
        net (float[1, 3, {side}, {side}] x) => (float{outputs} y)
        <int64[{len(outputs)}] shape = {{{str(outputs)[1:-1]}}}> {{
            grid = AveragePool<kernel_shape = [{step}, {step}], strides = [{step}, {step}]>(x)
            flat = Flatten(grid)
            mixed = Gemm(flat, weight, bias)
            y = Reshape(mixed, shape)
        }}""")
    for name, values in {"weight": weight[:-1], "bias": weight[-1]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, file)
    return file


def test_detection_equals_kornias(shared, weights, monkeypatch):
    state = torch.load(weights / "yunet_final.pth", map_location="cpu")
    monkeypatch.setattr("kornia.models.yunet.model.load_state_dict_from_url", lambda *_, **__: state)
    images = [read(file, 320) for file in files(shared, "002_*")]
    theirs = torch.stack([rows[0] for rows in FaceDetector().eval()(torch.stack(images).float())])
    (faces,) = see(weights, images)
    torch.testing.assert_close(faces.boxes, theirs[:, :4], atol=0.01, rtol=0)
    torch.testing.assert_close(faces.points, as_points(theirs[:, 4:14].view(-1, 5, 2)), atol=0.01, rtol=0)


def test_no_face_and_several_faces(shared, weights):
    large, small = (read(file, side) for file, side in zip(files(shared, "*l_front")[:2], (400, 240), strict=True))
    both = torch.cat([torch.nn.functional.pad(small, (0, 0, 0, 160)), large], dim=2)
    blanks = [torch.full((1, 300, 300), level) for level in (0.0, 0.5, 1.0)]
    noise = torch.rand((3, 200, 320), generator=torch.Generator().manual_seed(0))
    (faces,) = see(weights, [large, both, noise, *blanks])
    assert faces.count.tolist() == [1, 2, 0, 0, 0, 0] and abs(faces.centre[1] - faces.centre[0] - 240) < 8

    (alone,) = see(weights, [torch.where(torch.arange(640) < 240, both, 128)] * 2)
    with contexts.running(open_face_networks(["detection"], {}, weights, CPU)) as roles:
        near = roles.detect(Images.of([both, torch.where(torch.arange(640) < 240, 128, both)]), alone)
    assert near.count.tolist() == [2, 0] and abs(near.centre[0] - alone.centre[0]) < 8


def test_landmarks_are_within_4_percent_of_the_given_points(shared, weights):
    fronts = files(shared, "*neutral_front")
    truth = as_points(torch.tensor(np.array([np.loadtxt(file.with_suffix(".pts.txt")) for file in fronts])))
    _, landmarks = see(weights, [read(file) for file in fronts], "landmarks")
    errors = (landmarks.points[:, list(GIVEN.values())] - truth[:, list(GIVEN)]).abs().mean(dim=1)
    pupils, corners = ((truth[:, left] - truth[:, right]).abs() for left, right in ((0, 1), (18, 27)))
    assert len(errors) == 7 and (errors / pupils).mean() < 0.04 and (errors / corners).max() < 0.04


def test_the_converted_face_mesh_equals_opencvs_reading_of_the_file(shared, weights):
    image, file = read(files(shared)[0])[None, :, 140:560, 130:550] / 255, weights / "face_landmark.tflite"
    image = torch.nn.functional.interpolate(image, 192)
    theirs = cv2.dnn.readNetFromTFLite(str(file))
    theirs.setInput(image.numpy())
    expected = max(theirs.forward(theirs.getUnconnectedOutLayersNames()), key=np.size)
    np.testing.assert_allclose(FaceMesh(file)(image)[0], expected.ravel(), atol=0.01)


def test_yaw_over_60_selects_the_profiles_and_only_those(shared, weights):
    faces, angles = see(weights, [read(file, 320) for file in files(shared)], "pose")
    assert faces.count.tolist() == [1] * 56 and angles[:, 1].abs().max() < 30
    assert (angles[:, 0].abs() > 60).tolist() == ["profile" in file.name for file in files(shared)]
    published = json.loads((shared.parent / "weights/mb05_pose_stats.json").read_text())
    for name, ours in (("mean", HeadPose._MEAN), ("std", HeadPose._STD)):
        np.testing.assert_allclose(ours, 1e6 * np.reshape(published[name], (3, 4))[:2, :3], atol=1e-3)


def test_recognition_identifies_every_view_but_the_profiles(shared, weights):
    views = [file for file in files(shared) if "profile" not in file.name]
    images = [read(file) for file in views]
    chosen = {"recognition": real.recognition(weights, images)}
    with contexts.running(open_face_networks(["detection", "recognition"], chosen, weights, CPU)) as roles:
        features = roles.identities(batch := Images.of(images), roles.detect(batch))
    assert all("neutral_front" in file.name for file in views[::5])
    assert (features @ features[::5].T).argmax(dim=1).tolist() == [at // 5 for at in range(35)]


def test_sface_gets_the_input_that_opencv_gives_it(shared, weights, tmp_path, monkeypatch):
    """With made-up weights in the published file's place, through both pipelines."""
    default, weight = DEFAULTS["recognition"], np.random.default_rng(0).normal(size=(193, 128))
    weight[:-1] -= weight[:-1].mean(axis=0)
    weight[-1] *= 300
    file = write_onnx(tmp_path / default.weights.file, 112, [1, 128], weight)
    monkeypatch.setitem(
        DEFAULTS, "recognition", replace(default, weights=replace(default.weights, sha256=file_digest(file)))
    )
    (faces,) = see(weights, [image := read(files(shared)[1])])
    with contexts.running(open_face_networks(["recognition"], {}, tmp_path, CPU)) as roles:
        ours = roles.identities(Images.of([image]), faces)[0].numpy()
    opencv = cv2.FaceRecognizerSF.create(str(file), "")
    row = np.r_[[0] * 4, torch.view_as_real(faces.points).flatten() - 0.5, 1].astype(np.float32)[None]
    theirs = opencv.feature(opencv.alignCrop(image.flip(0).permute(1, 2, 0).contiguous().numpy(), row))[0]
    np.testing.assert_allclose(ours, theirs / np.linalg.norm(theirs), atol=1e-3)


def test_a_face_occ_checkpoint_loads_from_the_folder(shared, weights, tmp_path):
    module = smp.Unet("resnet18", encoder_weights=None, classes=1).eval()
    (faces,) = see(weights, [image := read(files(shared)[0])])
    crop = Images.of([image]).cut(faces.frames(), (256, 256))
    module.segmentation_head[0].bias -= module(crop).median()
    torch.save(torch.nn.DataParallel(module).state_dict(), tmp_path / "epoch_16_best.ckpt")
    with contexts.running(open_face_networks(["segmentation"], {}, tmp_path, CPU)) as roles:
        assert (roles.visible(Images.of([image]), faces) == (module(crop) > 0)).float().mean() > 0.999


def test_users_networks_fill_any_role(tmp_path):
    corners = np.zeros((193, 136))
    corners[-1] = np.tile([16, 48], 68)
    corners[-1, 96:] += np.tile([0, 8], 20)
    face = torch.tensor([[40.0, 40, 120, 120, *[80] * 5, 60, 80, 90, 80, 90, 0.9]])
    chosen = {
        "detection": lambda images: [face if image[0, 100, 100] < 0.5 else torch.zeros(0, 15) for image in images],
        "landmarks": write_onnx(tmp_path / "points.onnx", 64, [1, 68, 2], corners),
        "pose": torch.nn.Flatten(),
    }
    networks, images = (
        open_face_networks(chosen, chosen, tmp_path, CPU),
        Images.of([torch.zeros(3, 640, 400), torch.ones(3, 640, 400)]),
    )
    assert "got RGB in [0, 1]" in networks.notes[0]
    with contexts.running(networks) as roles:
        faces = roles.detect(images)
        assert faces.count.tolist() == [1, 0] and faces.boxes[0].tolist() == [80, 80, 240, 240]
        # A quarter of the way across and three quarters down a frame 240 wide; then the same of one 45 wide.
        assert complex(roles.landmarks(images, faces).points[0, 0]) == pytest.approx(
            100 - 11.25 + (235 + 11.25) * 1j, abs=0.05
        )
        with pytest.raises(assay.InputError, match=r"pose network, Flatten, must give \(n, 2\) yaw and pitch"):
            roles.angles(images, faces)
    with pytest.raises(assay.InputError, match="Did you mean 'landmarks'"):
        open_face_networks([], {"landmark": None}, tmp_path, CPU)


@given(st.integers(0, 999))
def test_hull_equals_scipys(seed):
    points = np.random.default_rng(seed).uniform(-0.9, 0.9, (30, 2))
    places = torch.view_as_real(unit_lattice((64, 80), CPU))[0].numpy()
    ours, theirs = (
        hull(as_points(torch.tensor(points).float())[None], (64, 80))[0].numpy(),
        Delaunay(points).find_simplex(places) >= 0,
    )
    assert ours[theirs].all() and ours.sum() < 1.06 * theirs.sum()


@given(st.lists(st.sampled_from([(40, 40), (40, 60), (50, 44)]), min_size=1, max_size=5), st.floats(-3, 3))
def test_cutting_and_pasting_mixed_sizes_keep_their_places(sizes, angle):
    ramps = [
        torch.stack(
            [*torch.meshgrid(*(torch.arange(side) + 0.5 for side in size), indexing="ij"), torch.full(size, at)]
        )
        / 64
        for at, size in enumerate(sizes)
    ]
    centres = torch.arange(len(sizes)) + 18 + 20j
    frames, images = Frames(centres, torch.full_like(centres, 8 * np.exp(1j * angle))), Images.of(ramps)
    cut, places = 64 * images.cut(frames, (6, 6)), frames.outward(unit_lattice((6, 6), CPU))
    torch.testing.assert_close(torch.complex(cut[:, 1], cut[:, 0]), places, atol=1e-3, rtol=0)
    assert cut[:, 2, 0, 0].round().tolist() == list(range(len(sizes)))
    refitted = Frames.fitted(unit_lattice((6, 6), CPU).flatten()[:9], places.flatten(1)[:, :9])
    torch.testing.assert_close((refitted.centre, refitted.axis), (frames.centre, frames.axis), atol=1e-3, rtol=0)
    pasted = images.pasted(frames, torch.ones(len(sizes), 1, 32, 32))
    assert (pasted.each(lambda _, own: own.sum(dim=(1, 2, 3))) - 256).abs().max() <= 16
    assert pasted.cut(Frames(frames.centre, frames.axis * 0.8), (6, 6)).min() > 0.99
