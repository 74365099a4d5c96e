"""`augment=strong` on one core, against torchvision v2 doing the same.

python benchmarks/augment.py
"""

import time
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torchvision.transforms import v2

from trackpolicy.datasets.augment import Augmentation

STRONG = Augmentation(0.9, rotation=5, brightness=0.3, contrast=0.4, saturation=0.5, hue=0.05)


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(size: tuple[int, int]) -> None:
    """64 clips of two frames that differ, with one draw for each clip."""
    rng = np.random.default_rng(0)
    clips = rng.integers(0, 256, (64, 2, *size, 3), np.uint8)
    aspect = size[1] / size[0]
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=(0.9, 0.9), ratio=(aspect, aspect)),
            v2.RandomRotation(5),
            v2.ColorJitter(0.3, 0.4, 0.5, 0.05),
        ]
    )
    channels_last = torch.tensor(clips).permute(0, 1, 4, 2, 3)
    layouts = (channels_last, channels_last.contiguous())  # the peer gets its better one
    peer = min(seconds(lambda t=t: [transform(clip) for clip in t], 3) for t in layouts)
    ours = seconds(lambda: STRONG({"obs": {"camera": clips.copy()}}, {"camera": size}, {}, rng))
    print(
        f"{size[0]}x{size[1]}: {128 / ours:,.0f} frames a second, against torchvision's "
        f"{128 / peer:,.0f}: {peer / ours:.1f} times as fast"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    for frame_size in ((96, 96), (180, 320), (224, 224)):
        compare(frame_size)
