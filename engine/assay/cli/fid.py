"""``assay fid``."""


def fid() -> None:
    raise NotImplementedError
