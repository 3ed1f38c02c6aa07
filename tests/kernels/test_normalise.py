import pytest
import torch

from assay_kernels import noise, occlusion
from assay_kernels.normalise import InputFormat, normalise
from tests.kernels.reference import random_pixels


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("channels", "scales"), [(3, 3), (1, 3), (1, 1), (4, 4)])
def test_it_is_a_multiply_add(device, dtype, channels_last, channels, scales):
    pixels = torch.tensor(random_pixels((2, channels, 13, 7), dtype), device=device)
    scale, shift = torch.linspace(0.5, 2, scales, device=device), torch.linspace(-1, 1, scales, device=device)
    got = normalise(pixels, InputFormat(scale, shift, channels_last))
    torch.testing.assert_close(got, pixels * scale[:, None, None] + shift[:, None, None])
    assert got.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def test_gradients_flow():
    pixels, scale = torch.rand(2, 3, 4, 4, requires_grad=True), torch.tensor([1.0, 2.0, 3.0])
    normalise(pixels, InputFormat(scale, scale, True)).sum().backward()
    assert pixels.grad[1, :, 2, 3].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("kernel", "strength"),
    [
        (noise.gaussian_noise, 0.2),
        (noise.gaussian_noise, 0),
        (noise.shot_noise, 5),
        (noise.impulse_noise, 0.2),
        (noise.salt_and_pepper, 0.2),
        (occlusion.occlusion, 0.3),
        (occlusion.occlusion, 0),
    ],
)
@pytest.mark.parametrize(
    ("shape", "dtype", "scales", "channels_last"),
    [
        ((2, 3, 47, 51), "uint8", 3, True),
        ((2, 3, 5, 7), "float32", 3, False),
        ((2, 1, 5, 7), "uint8", 3, True),
        ((1, 1, 1, 1), "float32", 3, False),
        ((2, 2, 3, 5, 7), "float32", 2, True),
    ],
)
def test_fusing_it_with_a_perturbation_changes_nothing(body, kernel, strength, shape, dtype, scales, channels_last):
    pixels, keys = torch.tensor(random_pixels(shape, dtype), device=body), torch.arange(shape[0], device=body)
    input_format = InputFormat(*(torch.linspace(start, 2, scales, device=body) for start in (0.5, -1)), channels_last)
    fused, apart = kernel(pixels, strength, keys, 7, input_format), kernel(pixels, strength, keys, 7)
    assert strength or torch.equal(apart, pixels)
    scale, shift = (values.view(-1, *[1] * (len(shape) - 2)) for values in input_format[:2])
    torch.testing.assert_close(fused, apart * scale + shift)
    assert fused.is_contiguous(memory_format=input_format.layout(pixels))
