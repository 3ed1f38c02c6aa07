import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from cleanfid.resize import build_resizer
from huggingface_hub import hf_hub_download
from PIL import Image
from pytorch_fid.fid_score import compute_statistics_of_path, get_activations

import assay
from assay.core.hashing import file_digest
from assay.faces.defaults import DEFAULTS
from assay.generative import inception
from assay.generative.backbones import Extractor, open_backbone
from assay.models.published import Published, Unavailable
from bench.fid import random_inception
from bench.peers.fid import inception as reference_inception
from tests import contexts

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Random weights, with batch norms that are not the identity."""
    file = tmp_path_factory.mktemp("inception") / "random.pth"
    with torch.random.fork_rng([]):
        state = random_inception(file)
        for name, values in state.items():
            if ".bn." in name and values.ndim:
                values += 0.2 * (torch.rand_like(values) - 0.5)
    torch.save({name: values for name, values in state.items() if values.ndim}, file)  # With no batch counts.
    return file


def photos(shared, count):
    return sorted(shared.glob("coco_images/**/*.jpg"))[:count]


def pixels(file):
    return torch.from_numpy(np.array(Image.open(file).convert("RGB"))).permute(2, 0, 1)[None]


def test_inception_and_statistics_equal_pytorch_fids(shared, weights, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, file in enumerate(photos(shared, 3)):
        image = Image.open(file)
        (image.convert("L").resize((90, 70)) if number == 2 else image).save(folder / f"{number}.png")
    files = sorted(folder.iterdir())
    theirs = get_activations(files, reference_inception(weights, CPU), 1, num_workers=0)
    backbone = open_backbone("inception", weights, None, CPU)
    with contexts.on_cpu() as context:
        extract = Extractor.of(backbone, context)
        ours = extract(torch.cat([backbone.resized(pixels(file)) for file in files]))
    assert theirs.std(axis=0).mean() > 1e-2
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)

    assay.Engine().fid_statistics(folder, tmp_path / "ours.npz", weights=weights)
    mean, covariance = compute_statistics_of_path(str(tmp_path / "ours.npz"), None, 1, 2048, "cpu")
    np.testing.assert_allclose(mean, theirs.mean(axis=0), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(covariance, np.cov(theirs.T), atol=1e-4 * covariance.max())
    assert backbone.network.name == "inception (random.pth)" and "not FID's published" in backbone.network.notes[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("ours", "theirs"), [("clean-fid", "clean"), ("pytorch-fid", "legacy_pytorch")])
def test_resizes_equal_clean_fids(shared, ours, theirs):
    backbone = open_backbone(assay.Model(torch.nn.Flatten(), size=299), None, ours, CPU)
    photo = pixels(photos(shared, 1)[0])
    for image in (photo, photo[..., :64, :400]):
        expected = build_resizer(theirs)(image[0].permute(1, 2, 0).numpy()) / 255
        np.testing.assert_allclose(backbone.resized(image)[0].permute(1, 2, 0), expected, atol=1e-4)


def test_dinov2_gives_its_class_token(shared):
    name, image = "facebook/dinov2-small", Image.open(photos(shared, 1)[0])
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(image, return_tensors="pt")
    backbone = open_backbone(f"hf:{name}", None, None, CPU)
    mean, std = (torch.tensor(getattr(backbone.reading, key)).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
        with contexts.on_cpu() as context:
            extract = Extractor.of(backbone, context)
            torch.testing.assert_close(extract(inputs["pixel_values"] * std + mean), expected, atol=1e-3, rtol=0)
    assert "shorter side to 256, bicubic; centre crop 224 x 224" in backbone.describe()


def test_a_timm_module_keeps_its_head():
    module = timm.create_model("test_resnet")
    result = assay.Engine().fid(torch.rand(3, 3, 40, 40), torch.rand(3, 3, 40, 40), network=module)
    assert result.settings["dimensions"] == module.num_features and module.fc.out_features == 1000 and module.training


def test_downloads_are_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path / "cache")
    (served := tmp_path / "served.pth").write_bytes(b"weights")
    with pytest.raises(Unavailable, match=r"could not be downloaded .*hash"):
        Published(file="w.pth", url=served.as_uri(), sha256="0" * 64).locate(None)
    assert not list(tmp_path.glob("cache/*/*"))
    published = Published(file="w.pth", url=served.as_uri(), sha256=file_digest(served))
    with pytest.raises(Unavailable, match="not in the weights folder"):
        published.locate(tmp_path)
    path = published.locate(None)
    served.unlink()
    assert published.locate(None).read_bytes() == b"weights"
    path.write_bytes(b"others")
    with pytest.raises(assay.InputError, match="not the published file"):
        published.locate(path.parent)


def test_no_other_network_stands_in_for_inception(weights, tmp_path):
    images = torch.rand(2, 3, 8, 8)
    with pytest.raises(assay.InputError, match=r"pt_inception-2015-12-05-6726825d\.pth is not in the weights folder"):
        assay.Engine().fid(images, images, weights=tmp_path)
    (tmp_path / inception.WEIGHTS.file).symlink_to(weights)
    with pytest.raises(assay.InputError, match="not the published file"):
        assay.Engine().fid(images, images, weights=tmp_path)


def test_every_download_names_one_version():
    pinned = r"/[0-9a-f]{40}/|\?generation=\d+$|/releases/download/"
    for published in (inception.WEIGHTS, *(default.weights for default in DEFAULTS.values())):
        assert published.sha256 is None or re.search(pinned, published.url)


def test_a_file_on_the_hub_is_taken_at_its_revision_and_checked():
    path = Path(hf_hub_download("timm/resnet18.a1_in1k", "config.json"))
    given = {"file": "config.json", "repository": "timm/resnet18.a1_in1k", "revision": path.parent.name}
    assert Published.on_hub(**given, sha256=file_digest(path)).locate(None) == path
    with pytest.raises(assay.InputError, match="not the published file"):
        Published.on_hub(**given, sha256="0" * 64).locate(None)
    with pytest.raises(Unavailable, match="could not be downloaded"):
        Published.on_hub(**given | {"revision": "0" * 40}, sha256=file_digest(path)).locate(None)
