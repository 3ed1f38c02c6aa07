"""The promises in docs/architecture.md, in its order."""

import copy
import gc
import random
import threading
import weakref

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from assay import Data, Engine, InputError, Model
from assay.perturb.catalogue import PERTURBATIONS
from tests import toys


@pytest.mark.parametrize("name", PERTURBATIONS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(1, 1), (2, 5), (33, 47)])
def test_1_perturbations_keep_the_format_and_leave_their_input_alone(device, name, channels, size):
    size = size if PERTURBATIONS[name].images else (*size, 3)
    levels = torch.randint(256, (3, channels, *size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for pixels in (levels.to(device), levels.to(device) / 255):
        before = pixels.clone()
        for severity in (1, 5):
            got = Engine().perturb(pixels, name, severity)
            assert (got.shape, got.dtype, got.device) == (pixels.shape, pixels.dtype, pixels.device)
            assert got.min() >= 0 and got.max() <= (255 if pixels.dtype == torch.uint8 else 1)
            assert torch.equal(pixels, before) and got.data_ptr() != pixels.data_ptr()
        if (identity := PERTURBATIONS[name].identity) is not None:
            assert torch.equal(Engine().perturb(pixels, name, strength=identity), pixels)


def test_1_deep_images_keep_their_depth(tmp_path):
    levels = np.arange(30000, 30064, dtype=np.uint16).reshape(8, 8)
    Image.fromarray(levels).save(tmp_path / "deep.png")
    for loader in ("pillow", "dali"):
        Engine("cpu", loader=loader).evaluate(Model(spy := toys.Spy(), channels=1), Data(tmp_path, bits=16))
        np.testing.assert_allclose(spy.inputs()[0, 0] * 65535, levels, atol=0.01)


def test_1_normalised_input_is_refused_or_undone_and_reapplied_once():
    (pixels, labels), spies = toys.images(6), [toys.Spy() for _ in range(3)]
    how = {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3]}
    normalised = (pixels / 255 - torch.tensor(how["mean"])[:, None, None]) / torch.tensor(how["std"])[:, None, None]
    with pytest.raises(InputError, match="already normalised"):
        Engine().sweep(toys.Spy(), (normalised, labels))
    Engine().sweep(Model(spies[0], **how), (pixels / 255, labels))
    Engine().sweep(spies[1], Data((normalised, labels), **how))
    Engine().sweep(Model(spies[2], **how), Data((normalised, labels), **how))
    torch.testing.assert_close(spies[0].inputs()[:6], normalised)
    for spy in spies[1:]:
        torch.testing.assert_close(spy.inputs(), spies[0].inputs())


def test_2_resize_then_perturb_then_normalise(tmp_path):
    Image.new("RGB", (300, 200), (128, 128, 128)).save(tmp_path / "flat.png")
    model = Model(spy := toys.Spy(), size=64, resize=70, mean=0.5, std=0.25)
    result = Engine().sweep(model, tmp_path, {"gaussian_noise": [0.1], "occlusion": [1]})
    _, noisy, black = spy.inputs()
    assert noisy.shape == (3, 64, 64) and float(noisy.std()) == pytest.approx(0.4, rel=0.03)
    assert (black == -2).all()
    assert result.settings["preprocessing"]["geometry"] == "shorter side to 70, bilinear; centre crop 64 x 64"


def test_3_batch_size_order_threads_and_place_change_nothing(tmp_path, threads, device):
    def run(root, order, **options):
        paths, labels = toys.write_folder(root, count=33)
        table = pd.DataFrame({"path": paths, "label": labels, "group": np.arange(33) // 2}).iloc[order]
        table.to_csv(root / "list.csv", index=False)
        result = Engine(loader="pillow", dtype="float32", **options).sweep(
            toys.Brightest(), Data(root / "list.csv", pseudonymise=False), ["quick", "gaussian_blur"]
        )
        return result.table, result.samples.sort_values(["id", "perturbation", "severity"], ignore_index=True)

    table, samples = run(tmp_path / "a", np.arange(33), device="cpu")
    threads(3)
    for size in (1, 7):
        other_table, other_samples = run(
            tmp_path / str(size), np.random.default_rng(size).permutation(33), batch_size=size, device=device
        )
        pd.testing.assert_frame_equal(other_table, table)
        pd.testing.assert_frame_equal(other_samples.drop(columns="scores"), samples.drop(columns="scores"), atol=1e-4)
    assert not run(tmp_path / "b", np.arange(33), seed=1)[0].equals(table)


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_3_a_sample_is_perturbed_the_same_in_any_company(name):
    pixels = toys.suited(toys.images(5, (40, 36))[0], name)
    together = Engine().perturb(pixels, name, 3)
    alone = Engine().perturb(pixels[3:4], name, 3, keys=[3])
    assert torch.equal(alone[0], together[3])


def test_3_strengths_share_one_draw():
    mild, strong = (
        Engine().perturb(torch.full((2, 3, 9, 9), 0.5), "gaussian_noise", strength=s) - 0.5 for s in (0.01, 0.03)
    )
    torch.testing.assert_close(3 * mild, strong)


def test_4_every_sample_is_read_once_and_counts_once():
    reads = []

    class Counted(TensorDataset):
        def __getitem__(self, index):
            reads.append(index)
            return super().__getitem__(index)

    dataset = Counted(*toys.images(10))
    loader = DataLoader(dataset, 4, sampler=DistributedSampler(dataset, 4, 1), drop_last=True)
    result = Engine(batch_size=3).sweep(spy := toys.Spy(), loader)
    assert reads[:2] == [0, 9]  # The model is probed with these.
    assert sorted(reads[2:]) == list(range(10)) and len(spy.inputs()) == 160
    assert (result.samples["id"].value_counts() == 16).all() and result.settings["samples"] == 10


def test_4_loading_overlaps_the_model():
    later_read = threading.Event()

    class Signalling(TensorDataset):
        def __getitem__(self, index):
            if index >= 2:
                later_read.set()
            return super().__getitem__(index)

    def waits(x):
        assert later_read.wait(20)
        return 9 * x.mean((2, 3))

    assert Engine(batch_size=2).evaluate(waits, Signalling(*toys.images(6))).settings["samples"] == 6


def process_state():
    backends = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul)
    return (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
        [switch.fp32_precision for switch in switches],
        backends.cudnn.allow_tf32,
        torch.get_float32_matmul_precision(),
    )


def module_state(module):
    tensors = [*module.parameters(), *module.buffers()]
    return (
        [(name, id(part), part.training) for name, part in module.named_modules()],
        [
            (id(t), t.data_ptr(), t.stride(), t.dtype, t.requires_grad, t.double().sum().item(), id(t.grad))
            for t in tensors
        ],
    )


@pytest.fixture
def tf32_on():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("form", ["module", "closure", "folded"])
@pytest.mark.parametrize("fails", [False, True])
def test_5_the_model_and_the_process_are_left_as_they_were(tf32_on, form, fails):
    class Noisy(TensorDataset):
        def __getitem__(self, index):
            random.random(), np.random.rand(), torch.rand(1)
            if fails and index == 9:
                raise OSError("the disk is gone")
            return super().__getitem__(index)

    module = timm.create_model("resnet10t", num_classes=3) if form == "folded" else toys.Brightest()
    data = toys.images(12)
    module(data[0] / 255).sum().backward()
    next(module.children()).eval()
    model = {"module": module, "closure": lambda x: module(x), "folded": Model(module, size=32)}[form]
    before = process_state(), module_state(module)
    with pytest.raises(OSError, match="disk") if fails else torch.inference_mode():
        Engine("cpu", batch_size=4).sweep(model, DataLoader(Noisy(*data), shuffle=True), "occlusion")
    assert (process_state(), module_state(module)) == before


def test_5_a_closure_over_a_training_module_is_scored_in_evaluation_mode():
    module, data = toys.Brightest().train(), toys.images()
    assert (
        Engine("cpu").sweep(lambda x: module(x), data).metrics
        == Engine().sweep(copy.deepcopy(module).eval(), data).metrics
    )


def test_5_ddp_is_unwrapped_and_a_sharded_model_stays_sharded(tmp_path):
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(toys.Brightest())
        wrapped.register_forward_pre_hook(lambda *arguments: pytest.fail("DDP's forward would wait for other ranks"))
        assert Engine().evaluate(wrapped, toys.images()).metrics["accuracy"] > 0.6
        shards = list((sharded := fully_shard(toys.Brightest())).parameters())
        assert Engine().evaluate(sharded, toys.images()).metrics["accuracy"] > 0.6
        assert list(map(id, sharded.parameters())) == list(map(id, shards))
        assert torch.distributed.is_initialized()
    finally:
        torch.distributed.destroy_process_group()


def test_6_float32_means_float32(tf32_on, device):
    seen, backends = set(), torch.backends

    class Watching(toys.Brightest):
        def forward(self, x):
            switches = (
                (backends.cudnn.conv, backends.cuda.matmul)
                if x.is_cuda
                else (backends.mkldnn.conv, backends.mkldnn.matmul)
            )
            flags = [switch.fp32_precision not in ("none", "ieee") for switch in switches]
            seen.add((*flags, self.mix(x).dtype))
            return super().forward(x)

    with torch.autocast(device, torch.bfloat16):
        Engine(device).evaluate(Watching().half(), toys.images())
    assert seen == {(False, False, torch.float32)}
    assert Engine(device, dtype="bfloat16").evaluate(Watching(), toys.images()).settings["dtype"] == "bfloat16"
    assert (False, False, torch.bfloat16) in seen


def test_7_class_order_is_never_guessed(tmp_path):
    toys.write_folder(tmp_path)
    with pytest.raises(InputError, match="--classes blue,green,red"):
        Engine().evaluate(toys.Brightest(), tmp_path)
    assert Engine().evaluate(Model(toys.Brightest(), classes=toys.NAMES), tmp_path).metrics["accuracy"] > 0.7


def test_8_batches_are_let_go_and_samples_load_lazily(monkeypatch):
    from assay.data import loader

    alive, most = [], []
    monkeypatch.setattr(loader, "send", lambda x, device: alive.extend([weakref.ref(x)] * (x.ndim == 4)) or x)

    def counting(x):
        most.append(sum(reference() is not None for reference in alive))
        return 9 * x.mean((2, 3))

    gc.collect()
    result = Engine("cpu", batch_size=2).sweep(Model(counting, mean=0, std=1), toys.images(80), {"occlusion": [0.1]})
    assert len(alive) == 2 + 40 and max(most) <= 5
    assert "samples" not in vars(result) and len(result.samples) == 160


def test_8_out_of_memory_halves_the_batch():
    class Small(toys.Brightest):
        def forward(self, x):
            if len(x) > 5 and x.min() == 0:
                raise torch.OutOfMemoryError("out of memory")
            return super().forward(x)

    result = Engine(batch_size=16).sweep(Small(), toys.images())
    assert result.settings["batch_size"] == 4
    pd.testing.assert_frame_equal(result.table, Engine().sweep(toys.Brightest(), toys.images()).table)
