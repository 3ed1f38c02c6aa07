"""``assay face-sets``."""


def face_sets() -> None:
    raise NotImplementedError
