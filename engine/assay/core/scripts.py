"""Running a Python file that the user names."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from assay.core.errors import InputError, unknown
from assay.core.hashing import key_of


@contextmanager
def user_script(file: Path) -> Iterator[ModuleType]:
    """Import a file. Within the block it can import its neighbours, as a script can, and its errors are bad input."""
    path = file.expanduser().resolve()
    found = importlib.util.spec_from_file_location(f"assay_script_{abs(key_of(str(path))):x}", path)
    if not path.is_file() or found is None or found.loader is None:
        raise InputError(f"The Python file {file} does not exist.")
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)
    sys.path.insert(0, str(path.parent))
    try:
        # Not exec_module: cached bytecode would miss an edit of the same length within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
        yield module
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} failed: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))


def names_function(spec: object) -> bool:
    return isinstance(spec, str) and spec.rpartition(":")[0].endswith(".py")


@contextmanager
def user_function(spec: str) -> Iterator[Any]:
    """What ``FILE.py:NAME`` names, within `user_script`."""
    file, _, name = spec.rpartition(":")
    with user_script(Path(file)) as module:
        if not hasattr(module, name):
            raise unknown(f"function in {file}:", name, (key for key in vars(module) if not key.startswith("_")))
        yield getattr(module, name)
