"""Save ten demonstrations as NPZ files: python examples/record.py FOLDER

The demo's scene and its expert stand in for a robot and the person who drives it.
"""

import sys
from pathlib import Path

import numpy as np

from trackpolicy.demo.source import DemoSource

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    demonstrations = DemoSource(episodes=10)
    for number, ref in enumerate(demonstrations.episodes()):
        episode = demonstrations.load(ref.id)
        np.savez_compressed(
            folder / f"take_{number}.npz",
            image=[*episode.cameras["image"].frames()],  # uint8 RGB (T, H, W, 3)
            agent_pos=episode.arrays["agent_pos"],  # (T, 2): where the robot is
            action=episode.arrays["action"],  # (T, 2): where it was told to go
            fps=10,
        )
