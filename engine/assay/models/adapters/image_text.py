"""CLIP, SigLIP and their kind as classifiers. The text is encoded once, and the text tower then dropped."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_TEXTS = 256
"""How many are encoded at a time."""


class ZeroShot(nn.Module):
    """The logits that the whole model gives for an image and each class's text."""

    def __init__(self, model: Any, embeddings: torch.Tensor) -> None:
        super().__init__()
        self.model, self.embeddings = model, nn.Buffer(embeddings)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = functional.normalize(self.model.get_image_features(pixel_values=images).pooler_output)
        return features @ self.embeddings.T * self.model.logit_scale.exp() + getattr(self.model, "logit_bias", 0)


@torch.no_grad()
def classifier(model: Any, tokenizer: Any, texts: Sequence[Sequence[str]]) -> ZeroShot:
    """With several texts for each class, its embedding is their mean direction, as in CLIP's paper."""
    flat, features = [text for own in texts for text in own], []
    # SigLIP reads the last position, so it needs the padding that it was trained with.
    padding = "max_length" if model.config.model_type.startswith("siglip") else "longest"
    for at in range(0, len(flat), _TEXTS):
        length = model.config.text_config.max_position_embeddings
        tokens = tokenizer(
            flat[at : at + _TEXTS], padding=padding, max_length=length, truncation=True, return_tensors="pt"
        )
        features.append(functional.normalize(model.get_text_features(**tokens).pooler_output))
    del model.text_model
    return ZeroShot(model, functional.normalize(torch.cat(features).unflatten(0, (len(texts), -1)).mean(dim=1)))
