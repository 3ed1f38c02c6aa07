"""Real face networks for the tests, and a real if simple face swap: a landmark warp and a blend."""

import importlib.util
import sys
import zipfile
from functools import cache
from pathlib import Path

import cv2
import dlib
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.interpolate import RBFInterpolator

import assay
from assay.faces.geometry import Images
from assay.faces.networks import open_face_networks
from tests import contexts

CPU = torch.device("cpu")


def weights_folder(shared, folder):
    """The published files of the detection, pose and landmark networks."""
    if not (wheels := list(Path(sys.prefix).glob("share/assay/mediapipe-*.whl"))):
        pytest.skip("no MediaPipe wheel in the environment: make test downloads it")
    with zipfile.ZipFile(wheels[0]) as wheel:
        (folder / "face_landmark.tflite").write_bytes(
            wheel.read("mediapipe/modules/face_landmark/face_landmark.tflite")
        )
    for file in shared.parent.glob("weights/*.pth"):
        (folder / file.name).symlink_to(file)
    return folder


def read(file, side=None):
    image = Image.open(file).convert("RGB")
    return torch.from_numpy(np.array(image.resize((side, side)) if side else image)).permute(2, 0, 1)


def see(weights, images, *roles):
    """The images' faces, and what each further role makes of them."""
    networks, batch = open_face_networks(["detection", *roles], {}, weights, CPU), Images.of(images)
    with torch.no_grad(), contexts.running(networks) as running:
        faces = running.detect(batch)
        methods = {"landmarks": running.landmarks, "pose": running.angles}
        return faces, *(methods[role](batch, faces) for role in roles)


@cache
def _dlib():
    (package,) = importlib.util.find_spec("face_recognition_models").submodule_search_locations
    return dlib.face_recognition_model_v1(f"{package}/models/dlib_face_recognition_resnet_model_v1.dat")


@cache
def _descriptor(levels):
    return np.array(_dlib().compute_face_descriptor(np.frombuffer(levels, np.uint8).reshape(150, 150, 3).copy()))


def descriptors(crops):
    levels = (crops * 255).round().byte().permute(0, 2, 3, 1).numpy()
    return torch.tensor(np.array([_descriptor(own.tobytes()) for own in levels]), dtype=torch.float32)


def recognition(weights, images):
    """dlib's network. Its features need centring, here on the mean of `images`."""
    networks = open_face_networks(
        ["detection", "recognition"], {"recognition": assay.Model(descriptors, size=150)}, weights, CPU
    )
    with torch.no_grad(), contexts.running(networks) as roles:
        batch = Images.of(images)
        centre = roles.identities(batch, roles.detect(batch)).mean(dim=0)
    return assay.Model(lambda crops: torch.nn.functional.normalize(descriptors(crops)) - centre, size=150)


def warp(image, origins, targets, size):
    """A thin-plate warp of an (h, w, 3) image that brings `origins` to `targets`."""
    coarse = np.stack(np.meshgrid(*((np.arange(64) + 0.5) * side / 64 for side in size[::-1])), axis=-1)
    places = RBFInterpolator(targets, origins, smoothing=20)(coarse.reshape(-1, 2)).reshape(64, 64, 2)
    places = cv2.resize(places.astype(np.float32), size[::-1]) - 0.5
    return cv2.remap(image, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def swap(source, template, source_points, template_points, keep=None, strength=1.0):
    """Warp the source's face onto the template's landmarks, match its colour and blend it in, except where `keep`."""
    size, scale = template.shape[:2], np.ptp(template_points[:, 1]) / 100
    warped = warp(source, source_points[::2], template_points[::2], size).astype(np.float32)
    inside = cv2.fillConvexPoly(np.zeros(size, np.float32), cv2.convexHull(template_points.astype(np.int32)), 1)
    inside = cv2.erode(inside, np.ones((int(10 * scale),) * 2))
    inside *= 1 if keep is None else ~keep
    difference = cv2.GaussianBlur((template - warped) * inside[..., None], (0, 0), 10 * scale)
    warped += difference / (cv2.GaussianBlur(inside, (0, 0), 10 * scale)[..., None] + 1e-6)
    alpha = strength * cv2.GaussianBlur(inside, (0, 0), 2 * scale) * (1 if keep is None else ~keep)
    return (template + alpha[..., None] * (warped - template)).round().clip(0, 255).astype(np.uint8)
