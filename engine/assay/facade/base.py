"""What the parts of the facade share."""

from assay.runner.settings import Settings


class Jobs:
    """A family of `Engine`'s methods. Each imports its job, and so torch, when it is first called."""

    _settings: Settings
