"""Everything that a sweep can apply."""

import pandas as pd

from assay.perturb.catalogue import PERTURBATIONS, SUITES


def catalogue() -> pd.DataFrame:
    rows = [
        (name, scale.unit, list(scale.severities), *scale.limits, [suite for suite in SUITES if name in SUITES[suite]])
        for name, scale in PERTURBATIONS.items()
    ]
    return pd.DataFrame(rows, columns=["name", "unit", "severities", "least", "most", "suites"])
