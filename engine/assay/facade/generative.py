"""The jobs that score generated images."""

from assay.facade.base import Jobs


class GenerativeJobs(Jobs):
    pass
