"""What the ranks of the tests do. They are here so that other processes can import them."""

import os
import signal
import sys
import time
import types

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed, nn
from torch.utils.data import DataLoader, TensorDataset

import assay
from assay import Data, Engine, InputError, Model, cli
from assay.integrations.lightning import RobustnessCallback
from assay.runner import buffer
from assay.store import parts
from tests import toys


def box_of_bright_pixels(images):
    def found(mask):
        ys, xs = mask.nonzero().T.tolist() if mask.any() else ([0], [0])
        return {
            "boxes": [[min(xs), min(ys), max(xs) + 1, max(ys) + 1]],
            "labels": [0],
            "scores": [mask.float().mean() + 0.3],
        }

    return [found(image[0] > 0.55) for image in images]


def every_task(count, shared=True, out=None):
    engine, (images, masks), (pixels, labels) = (
        Engine(distributed=shared, batch_size=3),
        toys.blobs(count),
        toys.images(count),
    )
    boxes = Model(box_of_bright_pixels, task="detection")
    truth = [{"boxes": each["boxes"], "labels": [0]} for each in box_of_bright_pixels(masks[:, None].float())]
    grouped = Data((pixels, labels), groups=torch.arange(count) // 2)
    return [
        engine.sweep(toys.Brightest(), grouped, ["quick", "pgd_targeted"], out),
        engine.sweep(toys.bright_pixels, (images, masks), ["rician_noise", "fgsm"]),
        engine.sweep(boxes, (list(images), truth), "gaussian_noise"),
        engine.sweep(Model(toys.Brightest(), task="multilabel"), (pixels, torch.eye(3)[labels]), "occlusion"),
        engine.sweep(toys.Brightest(), toys.images(30 * count, (4, 4)), "gaussian_noise", tolerance=0.06),
        engine.compare({"a": toys.Brightest(), "b": Model(toys.Brightest(), size=6)}, grouped, "occlusion"),
    ]


def one_rank_fails(how):
    def model(x):
        if toys.is_probe():
            return x.mean((2, 3))
        if os.environ["RANK"] == "1":
            if how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            return x.mean((2, 3)) * (torch.nan if how == "input" else {}["the cause"])
        time.sleep(0.05)
        return x.mean((2, 3))

    engine, started = Engine(distributed=True, batch_size=1), time.monotonic()
    try:
        engine.sweep(model, toys.images(3 if how == "dies" else 300), "quick")
    except Exception as error:
        seconds = time.monotonic() - started
        return error, seconds, None if how == "dies" else engine.evaluate(toys.Brightest(), toys.images()).metrics


def different_jobs():
    return Engine(distributed=True, seed=int(os.environ["RANK"])).sweep(toys.Brightest(), toys.images())


def one_rank_lacks_the_data(folder):
    return Engine(distributed=True).sweep(toys.Brightest(), folder / os.environ["RANK"])


def plan_and_profile(plan):
    engine = Engine(distributed=True, batch_size=4)
    return engine.run(plan), engine.profile(toys.Brightest(), toys.images())


def skipping(folder):
    return Engine(distributed=True).evaluate(
        Model(toys.Brightest(), classes=toys.NAMES), Data(folder, skip_unreadable=True)
    )


class Slow(toys.Brightest):
    def forward(self, x):
        time.sleep(0.003)
        return super().forward(x)


def eager_command(*arguments):
    """The command, committing after every batch. Returns its exit code."""
    buffer.FLUSH_SECONDS = parts.COMMIT_SECONDS = 0
    sys.argv = ["assay", *map(str, arguments)]
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code


def calls_that_must_not_hang():
    distributed.init_process_group("gloo")
    wrapped, outcomes = nn.parallel.DistributedDataParallel(toys.Brightest()), []

    def attempt(shared, model):
        try:
            outcomes.append(Engine(distributed=shared).sweep(model, toys.images(), "pgd").metrics["clean"])
        except Exception as error:
            outcomes.append(str(error))

    if distributed.get_rank() == 0:
        attempt(False, wrapped)
        os.environ["ASSAY_RANK_TIMEOUT"] = "0.2"
        attempt(True, wrapped)
        del os.environ["ASSAY_RANK_TIMEOUT"]
    distributed.barrier()
    attempt(True, wrapped)
    return outcomes


class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Conv2d(3, 8, 3),
            nn.BatchNorm2d(8),
            nn.Dropout(0.2),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, 3),
        )

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0] + 0.01 * torch.randn_like(batch[0])), batch[1])

    def validation_step(self, batch):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def train(folder, with_callback):
    lightning.seed_everything(0)
    pixels, labels = toys.images(90, (8, 8))
    data = TensorDataset((pixels / 255 - 0.45) / 0.1, labels)
    sweeps = RobustnessCallback(["quick", "pgd"], every_n_epochs=2, samples=41, mean=0.45, std=0.1)
    best = ModelCheckpoint(folder, monitor="assay/mpc", mode="max", every_n_epochs=2)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(os.environ["WORLD_SIZE"]),
        strategy="ddp",
        max_epochs=5,
        callbacks=[sweeps, best] * with_callback,
        enable_checkpointing=with_callback,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(module := Learner(), DataLoader(data, 8, shuffle=True), DataLoader(data, 8))
    logged = {name: value.item() for name, value in trainer.callback_metrics.items()}
    return module.state_dict(), logged, best.best_model_path, sweeps.result


def slow_features():
    return Model(nn.Sequential(Slow(), nn.Tanh()), size=8, mean=0.4, std=1)


def slow_swap(sources, templates):
    time.sleep(0.01)
    return (sources + templates) / 2


def with_data_of_its_own(folder, own):
    """Each job's error, or None, when the second rank holds the files in the folder `own`, or tensors like them."""
    engine, name = Engine(distributed=True), own if os.environ["RANK"] == "1" else "first"
    pixels, labels = toys.images(12)
    pixels[5, 0, 0, 0] += name == "other"
    model, features = Model(toys.Brightest(), classes=toys.NAMES), {"network": Model(toys.Brightest(), size=8)}
    no_faces = {"face_networks": dict.fromkeys(["detection", "landmarks"])}
    jobs = {
        "files": lambda: engine.sweep(model, folder / name),
        "tensors": lambda: engine.evaluate(model, (pixels, labels)),
        "dataset": lambda: engine.evaluate(model, TensorDataset(pixels, labels)),
        "labels": lambda: engine.evaluate(model, (pixels, labels.roll(int(name == "other")))),
        "compare": lambda: engine.compare({"a": model}, folder / name),
        "profile": lambda: engine.profile(model, folder / name),
        "fid": lambda: engine.fid(folder / name / "red", folder / name / "blue", **features),
        "features": lambda: engine.fid(pixels.flatten(1)[:, :4].float(), torch.eye(4)),
        "statistics": lambda: engine.fid_statistics(folder / name / "blue", folder / f"{own}.npz", **features),
        "face swap": lambda: engine.face_swap(folder / name / "pairs.csv", {"a": slow_swap}, **features, **no_faces),
    }
    errors = dict.fromkeys(jobs)
    for job, call in jobs.items():
        try:
            call()
        except InputError as error:
            errors[job] = str(error)
    return errors


def with_an_augmenting_dataset():
    class Flipping(TensorDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image.flip(2) if torch.rand(1) < 0.5 else image, label

    torch.manual_seed(int(os.environ["RANK"]))
    return Engine(distributed=True).evaluate(toys.Brightest(), Flipping(*toys.images())).metrics["accuracy"]


def command_then_group(*arguments):
    return eager_command(*arguments), distributed.is_initialized()


def screened_sweep(plan):
    result = assay.Engine("cpu", dtype="screened", distributed=True).sweep(toys.Coarse(), toys.images(200), plan)
    return types.SimpleNamespace(samples=result.samples, metrics=result.metrics, settings=result.settings)
