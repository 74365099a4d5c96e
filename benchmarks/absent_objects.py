"""Whether a point stays hidden where its object is absent: python -m benchmarks.absent_objects.

The red block is in two of the ten Franka episodes. See docs/results.md.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.finder import CAMERAS, RED, block_truth, cells, counts
from benchmarks.franka_instructions import PRESENT, clicks
from benchmarks.speed.pages import publish, table
from trackpolicy.points import Points
from trackpolicy.points.clicks import Clicks
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.learning import learn_models
from trackpolicy.tools.recordings import Recordings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    episodes = [*Recordings(parser.parse_args().data / "lerobot/v2-franka-blocks")]
    load, totals = {each.id: each for each in episodes}.get, dict.fromkeys(CAMERAS, 0)
    for parity in (0, 1):
        clicked = [Clicks(**each) for each in clicks(episodes, parity)["frames"]]
        models = learn_models(DetectorFinder(), clicked, episodes[parity::2], load)
        for number in range(1 - parity, len(episodes), 2):
            for camera, model in models.items():
                frames = episodes[number].frames(camera)
                xy, shows, _ = block_truth(frames, RED)["red"]
                lacks = np.full(len(frames), "red" not in PRESENT[number])
                found = Points.stack(map(model.follow(), frames))["red"]
                totals[camera] += counts(found, (xy, shows & ~lacks, lacks))
    header = ["Camera", "Found where it shows", "Seen in the wrong place"]
    rows = [[f"`{camera}`", *cells(total)[:3]] for camera, total in totals.items()]
    print(text := table([*header, "Seen in episodes without it"], rows))
    publish({"absent-objects": text})


if __name__ == "__main__":
    main()
