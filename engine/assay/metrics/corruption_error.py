"""ImageNet-C's corruption errors, which are relative to AlexNet's (Hendrycks and Dietterich, 2019)."""

from typing import Any

ALEXNET_CLEAN = 0.4348
ALEXNET = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
"""Its top-1 error on each of the 15 common corruptions, averaged over the five severities."""


def corruption_error(name: str, error: Any) -> Any:
    return error / ALEXNET[name]


def relative_corruption_error(name: str, error: Any, clean_error: Any) -> Any:
    return (error - clean_error) / (ALEXNET[name] - ALEXNET_CLEAN)
