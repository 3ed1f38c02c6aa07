"""Running a Python file that the user names, apart from every other one.

A script can import the modules beside it, as it could if Python ran it. Those are in `sys.modules` only while the
script's code runs, so two scripts may each have a ``utils.py`` of their own, and so may the program that calls Assay.
"""

import importlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.errors import InputError, unknown
from assay.core.hashing import file_digest, key_of

_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_NEVER_HIDDEN = ("__main__", "assay", "assay_kernels")


def _folder_of(module: object) -> Path | None:
    """The entry of `sys.path` in which a top-level module or package of the user's was found."""
    spec = getattr(module, "__spec__", None)
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return Path(place).resolve().parent if place and not place.startswith(_LIBRARY_FOLDERS) else None


def _with_submodules(packages: set[str]) -> dict[str, ModuleType]:
    modules = sys.modules.copy() if packages else {}
    return {name: module for name, module in modules.items() if name.partition(".")[0] in packages}


@dataclass
class Script:
    """A file, with the folders that it imports from and the modules that it has imported from them."""

    path: Path
    folders: list[str]
    modules: dict[str, ModuleType] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    """The hashes of those modules' files, at the time when they were imported."""
    shadowed: set[str] = field(default_factory=set)

    def is_stale(self) -> bool:
        return any(not Path(file).is_file() or file_digest(file) != own for file, own in self.digests.items())

    def find_shadowed(self) -> set[str]:
        """The program's own packages that have the name of one of the script's."""
        entries = (entry for entry in self.path.parent.iterdir() if entry.stem in sys.modules)
        names = {entry.stem for entry in entries if entry.suffix == ".py" or any(entry.glob("*.py"))}
        places = {name: _folder_of(sys.modules[name]) for name in names}
        return {name for name, place in places.items() if place not in (None, self.path.parent)} - set(_NEVER_HIDDEN)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within the block, imports find this script's neighbours and no other's."""
        hidden = _with_submodules(self.shadowed | (self.modules.keys() & sys.modules.keys()))
        path, bytecode = sys.path.copy(), sys.dont_write_bytecode
        for name in hidden:
            del sys.modules[name]
        before = set(sys.modules)
        sys.modules.update(self.modules)
        sys.path[:0] = self.folders
        sys.dont_write_bytecode = True  # Cached bytecode would miss an edit of the same length in the same second.
        try:
            yield
        finally:
            added = (str(Path(entry).resolve()) for entry in sys.path if entry not in path)
            self.folders = list(dict.fromkeys([*added, *self.folders]))
            new = (name for name in sys.modules.keys() - before if "." not in name and name not in _NEVER_HIDDEN)
            own = {name for name in new if name in self.modules or str(_folder_of(sys.modules[name])) in self.folders}
            self.modules = _with_submodules(own)
            for name in self.modules:
                if (file := getattr(sys.modules.pop(name), "__file__", None)) and file not in self.digests:
                    self.digests[file] = file_digest(file)
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, bytecode


_SCRIPTS: dict[Path, Script] = {}
"""The scripts so far. Their modules are imported again only after an edit, since many cannot be imported twice."""


def _script(file: Path) -> Script:
    if not (path := file.expanduser().resolve()).is_file():
        raise InputError(f"The Python file {file} does not exist.")
    if path not in _SCRIPTS or _SCRIPTS[path].is_stale():
        _SCRIPTS[path] = Script(path, [str(path.parent)])
    importlib.invalidate_caches()
    _SCRIPTS[path].shadowed = _SCRIPTS[path].find_shadowed()
    return _SCRIPTS[path]


@contextmanager
def user_script(file: Path) -> Iterator[tuple[ModuleType, Script]]:
    """Run a file, which stays `active` within the block. Its errors there are bad input."""
    script, name = _script(file), f"assay_script_{abs(key_of(str(file.expanduser().resolve()))):x}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(script.path)
    try:
        with script.active():
            exec(compile(script.path.read_bytes(), script.path, "exec"), vars(module))
            yield module, script
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} failed: {type(error).__name__}: {error}") from error


def names_function(spec: object) -> bool:
    return isinstance(spec, str) and spec.rpartition(":")[0].endswith(".py")


@contextmanager
def user_function(spec: str) -> Iterator[tuple[Any, Script]]:
    """What ``FILE.py:NAME`` names, within `user_script`."""
    file, _, name = spec.rpartition(":")
    with user_script(Path(file)) as (module, script):
        if not hasattr(module, name):
            raise unknown(f"function in {file}:", name, (key for key in vars(module) if not key.startswith("_")))
        yield getattr(module, name), script
