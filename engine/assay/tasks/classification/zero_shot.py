"""A model of images and text becomes a classifier of the data's classes."""

from collections.abc import Sequence
from dataclasses import replace

from assay.core.errors import InputError, listing
from assay.data.sources.base import Source
from assay.models.adapters.zoo import imagenet_classes
from assay.models.network import Network
from assay.models.options import Model
from assay.tasks.labels import are_wordnet_ids, whole_number

_PROMPT = "a photo of a {}."


def _classes_of(source: Source) -> list[tuple[str, ...]]:
    """Each with the name for its prompt first, and then the data's own."""
    if source.label_columns or source.class_names:
        names = list(source.label_columns or (name for _, name in sorted((source.class_names or {}).items())))
    else:
        names = sorted(set(map(str, source.labels or ())))
    if len(names) < 2 or any(whole_number(name) is not None for name in names):
        raise InputError(
            "A zero-shot model needs the names of two or more classes, which these labels do not give. "
            "List them in the labels' order with --classes (assay.Model(classes=[...]))."
        )
    if not are_wordnet_ids(names):
        return [(name,) for name in names]
    known = {own[1]: own[:2] for own in imagenet_classes()}
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{listing(unknown, 3)} are not among ImageNet's 1,000 classes. Name the classes in words.")
    return [known[name] for name in names]


def with_prompts(network: Network, options: Model, source: Source) -> Network:
    """Any other network is returned as it is."""
    if network.from_text is None:
        if options.prompts is not None:
            raise InputError(
                f"--prompt (prompts=) applies only to hf: models of images and text, and {network.name} is not one."
            )
        return network
    prompts: Sequence[str] = [options.prompts] if isinstance(options.prompts, str) else options.prompts or [_PROMPT]
    if faulty := [repr(prompt) for prompt in prompts if "{}" not in prompt]:
        raise InputError(f"A prompt needs {{}} where the class's name goes, as in {_PROMPT!r}; not {faulty[0]}.")
    classes = network.classes or _classes_of(source)
    texts = [[prompt.replace("{}", names[0].replace("_", " ")) for prompt in prompts] for names in classes]
    return replace(network, function=network.from_text(texts), classes=classes, from_text=None, prompts=list(prompts))
