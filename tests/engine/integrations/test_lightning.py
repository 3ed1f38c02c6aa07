"""The callback gives a module what its own validation step gets."""

import lightning
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from assay import InputError
from assay.integrations.lightning import RobustnessCallback

LABELS = torch.arange(32) % 2
IMAGES = (0.4 + 0.2 * LABELS).view(-1, 1, 1, 1).repeat(1, 3, 8, 8)
BYTES = (255 * IMAGES).round().byte()


class Module(lightning.LightningModule):
    def forward(self, images):
        margin = 9 * images.mean((1, 2, 3))
        return torch.stack([-margin, margin], 1)

    def validation_step(self, batch):
        images, labels = (batch["image"], batch["label"]) if isinstance(batch, dict) else batch
        self.log("own", (self(images).argmax(1) == labels).float().mean(), batch_size=len(labels))


def validate(samples, hook, change, in_datamodule=False):
    hooks = {hook: lambda self, batch, *rest: change(batch)}
    loader, callback = DataLoader(samples, 8), RobustnessCallback({"pgd": [0.05, 0.15]})
    trainer = lightning.Trainer(
        accelerator="cpu", callbacks=[callback], logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    if in_datamodule:
        data = type("Data", (lightning.LightningDataModule,), hooks | {"val_dataloader": lambda self: loader})()
        (logged,) = trainer.validate(Module(), datamodule=data, verbose=False)
    else:
        (logged,) = trainer.validate(type("Hooked", (Module,), hooks)(), loader, verbose=False)
    return logged["own"], callback.result.table["value"].tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_datamodule", [False, True])
@pytest.mark.parametrize("hook", ["on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"])
def test_a_hook_that_normalises(hook, in_datamodule):
    samples = list(zip(IMAGES, LABELS, strict=True))
    assert validate(samples, hook, lambda b: ((b[0] - 0.5) / 0.25, b[1]), in_datamodule) == (1, [1, 1, 0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("to_floats", [lambda x: x.float() / 255, v2.ToDtype(torch.float32, scale=True)])
def test_a_hook_that_is_given_bytes_in_a_dict(to_floats):
    samples = [{"image": image, "label": label, "name": "a"} for image, label in zip(BYTES, LABELS, strict=True)]
    found = validate(samples, "on_after_batch_transfer", lambda b: b | {"image": to_floats(b["image"]) - 0.5})
    assert found == (1, [1, 1, 0])


@pytest.mark.filterwarnings("ignore")
def test_a_hook_that_changes_the_labels_is_refused():
    with pytest.raises(InputError, match="change the labels"):
        validate(list(zip(IMAGES, 1 - LABELS, strict=True)), "on_after_batch_transfer", lambda b: (b[0], 1 - b[1]))
