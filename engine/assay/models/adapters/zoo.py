"""What the adapters for model libraries share."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from assay.core.errors import InputError
from assay.models.checkpoints import State

IMAGENET_CLASSES = 1000


_CONVOLUTIONS = (torch.nn.Conv2d, torch.nn.Conv3d)


@contextmanager
def fetching(spec: str) -> Iterator[None]:
    """Report a failed download as bad input. Each hub client has exceptions of its own."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {spec}: {str(error).strip().partition(chr(10))[0]}") from error


def imagenet_classes() -> list[tuple[str, ...]]:
    """For each of the 1,000 classes: its short name, WordNet id, full description and synonyms."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    described = ((wnid, info.label_name_to_description(wnid)) for wnid in info.label_names())
    return [(text.split(", ")[0], wnid, text, *text.split(", ")[1:]) for wnid, text in described]


def first_channels(module: torch.nn.Module) -> int | None:
    """The input channels of a module's first convolution."""
    return next((part.in_channels for part in module.modules() if isinstance(part, _CONVOLUTIONS)), None)


def layer_shapes(module: torch.nn.Module, state: State) -> tuple[int, int] | None:
    """The input channels and the classes that a checkpoint has for this architecture, if it shows them."""
    layers = [name for name, layer in module.named_modules() if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)]
    first, last = (state.get(f"{layers[at]}.weight") for at in (0, -1))
    return (first.shape[1], len(last)) if torch.is_tensor(first) and torch.is_tensor(last) else None
