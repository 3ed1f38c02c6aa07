"""Everything that a sweep can apply, by name: perturbations, attacks, users' own functions, and suites."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from assay.attacks.catalogue import ATTACKS
from assay.core.errors import InputError
from assay.core.fingerprint import checksum
from assay.core.pixels import to_float
from assay.core.preprocessing import Preprocessing
from assay.data.decode.images import read_image
from assay.data.headers import Unreadable
from assay.data.sources.folders import open_folder
from assay.metrics.corruption_error import ALEXNET
from assay.perturb.base import Distortion, Perturbation, unshared
from assay.perturb.catalogue import PERTURBATIONS
from assay.perturb.custom import UserFunction
from assay.perturb.frost import frost

Members = Mapping[str, tuple[float, ...] | None]
"""A suite's names, each with the strengths that it takes there if they are not its usual ones."""


def _usual(*names: str) -> dict[str, tuple[float, ...] | None]:
    return dict.fromkeys(names)


_QUICK = _usual("gaussian_noise", "salt_and_pepper", "occlusion")
_RESOLUTION = {"gaussian_blur": (0.5, 1, 1.5, 2, 3), "low_resolution": None}
_GAMMA = _usual("gamma_dark", "gamma_bright")
_DISPLAY = _usual("window_shift", "window_width") | _GAMMA

SUITES: dict[str, Members] = {
    "quick": _QUICK,
    "imagenet-c": _usual(*ALEXNET),
    "imagenet-c-extra": _usual("speckle_noise", "gaussian_blur", "spatter", "saturate"),
    "geometric": _usual("rotate", "translate", "scale", "shear"),
    "adversarial": _usual("fgsm", "pgd", "auto", "pgd_targeted"),
    "safety": _QUICK | _usual("gaussian_blur", "pgd", "pgd_targeted"),
    "ct": {
        "low_dose": None,
        "gaussian_noise": (0.04, 0.08, 0.12, 0.16, 0.2),
        **_RESOLUTION,
        "thick_slices": None,
        **_DISPLAY,
    },
    "xray": {
        "shot_noise": (60, 25, 18, 10, 5),
        "gaussian_noise": (0.04, 0.08, 0.12, 0.18, 0.26),
        **_RESOLUTION,
        "motion_blur": None,
        "jpeg_compression": (50, 30, 15, 10, 7),
        **_DISPLAY,
    },
    "mri": {
        **_usual("rician_noise", "bias_field", "ghosting", "patient_motion"),
        **_RESOLUTION,
        "thick_slices": None,
        **_GAMMA,
    },
}

_REGISTERED: dict[str, Perturbation] = {}


def _data_of(function: Callable[..., Any]) -> str | None:
    """A hash of the data that a user's function holds or names. What it computes is probed when a run begins."""
    named = (
        inspect.getclosurevars(function).globals if inspect.isfunction(function) else getattr(function, "__dict__", {})
    )
    return checksum((function, dict(named)))


def register(
    name: str,
    function: Callable[..., Any] | None = None,
    *,
    severities: Sequence[float],
    unit: str = "strength",
    limits: tuple[float, float] = (-math.inf, math.inf),
    identity: float | None = None,
) -> Any:
    """Add a perturbation of your own, for every Engine in this process. Also works as a decorator.

    Args:
        name: Lower-case letters, digits and underscores. Registering a name again replaces it.
        function: ``function(images, strength)`` takes (n, c, h, w) float32 in [0, 1] and returns the same shape.
            If it has a parameter called `draws`, ``draws.normal(*shape)`` and ``draws.uniform(*shape)`` give it
            (n, *shape) random numbers that depend on each sample's key alone.
        severities: The strengths of severities 1, 2 and so on.
        unit: What a strength measures, for the report.
        limits: The least and the greatest strength.
        identity: The strength that changes nothing, if there is one.

    Example:
        >>> _ = register("gamma", lambda images, power: images**power, severities=[1.2, 1.5, 2, 3, 4], identity=1)
    """
    if function is None:
        return lambda given: register(name, given, severities=severities, unit=unit, limits=limits, identity=identity)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"A perturbation's name takes lower-case letters, digits and underscores, not {name!r}.")
    if name in (*PERTURBATIONS, *ATTACKS, *SUITES, "clean", "worst_case", "worst_case_l2"):
        raise InputError(f"The name {name!r} is Assay's own. Choose another.")
    if not len(severities) or len(set(severities)) < len(severities):
        raise InputError(f"{name} needs at least one severity, and all of them different.")
    entry = Perturbation(
        name=name,
        unit=unit,
        limits=limits,
        identity=identity,
        function=unshared(UserFunction(name, function)),
        volumes=True,
        is_registered=True,
    )
    _REGISTERED[name] = replace(entry, severities=tuple(map(entry.checked, severities)), version=_data_of(function))
    return function


@cache
def _own_frost(folder: Path, files: str) -> Perturbation:
    source, textures = open_folder(folder, "all"), []
    for index in range(len(source)):
        try:
            textures.append(to_float(read_image(source.root / source.ids[index], Preprocessing())).expand(3, -1, -1))
        except Unreadable as error:
            raise InputError(f"The frost texture {source.shown_path(index)} cannot be read: {error}.") from error
    return frost(textures)


def known(frost_textures: Path | None) -> dict[str, Distortion]:
    entries: dict[str, Distortion] = {**PERTURBATIONS, **ATTACKS, **_REGISTERED}
    if frost_textures:
        entries["frost"] = _own_frost(frost_textures, open_folder(frost_textures, "all").content_digest())
    return entries
