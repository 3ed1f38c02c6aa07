"""A job's context, for tests of the parts that take one."""

from contextlib import contextmanager

from assay import Engine
from assay.runner.driver import job_context


def on_cpu():
    return job_context(Engine("cpu")._settings)


@contextmanager
def running(face_networks):
    with on_cpu() as context:
        yield face_networks.prepare(context)[0]
