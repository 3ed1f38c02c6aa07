"""Each role's default network: where its maker publishes it, and how it is made to meet the role's interface."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from assay.core.errors import import_extra
from assay.faces.facemesh import FaceMesh
from assay.models.checkpoints import load_state, read_state, without_wrapper
from assay.models.options import Model
from assay.models.published import Published


class YuNet(nn.Module):
    """kornia's network and anchors, decoded for a whole batch at once. kornia's own detector loops over the images."""

    SIDE = 320

    def __init__(self, path: Path) -> None:
        super().__init__()
        yunet = import_extra("kornia.models.yunet", "faces")
        processors = import_extra("kornia.models.yunet.processors", "faces")
        self.network, self.decode = yunet.YuNet("test", pretrained=False), processors.decode
        load_state(self.network, read_state(path))
        sizes, steps = [[10, 16, 24], [32, 48], [64, 96], [128, 192, 256]], [8, 16, 32, 64]
        self.anchors = nn.Buffer(processors.PriorBox(sizes, steps, False, (self.SIDE, self.SIDE))())

    def forward(self, levels: torch.Tensor) -> torch.Tensor:
        found = self.network(levels.flip(1))  # It was trained on BGR.
        places = self.decode(found["loc"].flatten(0, 1), self.anchors.repeat(len(levels), 1), [0.1, 0.2])
        scores = (found["conf"][..., 1:] * found["iou"].clamp(0, 1)).sqrt()
        places = places.view(len(levels), -1, 14)
        # On a blank or noisy image it sees a face that fills the frame, at scores of up to 0.9.
        least = torch.where(places[..., 3:4] - places[..., 1:2] > 0.75, 0.95, 0.7)
        return torch.cat([self.SIDE * places, scores * (scores >= least)], dim=2)


class HeadPose(nn.Module):
    """3DDFA_V2's MobileNet at half width, of whose outputs only the camera's first two rows are used."""

    _WIDTHS = (
        *(("2_1", 32), ("2_2", 64), ("3_1", 64), ("3_2", 128), ("4_1", 128), ("4_2", 256)),
        *((f"5_{number}", 256) for number in range(1, 6)),
        *(("5_6", 512), ("6", 512)),
    )
    # The makers' standardisation of those outputs, in millionths.
    _MEAN = ((349.2636, 0.2528, -0.6875), (-0.6296, 575.7200, -50.8539))
    _STD = ((176.3215, 67.3794, 447.0849), (123.1377, 44.9302, 79.2367))

    def __init__(self, path: Path) -> None:
        super().__init__()
        layers: dict[str, nn.Module] = self._unit("conv1", "bn1", nn.Conv2d(3, 16, 3, 2, 1, bias=False))
        before = 16
        for name, width in self._WIDTHS:
            stride = 2 if name in ("2_2", "3_2", "4_2", "5_6") else 1
            block = self._unit("conv_dw", "bn_dw", nn.Conv2d(before, before, 3, stride, 1, groups=before, bias=False))
            block |= self._unit("conv_sep", "bn_sep", nn.Conv2d(before, width, 1, bias=False))
            layers[f"dw{name}"], before = nn.Sequential(OrderedDict(block)), width
        layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc_param": nn.Linear(512, 62)}
        self.network = nn.Sequential(OrderedDict(layers))
        state = without_wrapper(read_state(path, DEFAULTS["pose"].weights.sha256), self.network)
        load_state(self.network, {name: values for name, values in state.items() if not name.startswith("fc_lm")})
        self.mean, self.std = nn.Buffer(torch.tensor(self._MEAN)), nn.Buffer(torch.tensor(self._STD))

    @staticmethod
    def _unit(name: str, norm: str, convolution: nn.Conv2d) -> dict[str, nn.Module]:
        return {name: convolution, norm: nn.BatchNorm2d(convolution.out_channels), f"{norm}_relu": nn.ReLU(True)}

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rows = self.network(images.flip(1))[:, :8].view(-1, 2, 4)[..., :3] * self.std + self.mean
        # Angles of the facing vector: Euler's pitch means nothing in profile.
        x, y, z = nn.functional.normalize(torch.linalg.cross(rows[:, 0], rows[:, 1])).unbind(dim=1)
        return torch.stack([torch.atan2(x, z), torch.asin(y.clamp(-1, 1))], dim=1).rad2deg()


def _face_occ(path: Path) -> Model:
    module = import_extra("segmentation_models_pytorch", "faces").Unet("resnet18", encoder_weights=None, classes=1)
    load_state(module, read_state(path))
    return Model(module)


@dataclass(frozen=True)
class Default:
    name: str
    weights: Published
    build: Callable[[Path], Model]


DEFAULTS = {
    "detection": Default(
        "YuNet",
        Published(
            file="yunet_final.pth",
            url="https://github.com/kornia/data/raw/a95086ea9614683659b4a020c6c9943dbff9f63e/yunet_final.pth",
            sha256="ee0a3035c5cbfc9484a31332223c9fd9c0ddcdb7c46b6a19e558ed393b6f2c67",
        ),
        lambda path: Model(YuNet(path), mean=0, std=1 / 255, size=YuNet.SIDE),
    ),
    "landmarks": Default(
        "MediaPipe FaceMesh",
        Published(
            file="face_landmark.tflite",
            url="https://storage.googleapis.com/mediapipe-assets/face_landmark.tflite?generation=1676316347980492",
            sha256="1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
        ),
        lambda path: Model(FaceMesh(path)),
    ),
    "recognition": Default(
        "SFace",
        Published.on_hub(
            file="face_recognition_sface_2021dec.onnx",
            repository="opencv/face_recognition_sface",
            revision="3d7082438a6e4551e840c9b2bb60b71e8da4b524",
            sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        ),
        lambda path: Model(path, mean=0, std=1 / 255),
    ),
    "pose": Default(
        "3DDFA_V2",
        Published(
            file="mb05_120x120.pth",
            url="https://github.com/cleardusk/3DDFA_V2/raw/1b6c67601abffc1e9f248b291708aef0e43b55ae/weights/"
            "mb05_120x120.pth",
            sha256="f93ed7f1c4c0382b16d7c18480a5f67473c1917a47475a9823924f38aeb27280",
        ),
        lambda path: Model(HeadPose(path), mean=127.5 / 255, std=128 / 255),
    ),
    "segmentation": Default(
        "FaceOcc",
        Published(file="epoch_16_best.ckpt", url="https://github.com/face3d0725/FaceExtraction", sha256=None),
        _face_occ,
    ),
}
