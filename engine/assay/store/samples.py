"""A result's per-sample table, put together only when it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfile
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from assay.store.parts import write_groups

_GROUP_ROWS, _GROUP_BYTES = 2**15, 2**25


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


class _Tables(ABC):
    @abstractmethod
    def _tables(self) -> Iterator[pa.Table]: ...

    def frame(self) -> pd.DataFrame:
        return pa.concat_tables([pa.table({}), *self._tables()], promote_options="default").to_pandas()

    def write(self, path: Path) -> None:
        write_groups(
            path,
            self._tables(),
            pa.unify_schemas([pa.schema([]), *(table.schema for table in self._tables())]),
            min([_GROUP_ROWS, *(1 + _GROUP_BYTES * len(table) // (1 + table.nbytes) for table in self._tables())]),
        )


@dataclass(frozen=True)
class RecordedSamples(_Tables):
    """Each condition's `records`, beside the columns that all conditions share and the values that name each one."""

    shared: pa.Table
    names: Sequence[Mapping[str, Any]]
    records: Sequence[pa.Table]

    def _tables(self) -> Iterator[pa.Table]:
        for names, records in zip(self.names, self.records, strict=True):
            columns = dict(zip(self.shared.column_names, self.shared.columns, strict=True))
            columns |= {name: pa.repeat(value, len(records)) for name, value in names.items()}
            own = (name for name in records.column_names if name != "sample" and not name.startswith("_"))
            yield pa.table(columns | {name: records[name] for name in own})


@dataclass(frozen=True)
class JoinedSamples(_Tables):
    """Several models' samples, one below the other."""

    parts: Sequence[RecordedSamples]

    def _tables(self) -> Iterator[pa.Table]:
        return (table for part in self.parts for table in part._tables())
