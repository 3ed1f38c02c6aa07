"""An ImageNet-C sweep by imagecorruptions with a DataLoader and timm.

The usual way makes a pass over the files for each condition, and runs the model as timm gives it. The tuned one
decodes each file once and runs the model channels-last.
"""

from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

CONDITIONS = [None, *((severity, name) for name in get_corruption_names() for severity in range(1, 6))]


class _Corrupted(Dataset):
    """Each item is one file under some of the conditions."""

    def __init__(self, items: list[tuple[Path, list]], module: torch.nn.Module) -> None:
        steps = timm.data.create_transform(**timm.data.resolve_model_data_config(module)).transforms
        self.items, self.crop, self.finish = items, transforms.Compose(steps[:2]), transforms.Compose(steps[2:])

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> torch.Tensor:
        cv2.setNumThreads(0)
        path, conditions = self.items[index]
        image = np.array(self.crop(Image.open(path).convert("RGB")))
        return torch.stack(
            [self.finish(np.require(corrupt(image, *each) if each else image, requirements="W")) for each in conditions]
        )


@torch.inference_mode()
def sweep(name: str, weights: str, folder: str, tuned: bool, workers: int, count: int | None = None) -> list[float]:
    """The first file's clean scores."""
    layout, threads = torch.channels_last if tuned else torch.contiguous_format, torch.get_num_threads()
    module = timm.create_model(name, checkpoint_path=weights).eval().to(memory_format=layout)
    files = sorted(Path(folder).rglob("*.jpg"))[:count]
    items = (
        [(file, CONDITIONS) for file in files] if tuned else [(file, [each]) for each in CONDITIONS for file in files]
    )
    loader = DataLoader(_Corrupted(items, module), 1 if tuned else 16, num_workers=workers, collate_fn=torch.cat)
    torch.set_num_threads(1 if workers else threads)  # Threads that spin beside busy workers slow everything.
    scores = [module(part.to(memory_format=layout)) for batch in loader for part in batch.split(16)]
    torch.set_num_threads(threads)
    return scores[0][0].tolist()
