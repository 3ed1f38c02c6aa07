"""`Engine.names`: the key to a data set's pseudonyms."""

from dataclasses import replace
from typing import Any

import pandas as pd

from assay.data.options import as_data
from assay.data.sources.registry import open_source


def names(data: Any) -> pd.DataFrame:
    source = open_source(replace(as_data(data), pseudonymise=True))
    table = pd.DataFrame({"id": source.shown_ids, "sample": replace(source, pseudonymise=False).shown_ids})
    return table if source.groups is None else table.assign(group=source.shown_groups, group_name=source.groups)
