"""``assay face-swap``."""


def face_swap() -> None:
    raise NotImplementedError
