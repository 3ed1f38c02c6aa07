"""ImageNet as people use it: top-5, subsets of the classes, zero-shot models, CIFAR-C and single severities."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image

from assay import Data, Engine, InputError, Model
from tests import toys


def test_top5_and_subset_accuracy_are_timms(shared):
    table = pd.read_csv(shared / "photos/labels.csv").head(96)
    module = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    with torch.no_grad():
        logits = module(torch.stack([transform(Image.open(shared / "photos" / path)) for path in table["path"]]))
    kept, places = torch.tensor(table["label"]).unique(return_inverse=True)
    data = Data(table[["path", "wnid"]], root=shared / "photos", columns={"label": "wnid"})
    for subset, scores, labels in ((None, logits, kept[places]), (True, logits[:, kept], places)):
        result = Engine().evaluate(Model(module, subset=subset), data, metric="top5")
        expected = [own.item() / 100 for own in timm.utils.accuracy(scores, labels, (1, 5))]
        assert [result.metrics["accuracy"], result.metrics["top5"]] == pytest.approx(expected)
        assert any("--subset" in note for note in result.notes) != bool(subset) and "top-5" in result.html()


@pytest.mark.parametrize("outputs", ["logits", "probabilities"])
def test_a_subset_holds_under_perturbations_and_attacks(outputs):
    (images, labels), three = toys.images(), toys.Brightest().eval()

    def wider(x):
        logits = torch.cat([three(x), x.mean((1, 2, 3))[:, None].expand(-1, 4) + 9], dim=1)
        return logits.softmax(1) if outputs == "probabilities" else logits

    plan = {"gaussian_noise": [0.3], "pgd": [0.004], "auto": [0.004], "pgd_targeted": [0.004]}
    got = Engine().sweep(Model(wider, subset=True, outputs=outputs), (images, labels), plan)
    assert got.table["value"].tolist() == Engine().sweep(three, (images, labels), plan).table["value"].tolist()
    assert got.samples["prediction"].max() == 2 and got.table["no_gradient"].max() == 0


def test_top5_as_a_sweeps_headline():
    torch.manual_seed(0)
    model, images = (
        torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 12, bias=False)),
        torch.rand(40, 3, 4, 4),
    )
    labels = model(images).topk(4).indices[torch.arange(40), torch.arange(40) % 4]
    noisy = model(Engine().perturb(images, "gaussian_noise", strength=0.5)).topk(5).indices
    result = Engine(dtype="screened").sweep(model, (images, labels), {"gaussian_noise": 0.5}, metric="top5")
    assert result.table["value"].tolist() == [1, (noisy == labels[:, None]).any(1).double().mean()] != [1, 1]
    with pytest.raises(InputError, match="first mistake"):
        Engine().sweep(model, (images, labels), "pgd", metric="top5")


def tiny_clip(folder):
    letters = "abcdefghijklmnopqrstuvwxyz."
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[])
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = tower | {"vocab_size": len(words), "bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(text_config=text, vision_config=tower | {"image_size": 16, "patch_size": 8})
    torch.manual_seed(0)
    parts = transformers.CLIPModel(config).eval(), tokenizer, transformers.CLIPImageProcessor(size=16, crop_size=16)
    for part in parts:
        part.save_pretrained(folder)
    return parts


def test_zero_shot_logits_are_transformers_own(tmp_path, cli):
    model, tokenizer, processor = tiny_clip(tmp_path / "clip")
    paths, _ = toys.write_folder(tmp_path / "val", names=["blue", "dark_green", "red"], size=(23, 23))
    pixels = processor([Image.open(tmp_path / "val" / path) for path in sorted(paths)], return_tensors="pt")

    @torch.no_grad()
    def theirs(prompt):
        texts = [prompt.format(name) for name in ("blue", "dark green", "red")]
        return model(**tokenizer(texts, padding=True, return_tensors="pt"), **pixels)

    spec, prompts = f"hf:{tmp_path / 'clip'}", ["a photo of a {}.", "{} things"]
    result = Engine().evaluate(spec, tmp_path / "val")
    np.testing.assert_allclose(np.stack(result.samples["scores"]), theirs(prompts[0]).logits_per_image, atol=1e-3)
    both = torch.nn.functional.normalize(sum(theirs(prompt).text_embeds for prompt in prompts))
    expected = theirs(prompts[0]).image_embeds @ both.T * model.logit_scale.exp().item()
    result = Engine().evaluate(Model(spec, prompts=prompts), tmp_path / "val")
    np.testing.assert_allclose(np.stack(result.samples["scores"]), expected, atol=1e-3)
    code, out, _ = cli("sweep", spec, tmp_path / "val", "--prompt", "{}", "-p", "pgd@5", "--json")
    assert code == 0 and json.loads(out)["mpc"] <= json.loads(out)["clean"]
    for given, data, message in (
        (spec, toys.images(), "--classes"),
        (Model(spec, prompts="a cat"), tmp_path / "val", "name goes"),
    ):
        with pytest.raises(InputError, match=message):
            Engine().evaluate(given, data)


def test_cifar_c(tmp_path):
    (images, labels), model = toys.images(10, size=(32, 32)), toys.Brightest().eval()
    versions = {
        name: [Engine(seed=1).perturb(images, name, severity=severity) for severity in range(1, 6)]
        for name in ("shot_noise", "frost")
    }
    np.save(tmp_path / "labels.npy", labels.repeat(5).byte())
    for name, own in versions.items():
        np.save(tmp_path / f"{name}.npy", torch.cat(own).permute(0, 2, 3, 1).contiguous())
    expected = [
        (model(own / 255).argmax(1) == labels).double().mean().item()
        for own in (images, *versions["shot_noise"], *versions["frost"])
    ]
    result = Engine(batch_size=4).sweep(model, Data(tmp_path, clean=(images, labels)))
    assert result.table["value"].tolist() == pytest.approx(expected) and len(set(result.table["value"])) > 2
    assert Engine().sweep(model, tmp_path, "frost@4").metrics["mpc"] == expected[-2] and "</html>" in result.html()
    with pytest.raises(InputError, match="other labels"):
        Engine().sweep(model, Data(tmp_path, clean=(images, labels.flip(0).roll(2))))


def test_severities_are_chosen_by_number_for_anything(cli, tmp_path):
    data, key = toys.images(), ["perturbation", "severity"]
    whole = Engine().sweep(toys.Brightest(), data, ["xray", "fog"]).table.set_index(key)
    part = Engine().sweep(toys.Brightest(), data, ["xray@3", "fog@1,5", "shot_noise@5"]).table.set_index(key)
    pd.testing.assert_frame_equal(part[["strength", "value"]], whole.loc[part.index, ["strength", "value"]])
    assert len(part) == 14
    toys.write_folder(tmp_path / "val")
    line = "sweep", f"{toys.__file__}:build", tmp_path / "val", "--classes", "red,green,blue"
    assert cli(*line, "-p", "fgsm@2,4,pgd@2,4", "--require", "worst_case@4>=0")[0] == 0
    for text, message in (("fog@6", "severities 1 to 5"), ("fog@x", "whole numbers"), ("pgd@2=0.1", "not both")):
        assert message in cli(*line, "-p", text)[2]
