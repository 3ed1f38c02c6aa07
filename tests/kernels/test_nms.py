import pytest
import torch
from torchvision.ops import batched_nms

from assay_kernels.nms import nms


@pytest.mark.parametrize(("iou", "most"), [(0.31, 100), (0.5, 7), (0.71, 33), (1, 20)])
def test_it_is_torchvisions(body, iou, most):
    generator = torch.Generator().manual_seed(most)
    corners = torch.randint(6, (4, 50, 2), generator=generator).float()
    boxes = torch.cat([corners, corners + torch.randint(8, corners.shape, generator=generator)], dim=2)
    labels, counts = torch.randint(2, (4, 50), generator=generator), torch.tensor([50, 0, 31, 1])
    kept = nms(boxes.to(body), labels.to(body), counts.to(body), iou, most).cpu()
    for own, own_boxes, own_labels, count in zip(kept, boxes, labels, counts.tolist(), strict=True):
        expected = batched_nms(own_boxes[:count], -torch.arange(count).float(), own_labels[:count], iou)[:most]
        assert own.tolist() == expected.tolist() + [-1] * (most - len(expected))
