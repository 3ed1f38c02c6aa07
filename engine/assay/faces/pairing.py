"""Which measured faces go into which test set, and with which source."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from assay.faces import formulas


def _in_turns(pool: pd.DataFrame) -> pd.DataFrame:
    """Each person's first face, then each one's second, so that a set holds as many people as it can."""
    return pool.loc[pool.groupby("person").cumcount().sort_values(kind="stable").index]


def _with_strangers(pool: pd.DataFrame) -> pd.Series:
    """Each template's source is the next face in the pool that is someone else's."""
    pool = _in_turns(pool)
    people = pool["person"].tolist() * 2
    if len(set(people)) < 2:
        return pd.Series(dtype=np.int64)
    following = [0] * len(people)
    for at in reversed(range(len(people) - 1)):
        following[at] = at + 1 if people[at + 1] != people[at] else following[at + 1]
    return pd.Series(pool.index[np.array(following[: len(pool)]) % len(pool)], pool.index)


def _with_themselves(templates: pd.DataFrame, plain: pd.DataFrame) -> pd.Series:
    """Each template's source is the most frontal of the same person's other plain faces, if there is one."""
    frontal = plain.loc[(plain["yaw"].abs() + plain["pitch"].abs()).sort_values(kind="stable").index]
    best = {person: own.index[:2].tolist() for person, own in frontal.groupby("person")}
    others = {at: [own for own in best.get(person, ()) if own != at] for at, person in templates["person"].items()}
    return pd.Series({at: own[0] for at, own in others.items() if own}, dtype=np.int64)


def choose(faces: pd.DataFrame, draws: np.ndarray, sizes: Mapping[str, int], occluders: bool) -> pd.DataFrame:
    """Rows of ``set``, ``source`` and ``template``, as positions in `faces`, and whether to add an ``occluder``.

    Faces are taken in the order of `draws`.
    """
    faces = faces.assign(draw=draws).sort_values(["draw", "path"]).query("faces == 1")
    extreme = formulas.is_extreme(faces["yaw"], faces["pitch"])
    covered = ~extreme & (faces["covered"] >= formulas.COVERED)
    plain = faces[~extreme & ~covered]
    sources = {
        "natural": _with_strangers(plain[plain["side"] >= formulas.NATURAL_SIDES[0]]),
        "high_res": _with_strangers(plain[plain["side"] >= formulas.HIGH_RES_SIDE]),
        "occlusion": _with_themselves(pd.concat(map(_in_turns, [faces[covered], *[plain] * occluders])), plain),
        "pose": _with_themselves(_in_turns(faces[extreme]), plain),
    }
    rows = [
        (name, source, template, name == "occlusion" and not covered[template])
        for name, own in sources.items()
        for template, source in own.head(sizes[name]).items()
    ]
    return pd.DataFrame(rows, columns=["set", "source", "template", "occluder"])
