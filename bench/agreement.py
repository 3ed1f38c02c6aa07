"""Not speed: how closely the corruptions agree with imagecorruptions-imaug, on the test data's 256 photos."""

import multiprocessing
from collections.abc import Iterator

import numpy as np
import timm
import torch

import assay
from assay.runner.catalogue import SUITES
from bench.inputs import labelled_photos
from bench.timing import Row


def run(device: torch.device) -> Iterator[Row]:
    from imagecorruptions import corrupt

    module, engine = (
        timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True),
        assay.Engine(device, progress=False),
    )
    if (real := labelled_photos(256, module)) is None:
        yield {"skipped": "set ASSAY_TEST_DATA"}
        return
    clean, labels = real
    with multiprocessing.get_context("spawn").Pool(torch.get_num_threads()) as pool:
        for name in SUITES["imagenet-c"] | SUITES["imagenet-c-extra"]:
            gaps, damage, right = [], [], []
            for severity in range(1, 6):
                jobs = [(image, severity, name) for image in clean.permute(0, 2, 3, 1).contiguous().numpy()]
                sides = (
                    engine.perturb(clean, name, severity),
                    torch.tensor(np.stack(pool.starmap(corrupt, jobs))).permute(0, 3, 1, 2),
                )
                gaps.append((sides[0].float() - sides[1]).abs().mean().item())
                damage.append(np.divide(*((side.float() - clean).abs().mean().item() for side in sides)))
                right.append(np.array([engine.evaluate(module, (side, labels)).samples["correct"] for side in sides]))
            hits = np.sum(right, axis=2)
            # McNemar's z: the difference in right answers, over the root of the number of images on which they differ.
            z = np.abs(np.subtract(*hits.T)) / np.sqrt([max(1, np.sum(ours != theirs)) for ours, theirs in right])
            fixed = torch.equal(*(assay.Engine(seed=seed).perturb(clean[:1], name, 3) for seed in (0, 1)))
            yield {
                "corruption": name,
                "largest mean gap, levels": f"{max(gaps):.2f}" if fixed else "random",
                "damage ratio": f"{min(damage):.2f} to {max(damage):.2f}",
                "right of 256, Assay": hits[:, 0].tolist(),
                "peer": hits[:, 1].tolist(),
                "largest z": f"{z.max():.1f}",
            }
