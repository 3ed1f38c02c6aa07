import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from assay import Data, Engine, InputError, Model
from assay.data.decode.images import from_pillow
from assay.models.adapters.huggingface import open_hub
from assay.models.adapters.torchvision_models import open_torchvision
from tests import toys

RESNET, MOBILENET = "resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k"


@pytest.fixture
def few(shared):
    table = pd.read_csv(shared / "photos/labels.csv").head(6)
    return Data(table, root=shared / "photos"), [Image.open(shared / "photos" / path) for path in table["path"]]


def scores(model, data, **options):
    return np.stack(Engine("cpu", **options).evaluate(model, data).samples["scores"])


@pytest.mark.parametrize(("name", "right"), [(RESNET, 233), (MOBILENET, 195)])
@pytest.mark.parametrize(("loader", "slack"), [("pillow", 1), ("dali", 3)])
def test_published_accuracy_on_real_photos(shared, name, right, loader, slack):
    result = Engine(loader=loader).evaluate(f"timm:{name}", shared / "photos/labels.csv")
    assert abs(result.metrics["accuracy"] * 256 - right) <= slack


@torch.no_grad()
def test_timm_specs_and_modules_follow_timms_transform(few):
    module = timm.create_model(MOBILENET, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = module(torch.stack([transform(image) for image in few[1]]))
    for model in (f"timm:{MOBILENET}", module):
        np.testing.assert_allclose(scores(model, few[0]), expected, atol=3e-4)


@pytest.mark.parametrize("column", ["wnid", "name"])
def test_imagenet_labels_by_wordnet_id_or_name(few, column):
    data = Data(few[0].source, root=few[0].root, columns={"label": column})
    assert Engine().evaluate(f"timm:{MOBILENET}", data).samples["label"].tolist() == few[0].source["label"].tolist()


@torch.no_grad()
def test_torchvision_specs_follow_their_weights_transform(few, tmp_path):
    state = timm.create_model(RESNET, pretrained=True).state_dict()
    state |= {name: state[name][:900].clone() for name in ("fc.weight", "fc.bias")}
    torch.save({"state_dict": {f"module.{name}": value for name, value in state.items()}}, tmp_path / "tuned.ckpt")
    (module := torchvision.models.resnet18(num_classes=900).eval()).load_state_dict(state)
    transform = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    got = scores(Model("torchvision:resnet18", weights=tmp_path / "tuned.ckpt"), few[1])
    np.testing.assert_allclose(got, module(torch.stack([transform(image) for image in few[1]])), atol=3e-4)


@torch.no_grad()
def test_hub_specs_follow_their_processor(few):
    transformers, name = pytest.importorskip("transformers"), "microsoft/resnet-50"
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(few[1], return_tensors="pt")
    expected = transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits
    np.testing.assert_allclose(scores(f"hf:{name}", few[0]), expected, atol=0.1)
    with pytest.raises(InputError, match="not a trained classifier"):
        scores("hf:facebook/dinov2-small", few[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["channel-first", "channel-last"])
def test_onnx_with_a_fixed_batch(tmp_path, layout):
    pytest.importorskip("onnxscript")
    module, data = toys.Brightest().eval(), toys.images(7)
    example, exported = data[0][:2] / 255, module
    if layout == "channel-last":
        example, exported = (
            example.permute(0, 2, 3, 1),
            nn.Sequential(torchvision.ops.Permute([0, 3, 1, 2]), module).eval(),
        )
    torch.onnx.export(exported, (example,), tmp_path / "net.onnx", verbose=False)
    np.testing.assert_allclose(scores(tmp_path / "net.onnx", data), scores(module, data), atol=1e-4)


def test_a_file_spec_can_import_its_neighbours_and_take_weights(tmp_path):
    (tmp_path / "my_layers.py").write_text("from tests.toys import Brightest")
    (tmp_path / "net.py").write_text(
        "import assay, my_layers\ndef build():\n    return assay.Model(my_layers.Brightest(), mean=0.1, std=0.5)"
    )
    (module := toys.Brightest()).mix.weight.data *= -1
    save_file(module.state_dict(), tmp_path / "w.safetensors")
    got = scores(Model(f"{tmp_path}/net.py:build", weights=tmp_path / "w.safetensors"), toys.images())
    np.testing.assert_allclose(got, scores(Model(module, mean=0.1, std=0.5), toys.images()))


def test_a_model_that_views_its_activations_works(tmp_path):
    class Flat(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), nn.Linear(4 * 16 * 20, 3)

        def forward(self, x):
            return self.head(self.second(self.first(x)).view(len(x), -1))

    module, data = Flat(), toys.images()
    np.testing.assert_allclose(scores(module, data), module(data[0] / 255).detach(), atol=1e-5)


def test_batch_norms_are_folded_only_where_that_changes_nothing(monkeypatch):
    calls, batch_norm = [], nn.functional.batch_norm
    monkeypatch.setattr(
        nn.functional, "batch_norm", lambda x, *rest, **more: calls.append(len(x)) or batch_norm(x, *rest, **more)
    )
    torch.manual_seed(0)
    pixels = toys.images(4, (32, 32))[0]
    # In the second, the stem's convolution feeds a shortcut as well as a batch norm.
    block = timm.models.resnetv2.PreActBasic(
        4, 4, conv_layer=timm.layers.create_conv2d, norm_layer=timm.layers.BatchNormAct2d
    )
    for body, folds in ((nn.BatchNorm2d(4), True), (block, False)):
        module = nn.Sequential(nn.Conv2d(3, 4, 3), body, nn.AdaptiveAvgPool2d(1))
        module(pixels / 25)
        calls.clear()
        got = scores(module, pixels)
        assert (4 not in calls) == folds
        np.testing.assert_allclose(got, module.eval()(pixels / 255).detach().flatten(1), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("timm:resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        ("torchvision:resnet_18", "Did you mean 'resnet18'"),
        ("tim:resnet18", "Did you mean 'timm'"),
        ("resnet18", "not a model"),
        ("absent.onnx", "does not exist"),
        ("absent.py:build", "does not exist"),
        (f"{toys.__file__}:biuld", "Did you mean 'build'"),
        (Model(toys.Brightest(), weights=toys.__file__), "without running code"),
        (Model(toys.Brightest(), mean=[124, 116, 104], std=58), "divide 8-bit levels"),
        (Model(toys.Brightest(), size=32, resize=16), "no larger"),
        (3, "must be a module"),
    ],
)
def test_bad_models_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        scores(model, toys.images())


def settled(module, inputs):
    """Random weights hardly react to an image until the batch norms have its statistics."""
    for layer in module.modules():
        layer.momentum = 1.0
    with torch.no_grad():
        module.train()(inputs)
    return module.eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "side", "heads"), [("inception_v3", 299, True), ("googlenet", 224, False)])
def test_a_fine_tuned_torchvision_model_keeps_its_input_transform(name, side, heads, tmp_path):
    torch.manual_seed(0)
    images = nn.functional.interpolate(torch.rand(3, 3, 6, 6), side, mode="bilinear")
    inputs = torchvision.transforms.functional.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    module = torchvision.models.get_model(name, transform_input=True, aux_logits=heads, init_weights=False)
    module.fc = nn.Linear(module.fc.in_features, 3)
    torch.save(settled(module, inputs).state_dict(), tmp_path / "tuned.pt")
    got = scores(Model(f"torchvision:{name}", weights=tmp_path / "tuned.pt"), images)
    np.testing.assert_allclose(got, module(inputs).detach(), atol=2e-3)


def test_a_fine_tuned_detector_is_built_as_the_published_one_is(tmp_path, monkeypatch):
    name = "fasterrcnn_resnet50_fpn"
    state = torchvision.models.get_model(name, weights_backbone=None).state_dict()
    state = {key: value for key, value in state.items() if "num_batches" not in key}
    ours = open_torchvision(name, state, None).function
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: state)
    published = torchvision.models.get_model(name, weights="DEFAULT")
    assert repr(ours) == repr(published) and "FrozenBatchNorm2d(64, eps=0.0)" in repr(ours)


PROCESSORS = ["ViT", "DeiT", "Levit", "ConvNext", "Beit", "Bit", "EfficientNet", "PoolFormer", "MobileNetV2", "Pvt"]


@pytest.mark.parametrize("kind", [*PROCESSORS, "MobileViT"])
def test_a_processor_is_reproduced_or_refused(kind, few, tmp_path):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{kind}ImageProcessor")()
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=3)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    if kind == "MobileViT":  # It swaps red and blue.
        with pytest.raises(InputError, match="cannot reproduce the preprocessing"):
            open_hub(str(tmp_path), None)
        return
    own, pictures = open_hub(str(tmp_path), None).preprocessing, [image.convert("RGB") for image in few[1]]
    pixels = torch.from_numpy(np.stack([from_pillow(picture, own) for picture in pictures])) / 255
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (own.mean, own.std))
    expected = processor(pictures, return_tensors="pt")["pixel_values"] * std + mean
    assert (pixels - expected).abs().mean((1, 2, 3)).max() < 1 / 255
