"""A result's per-sample table, put together only when it is asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfile
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from assay.results.records import write_groups

_GROUP_ROWS = 2**15


class Samples(Protocol):
    def frame(self) -> pd.DataFrame: ...

    def write(self, path: Path) -> None: ...


@dataclass(frozen=True)
class SavedSamples:
    path: Path

    def frame(self) -> pd.DataFrame:
        return pd.read_parquet(self.path)

    def write(self, path: Path) -> None:
        copyfile(self.path, path)


@dataclass(frozen=True)
class RecordedSamples:
    """Each condition's `records`, beside the columns that all conditions share and the values that name each one."""

    shared: pa.Table
    names: Sequence[Mapping[str, Any]]
    records: Sequence[pa.Table]

    def _tables(self) -> Iterator[pa.Table]:
        for names, records in zip(self.names, self.records, strict=True):
            columns = dict(zip(self.shared.column_names, self.shared.columns, strict=True))
            columns |= {name: pa.repeat(value, len(records)) for name, value in names.items()}
            yield pa.table(columns | {name: records[name] for name in records.column_names if name != "sample"})

    def frame(self) -> pd.DataFrame:
        return pa.concat_tables(self._tables(), promote_options="default").to_pandas()

    def write(self, path: Path) -> None:
        write_groups(path, self._tables(), pa.unify_schemas([table.schema for table in self._tables()]), _GROUP_ROWS)
