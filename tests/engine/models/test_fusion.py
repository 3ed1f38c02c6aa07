"""A traced and fused model gives the module's own outputs, on other images than it was traced with."""

import pytest
import timm
import torch
from torch import nn

from assay.models import speedups
from assay.models.fusion import fuse_convolutions
from assay.models.tracing import trace
from assay.runner.isolation import isolated
from tests.conftest import slow


@pytest.fixture(autouse=True)
def as_in_a_job(device):
    with isolated(torch.empty(0, device=device).device):
        torch.manual_seed(0)
        yield


def fused(module, device, shape=(2, 3, 32, 32)):
    first, second = torch.randn(2, *shape).to(device)
    traced = trace(module.to(device).eval(), first)
    count = fuse_convolutions(traced)
    torch.testing.assert_close(traced(second.clone()), module(second.clone()), atol=1e-4, rtol=1e-4)
    return count, {str(node.target).split(".")[1] for node in traced.graph.nodes if "aten." in str(node.target)}


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", slow("mobilenetv3_small_050"), slow("resnet18")])
@pytest.mark.parametrize("is_folded", [False, True])
def test_every_convolution_of_a_usual_network_takes_its_epilogue(name, is_folded, device):
    module, images = timm.create_model(name), torch.randn(8, 3, 32, 32)
    with torch.enable_grad():
        torch.optim.swa_utils.update_bn([images], module)
    module = speedups.folded(module.eval(), lambda replica: replica(images)) if is_folded else module
    count, left = fused(module, device)
    assert count == sum(isinstance(layer, nn.Conv2d) for layer in module.modules())
    assert not left & {
        "convolution",
        "native_batch_norm",
        "cudnn_batch_norm",
        "relu_",
        "silu_",
        "hardswish_",
        "add",
        "add_",
    }


def test_a_bias_that_is_added_afterwards_is_taken_too(device):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, affine=False), nn.ReLU6(), nn.Conv2d(8, 4, 1))
    module.to(device)[1].running_mean += 1
    count, left = fused(speedups.with_exact_biases(module, module), device)
    assert count == 2 and left <= {"empty"}


class Block(nn.Module):
    def __init__(self, wiring):
        super().__init__()
        self.convolution, self.wiring = nn.Conv2d(3, 3, 3, padding=1), wiring

    def forward(self, x):
        return self.wiring(self.convolution, x)


def adds_to_a_view(convolution, x):
    x[:].add_(convolution(x))
    return x


WIRINGS = {
    "the output is used twice": lambda convolution, x: (y := convolution(x)).relu() - y,
    "the input changes before the sum": lambda convolution, x: (convolution(x) + x.mul_(2)).relu(),
    "the residual changes before the activation": lambda convolution, x: [convolution(x) + x, x.zero_()][0].relu(),
    "a scaled residual": lambda convolution, x: torch.add(convolution(x), x, alpha=3),
    "a residual that is broadcast": lambda convolution, x: convolution(x) + x[:, :1],
    "a number is added": lambda convolution, x: (convolution(x) + 1).relu(),
    "added to itself": lambda convolution, x: (y := convolution(x)) + y,
    "other limits than ReLU6's": lambda convolution, x: nn.functional.hardtanh(convolution(x), 0, 0.5),
    "an operation with several results": lambda convolution, x: convolution(x).max(dim=1).values,
    "the sum is written to a view": adds_to_a_view,
}


@pytest.mark.parametrize("wiring", WIRINGS)
def test_unusual_wiring_keeps_its_outputs(wiring, device):
    fused(Block(WIRINGS[wiring]), device)


def test_a_model_that_reads_a_value_is_not_traced(device):
    assert trace(lambda x: x if x.max() > 0 else -x, torch.ones(2, 3, device=device)) is None


def test_nor_is_one_that_sends_a_single_number_elsewhere():
    assert trace(lambda x: x * len(x.max().to("meta").shape), torch.ones(2, 3)) is None
