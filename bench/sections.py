"""Each section runs in a process of its own, so that one that fails or overruns costs only its own remaining rows."""

import importlib
import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from assay.cli.allocator import keep_freed_memory
from bench.timing import Row


def _send_rows(module: str, device: torch.device, parent: Connection) -> None:
    os.setpgrp()  # So that its workers can be stopped with it.
    keep_freed_memory()  # As the command does, and for the peers too.
    multiprocessing.set_start_method(None, force=True)  # A DataLoader's workers start as they would in a script.
    try:
        for row in importlib.import_module(module).run(device):
            parent.send(row)
        parent.send(None)
    except Exception as error:
        traceback.print_exc()
        parent.send(f"{type(error).__name__}: {error}")


def rows_of(module: str, device: torch.device, seconds: float | None = None) -> Iterator[Row | str]:
    """Each row as it ends; and then, if the section did not finish, why not."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    (process := context.Process(target=_send_rows, args=(module, device, theirs))).start()
    theirs.close()
    deadline = None if seconds is None else time.monotonic() + seconds
    try:
        while ours.poll(deadline and max(0, deadline - time.monotonic())):
            if (row := ours.recv()) is not None:
                yield row
            if not isinstance(row, dict):
                return
        yield f"its {seconds:.0f} s ran out"
    except EOFError:
        yield "its process died"
    finally:
        assert process.pid is not None
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
