"""The numbers that stand for samples and patients in a medical run. Nothing here loads torch."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from assay.data.paths import plain_header

PEOPLE = [
    person + kind
    for person in ("patient", "subject", "subj", "participant")
    for kind in ("", "id", "uid", "no", "nr", "num", "number", "code", "name")
] + ["mrn", "pid", "ptid", "patid"]
"""The plain headers of columns whose values stand for people."""


def sample_pseudonyms(places: np.ndarray) -> np.ndarray:
    """From places in the data, which count from 0: only someone who has the data can undo them."""
    return np.char.mod("sample-%06d", places + 1).astype(object)


def group_pseudonyms(groups: np.ndarray) -> np.ndarray:
    """Groups are numbered in the order in which they first appear."""
    return np.char.mod("group-%05d", pd.factorize(groups)[0] + 1)


def pseudonymised_strata(strata: Mapping[str, np.ndarray], groups: np.ndarray | None) -> dict[str, np.ndarray]:
    """The columns to break results down by, with pseudonyms in those whose values stand for patients."""

    def names_people(name: str, values: np.ndarray) -> bool:
        is_grouping = groups is not None and np.array_equal(pd.factorize(values)[0], pd.factorize(groups)[0])
        return is_grouping or plain_header(name) in PEOPLE

    return {name: group_pseudonyms(own) if names_people(name, own) else own for name, own in strata.items()}
