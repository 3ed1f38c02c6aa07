"""The `assay` command: one module per subcommand. Nothing heavy loads until one of them runs."""

import atexit
import gc
import os
import signal
import sys

import typer

from assay.cli import (
    catalogue,
    compare,
    demo,
    detections,
    diff,
    evaluate,
    face_sets,
    face_swap,
    fid,
    masks,
    names,
    perturb,
    profile,
    report,
    run,
    sweep,
)
from assay.cli.allocator import keep_freed_memory
from assay.cli.command import Command
from assay.cli.options import AT_THE_END, FAILED
from assay.core.errors import InputError
from assay.version import __version__

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for name, command in {
    "demo": demo.demo,
    "sweep": sweep.sweep,
    "evaluate": evaluate.evaluate,
    "compare": compare.compare,
    "diff": diff.diff,
    "detections": detections.detections,
    "masks": masks.masks,
    "fid": fid.fid,
    "face-swap": face_swap.face_swap,
    "face-sets": face_sets.face_sets,
    "profile": profile.profile,
    "run": run.run,
    "report": report.report,
    "perturb": perturb.perturb,
    "names": names.names,
    "list": catalogue.catalogue,
}.items():
    app.command(name, cls=Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _root(version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version.")) -> None:
    """How good a vision model is, and how fast it breaks."""


class _Stop(BaseException):
    """A signal. Not KeyboardInterrupt, which typer would turn into an exit code of its own."""


def _stop(number: int, _frame: object) -> None:
    raise _Stop(signal.Signals(number).name)


def _skip_last_collection() -> None:
    """It takes two seconds. Triton's bindings then report every object as a leak, after all else has been said."""
    gc.freeze()
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    """Exit with 0 when done, 1 when a requirement is not met, 2 for bad input, and 3 when stopped or failed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    # The libraries' many objects never die, and collecting among them would be a good part of a short command.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    keep_freed_memory()
    try:
        with AT_THE_END:
            app(prog_name="assay")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except (_Stop, Exception) as error:
        if os.environ.get("ASSAY_DEBUG"):
            raise
        cause = f"Stopped by {error}" if isinstance(error, _Stop) else f"Failed: {type(error).__name__}: {error}"
        resumes = "The same command carries on from what it has saved. " * any(
            word.partition("=")[0] == "--out" for word in sys.argv
        )
        print(f"{cause}\n{resumes}ASSAY_DEBUG=1 shows the traceback.", file=sys.stderr)
        sys.exit(FAILED)
