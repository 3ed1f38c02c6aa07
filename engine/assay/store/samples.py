"""A result's per-sample table, put together only when it is asked for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import copyfile
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from assay.store.files import atomic
from assay.store.outcomes import OUTCOMES, HeldOutcomes, Outcomes, is_public, read_outcomes, write_outcomes
from assay.store.parts import write_groups

_GROUP_ROWS, _GROUP_BYTES = 2**15, 2**25


class Samples(Protocol):
    def frame(self) -> pd.DataFrame: ...

    def outcomes(self) -> Sequence[Outcomes]:
        """What pairs the run with another, for each of its models. Some jobs keep none."""

    def write(self, path: Path) -> None:
        """Write the table there, and any outcomes beside it."""


@dataclass(frozen=True)
class SavedSamples:
    path: Path

    def frame(self) -> pd.DataFrame:
        return pd.read_parquet(self.path)

    def outcomes(self) -> Sequence[Outcomes]:
        return read_outcomes(self.path)

    def write(self, path: Path) -> None:
        copyfile(self.path, path)
        if (outcomes := self.path.with_name(OUTCOMES)).is_file():
            with atomic(path.with_name(OUTCOMES)) as unfinished:
                copyfile(outcomes, unfinished)


class _Tables(ABC):
    @abstractmethod
    def _tables(self) -> Iterator[pa.Table]: ...

    def _records(self) -> Sequence[pa.Table]:
        """The records that the tables are made of, in the same order."""
        return []

    def outcomes(self) -> Sequence[HeldOutcomes]:
        return []

    def frame(self) -> pd.DataFrame:
        return pa.concat_tables([pa.table({}), *self._tables()], promote_options="default").to_pandas()

    def write(self, path: Path) -> None:
        write_groups(
            path,
            self._tables(),
            pa.unify_schemas([pa.schema([]), *(table.schema for table in self._tables())]),
            min([_GROUP_ROWS, *(1 + _GROUP_BYTES * len(table) // (1 + table.nbytes) for table in self._tables())]),
        )
        if outcomes := self.outcomes():
            with atomic(path.with_name(OUTCOMES)) as unfinished:
                write_outcomes(unfinished, outcomes, self._records())


@dataclass(frozen=True)
class ListedSamples(_Tables):
    """Tables that are whole already, one after another."""

    tables: Sequence[pa.Table]

    def _tables(self) -> Iterator[pa.Table]:
        return iter(self.tables)


@dataclass(frozen=True)
class RecordedSamples(_Tables):
    """Each condition's `records`, beside the columns that all conditions share and the values that name each one."""

    shared: pa.Table
    names: Sequence[Mapping[str, Any]]
    records: Sequence[pa.Table]
    find_outcomes: Callable[[], HeldOutcomes] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"find_outcomes": self.find_outcomes and partial(copy, self.find_outcomes())}

    def outcomes(self) -> Sequence[HeldOutcomes]:
        return [self.find_outcomes()] if self.find_outcomes else []

    def _records(self) -> Sequence[pa.Table]:
        return self.records

    def _tables(self) -> Iterator[pa.Table]:
        for names, records in zip(self.names, self.records, strict=True):
            columns = dict(zip(self.shared.column_names, self.shared.columns, strict=True))
            columns |= {name: pa.repeat(value, len(records)) for name, value in names.items()}
            own = filter(is_public, records.column_names)
            yield pa.table(columns | {name: records[name] for name in own})


@dataclass(frozen=True)
class JoinedSamples(_Tables):
    """Several models' samples, one below the other."""

    parts: Sequence[RecordedSamples]

    def outcomes(self) -> Sequence[HeldOutcomes]:
        return [own for part in self.parts for own in part.outcomes()]

    def _records(self) -> Sequence[pa.Table]:
        return [own for part in self.parts for own in part.records]

    def _tables(self) -> Iterator[pa.Table]:
        return (table for part in self.parts for table in part._tables())
