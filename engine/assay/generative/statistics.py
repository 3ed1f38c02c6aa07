"""Feature arrays, and saved FID statistics. docs/fid.md describes the format."""

import json
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from assay.core.behaviour import Behaviour
from assay.core.errors import InputError, listing
from assay.core.pixels import as_tensor
from assay.data.sources.array_files import FAILURES

FORMAT = 1
ENOUGH = 10_000
"""Below this many samples, FID's upward bias is flagged."""

_TEXTS = ("network", "weights", "resize")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What made a set's features: a network, the hash of its weights if there is one, and what was done to images.

    `behaviour` is what the network gave on fixed images, if that is known.
    """

    network: str
    weights: str
    resize: str
    behaviour: Behaviour | None = None

    def differs(self, other: "Origin") -> str | None:
        """The option by which two sets' features are unlike, if they are."""
        hashed = self.weights and other.weights
        if self.weights != other.weights if hashed else self.network != other.network:
            return "network"
        if self.resize != other.resize:
            return "resize"
        return "network" if self.behaviour and other.behaviour and not self.behaviour.matches(other.behaviour) else None


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """A mean and an unbiased covariance. Other tools' files record neither `count` nor `origin`."""

    mean: np.ndarray
    covariance: np.ndarray
    count: int | None
    origin: Origin | None

    def write(self, file: IO[bytes]) -> None:
        origin = self.origin or Origin(network="", weights="", resize="")
        about: dict[str, Any] = {name: getattr(origin, name) for name in _TEXTS} | {"count": self.count}
        about |= {"behaviour": json.dumps(origin.behaviour.as_json())} if origin.behaviour else {}
        np.savez(file, mu=self.mean, sigma=self.covariance, format=FORMAT, **about)


def _check_moments(path: Path, mean: np.ndarray, covariance: np.ndarray) -> None:
    if mean.ndim != 1 or not len(mean) or covariance.shape != mean.shape * 2:
        raise InputError(f"{path}: mu and sigma need the shapes (d,) and (d, d), not {mean.shape}, {covariance.shape}.")
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise InputError(f"{path} holds NaN or infinite values, as the statistics of a single image do.")
    variances = covariance.diagonal()
    slack = 1e-4 * np.abs(variances).max()
    spreads = np.sqrt(np.abs(variances))
    too_large = (np.abs(covariance) > np.outer(spreads, spreads) + slack).any()
    if variances.min() < -slack or too_large or np.abs(covariance - covariance.T).max() > slack:
        raise InputError(f"{path}: sigma is not a covariance matrix.")


def _axes(archive: zipfile.ZipFile, name: str) -> int:
    with archive.open(name) as file:
        np.lib.format.read_magic(file)
        return len(np.lib.format.read_array_header_1_0(file)[0])


def read_statistics(path: Path) -> Statistics | None:
    """Assay's statistics, or pytorch-fid's ``mu`` and ``sigma``. None if the file holds images instead."""
    try:
        with np.load(path, allow_pickle=False) as file:
            if not {"mu", "sigma"} <= set(file):
                if any(_axes(file.zip, name) > 2 for name in file.zip.namelist()):
                    return None
                raise InputError(f"{path} must hold the arrays mu and sigma; it holds {listing(file) or 'nothing'}.")
            if (version := file["format"].item() if "format" in file else None) not in (None, FORMAT):
                raise InputError(f"{path} has format {version!r}; this Assay reads format {FORMAT}. Upgrade it.")
            mean, covariance = file["mu"].astype(np.float64), file["sigma"].astype(np.float64)
            about = {name: str(file[name]) for name in _TEXTS} if version else {}
            probed = Behaviour.from_json(json.loads(str(file["behaviour"]))) if about and "behaviour" in file else None
            count = int(file["count"]) if version else None
    except InputError:
        raise
    except (*FAILURES, KeyError) as error:
        raise InputError(f"Cannot read the statistics in {path}: {error}") from error
    _check_moments(path, mean, covariance)
    origin = Origin(behaviour=probed, **about) if about.get("network") else None
    return Statistics(mean=mean, covariance=covariance, count=count, origin=origin)


def as_features(rows: Any) -> torch.Tensor:
    """Some rows of a user's array as float32 or float64, to be read only. Where they are so already, it is no copy."""
    if isinstance(rows, np.ndarray):
        if rows.dtype.kind not in "buif":
            raise InputError(f"Features must be real numbers, not {rows.dtype}.")
        with warnings.catch_warnings(action="ignore"):  # torch warns of a read-only array, such as a mapped file.
            rows = torch.from_numpy(np.require(rows, rows.dtype.newbyteorder("="), "C"))
    features = as_tensor(rows)
    if features.is_complex():
        raise InputError(f"Features must be real numbers, not {features.dtype}.")
    return features.float() if features.dtype == torch.float32 or features.itemsize < 4 else features.double()
