"""Reading a plan's TOML file into cells: one sweep for each model, data set and set of perturbations."""

import dataclasses
import itertools
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, check_choice
from assay.data.options import Data
from assay.models.options import Model
from assay.runner.options import RunOptions

_SECTIONS = ("out", "models", "data", "perturbations", "sweep", "engine", "together")
_ENGINE = ("seed", "dtype", "loader", "compile", "batch_size")
_PATHS = ("weights", "root", "annotations", "clean", "masks", "metadata")
_LIBRARIES = ("timm:", "torchvision:", "hf:")


@dataclass(frozen=True)
class Cell:
    model: str
    data: str
    perturbations: str

    def __str__(self) -> str:
        return f"{self.model}/{self.data}/{self.perturbations}"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`together` is the most models that are loaded at once, to share their batches."""

    name: str
    out: Path
    models: dict[str, Model]
    data: dict[str, Data]
    perturbations: dict[str, Any]
    sweep: dict[str, Any]
    engine: dict[str, Any]
    together: int

    def cells(self, shard: tuple[int, int]) -> list[Cell]:
        """The cells of one shard, given as (index, count). Cells that can share their batches are kept together."""
        product = itertools.product(self.data, self.perturbations, self.models)
        cells, (index, count) = [Cell(model, data, chosen) for data, chosen, model in product], shard
        if not 0 <= index < count:
            raise InputError(
                f"Shards are numbered from 0 to one less than their count, so there is no {index}/{count}."
            )
        return cells[len(cells) * index // count : len(cells) * (index + 1) // count]


def _table(given: Any, section: str, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise InputError(f"{section} must be a table of options, not {given!r}.")
    for key in given:
        check_choice(f"key in {section}:", key, keys)
    return dict(given)


def _named(given: Any, section: str) -> dict[str, Any]:
    """A section's entries by name. A list's entries are named after their text. Each name must suit a folder."""
    entries = [given] if isinstance(given, str) else given
    if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
        pairs = [(re.sub(r"[^\w.+-]+", "_", entry).strip("._"), entry) for entry in entries]
    else:
        pairs = list(entries.items()) if isinstance(entries, Mapping) else []
    if not pairs:
        raise InputError(f"The plan needs a table [{section}] of NAME = ..., or a list of texts.")
    if bad := [name for name, _ in pairs if not re.fullmatch(r"\w[\w.+-]{0,99}", name)]:
        raise InputError(f"{bad[0]!r} in [{section}] cannot name a folder. Use letters, digits, _ . + and -.")
    if len({name.casefold() for name, _ in pairs}) < len(pairs):
        raise InputError(f"Two names in [{section}] would share a folder.")
    return dict(pairs)


def _options(kind: Any, key: str, entry: Any, section: str, folder: Path) -> Any:
    """A `Model` or `Data`, from its spec or path alone, or from a table that has that under `key`."""
    _, *names = (field.name for field in dataclasses.fields(kind))
    options = _table({key: entry} if isinstance(entry, str) else entry, section, [key, *names])
    if not isinstance(main := options.pop(key, None), str):
        raise InputError(f'{section} needs {key} = "...".')
    options |= {name: folder / Path(str(options[name])).expanduser() for name in _PATHS if name in options}
    return kind(main if main.startswith(_LIBRARIES) else str(folder / Path(main).expanduser()), **options)


def read_plan(path: Path) -> Plan:
    """Paths in the file start from its folder."""
    try:
        plan = _table(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.name, _SECTIONS)
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"Cannot read the plan {path}: {error}") from error
    chosen, folder, together = plan.get("perturbations", "quick"), path.parent, plan.get("together", 8)
    if not isinstance(together, int) or together < 1:
        raise InputError(f"together must be a positive whole number, not {together!r}.")
    models, data = _named(plan.get("models"), "models"), _named(plan.get("data"), "data")
    return Plan(
        name=path.stem,
        out=folder / Path(str(plan.get("out", f"runs/{path.stem}"))).expanduser(),
        models={name: _options(Model, "spec", entry, f"models.{name}", folder) for name, entry in models.items()},
        data={name: _options(Data, "path", entry, f"data.{name}", folder) for name, entry in data.items()},
        perturbations=_named(chosen, "perturbations"),
        sweep=_table(plan.get("sweep", {}), "[sweep]", [option.name for option in dataclasses.fields(RunOptions)]),
        engine=_table(plan.get("engine", {}), "[engine]", _ENGINE),
        together=together,
    )
