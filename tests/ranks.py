"""Real ranks in processes of their own. A fork server has the imports done, so they start in a moment."""

import multiprocessing
import os
import pickle
import socket
import tempfile
import traceback
from pathlib import Path

import torch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.preload"])


def _main(environment, job, arguments, answer):
    os.environ.update(environment)
    torch.set_num_threads(1)
    try:
        outcome = job(*arguments)
    except Exception as error:
        error.add_note(traceback.format_exc())
        outcome = error
    Path(answer).write_bytes(pickle.dumps(outcome))


class Ranks:
    """Runs ``job(*arguments)``, a function of an importable module, with the variables that torchrun would set."""

    def __init__(self, count, job, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory()
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
            "WORLD_SIZE": str(count),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self.processes = []
        for rank in map(str, range(count)):
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            self.processes.append(
                _CONTEXT.Process(target=_main, args=(environment, job, arguments, f"{self._folder.name}/{rank}"))
            )
            self.processes[-1].start()

    def outcomes(self, seconds=100):
        """What each rank returned or raised; None for one that was killed."""
        for process in self.processes:
            process.join(seconds)
            if process.is_alive():
                for each in self.processes:
                    each.kill()
                raise TimeoutError("a rank hangs")
        answers = (Path(self._folder.name) / str(rank) for rank in range(len(self.processes)))
        return [pickle.loads(answer.read_bytes() or b"N.") if answer.exists() else None for answer in answers]


def results(count, job, *arguments):
    outcomes = Ranks(count, job, *arguments).outcomes()
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes
