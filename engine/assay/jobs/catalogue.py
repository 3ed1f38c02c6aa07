"""`Engine.catalogue`: every perturbation and attack, as a table."""

import pandas as pd

from assay.runner.catalogue import SUITES, known


def catalogue() -> pd.DataFrame:
    rows = [
        (name, own.unit, list(own.severities), *own.limits, [suite for suite in SUITES if name in SUITES[suite]])
        for name, own in known(None).items()
    ]
    return pd.DataFrame(rows, columns=["name", "unit", "severities", "least", "most", "suites"])
