"""An ImageNet-C sweep by imagecorruptions with a DataLoader and timm, which decodes each file only once."""

from pathlib import Path

import cv2
import numpy as np
import timm
import torch
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from bench.networks import sped_up
from bench.peers import forked

CONDITIONS = [None, *((severity, name) for name in get_corruption_names() for severity in range(1, 6))]


class _Corrupted(Dataset):
    """Each item is one file under all the conditions."""

    def __init__(self, items: list[Path], module: torch.nn.Module) -> None:
        steps = timm.data.create_transform(**timm.data.resolve_model_data_config(module)).transforms
        self.items, self.crop, self.finish = items, transforms.Compose(steps[:2]), transforms.Compose(steps[2:])

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> torch.Tensor:
        cv2.setNumThreads(0)
        image = np.array(self.crop(Image.open(self.items[index]).convert("RGB")))
        return torch.stack(
            [self.finish(np.require(corrupt(image, *each) if each else image, requirements="W")) for each in CONDITIONS]
        )


@torch.inference_mode()
def sweep(name: str, weights: str, folder: str, workers: int, count: int | None = None) -> list[float]:
    """The first file's clean scores."""
    module, threads = sped_up(timm.create_model(name, checkpoint_path=weights).eval()), torch.get_num_threads()
    files = sorted(Path(folder).rglob("*.jpg"))[:count]
    loader = DataLoader(_Corrupted(files, module), 1, collate_fn=torch.cat, **forked(workers))
    torch.set_num_threads(1 if workers else threads)  # Threads that spin beside busy workers slow everything.
    scores = [module(part.to(memory_format=torch.channels_last)) for batch in loader for part in batch.split(16)]
    torch.set_num_threads(threads)
    return scores[0][0].tolist()
