"""Whether the instruction chooses the block, on real footage.

    python -m benchmarks.franka_instructions --data DIR --out DIR

Each of the ten episodes is left out in turn, and the policy is told to pick each block in it. Its
points are learned from the five episodes of the other parity. See docs/results.md.
"""

import argparse
import json
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.finder import BLOCKS, CAMERAS, RED, blob, block_truth, still_truth
from trackpolicy.common.process import log_to_terminal
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.evaluation.kinds import kinds_of
from trackpolicy.evaluation.probes import Probes
from trackpolicy.evaluation.reach import reach
from trackpolicy.evaluation.recorded import ResampledEpisode
from trackpolicy.pipeline import configure, prepare, train
from trackpolicy.policy import load_policy
from trackpolicy.tools.recordings import Recordings

PRESENT = [("blue", "green")] * 8 + [("blue", "red")] * 2


@dataclass(frozen=True)
class Told(ResampledEpisode):
    block: str = ""

    @property
    def instruction(self):
        return f"pick the {self.block} block and place it in plate"


def true_places(episodes):
    """For each episode, x and y by block. They come from the wrist camera, which no policy reads.

    It always starts in one pose, so one affine map takes its pixels to the recorded grasps.
    """
    pixels, named, grasps = [], [], []
    for episode, blocks in zip(episodes, PRESENT, strict=True):
        frame, actions = episode.frames("observation.images.wrist", [0])[0], episode.array("action")
        pixels.append({name: [*blob(frame, (BLOCKS | RED)[name], 1)[0], 1] for name in blocks})
        named.append(pixels[-1][episode.instruction.split()[2]])
        grasps.append(actions[np.argmax(actions[:, -1] > 0.3), :2])
    affine = np.linalg.lstsq(named, grasps)[0]
    print(
        "The map is off by, in cm:", np.linalg.norm(named @ affine - grasps, axis=1).round(3) * 100
    )
    return [{name: xy @ affine for name, xy in own.items()} for own in pixels]


def clicks(episodes, parity):
    """Model-labelled: each thing's patch of colour, in the first frames of two episodes."""
    frames = []
    for camera in CAMERAS:
        for number, names in ((parity, ("blue", "green", "plate")), (8 + parity, ("red",))):
            first = episodes[number].frames(camera, [0])
            truth = block_truth(first, BLOCKS | RED) | still_truth(first)
            points = {name: truth[name][0][0].tolist() for name in names}
            frames.append({"episode": number, "step": 0, "camera": camera, "points": points})
    return {"frames": [each | {"episode": episodes[each["episode"]].id} for each in frames]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    log_to_terminal(logging.INFO)
    source, out = options.data / "lerobot/v2-franka-blocks", options.out
    recordings, results = [*Recordings(source)], []
    places, ids = true_places(recordings), [each.id for each in recordings]
    out.mkdir(parents=True, exist_ok=True)

    def without(parity, left_out):
        (points := out / f"points_{parity}.json").write_text(json.dumps(clicks(recordings, parity)))
        (excluded := out / "excluded.json").write_text(json.dumps(dict.fromkeys(left_out)))
        words = ["recipe=points", f"source={source}", f"store={out}/store_{parity}", "logger=csv"]
        words += [f"points={points}", "data.split.val_ratio=0", "eval.episodes=0"]
        words += [f"exclude={excluded}"] * bool(left_out)
        return configure(*words, "preprocess.previews=0", f"run_dir={out}/{''.join(left_out[:1])}")

    for parity in (0, 1):
        prepare(without(parity, unseen := ids[1 - parity :: 2]))
        prepare(without(parity, []))
        stored = {each.id: each for each in EpisodeStore(out / f"store_{parity}")}
        for left in unseen:
            policy, own = (
                load_policy(train(without(parity, [left])).policy_path),
                places[ids.index(left)],
            )
            shown = [ResampledEpisode(stored[each], {}) for each in ids if each != left]
            policy.limits.observations = "ignore"  # the reach test repeats one frame
            kinds = kinds_of(policy.columns["action"], policy.limits.envelope)
            grippers = Probes(policy, kinds, shown)._grippers
            for block in own:
                told = Told(stored[left], {}, 1, block)
                end = reach(policy.for_stored_frames(), told, shown, kinds, grippers)
                away = {
                    name: 100 * np.linalg.norm(xy - end["place"][:2]) for name, xy in own.items()
                }
                results.append((min(away, key=away.get) == block and end["closes"], away[block]))
                print(
                    left,
                    block,
                    {name: f"{cm:.1f} cm" for name, cm in away.items()},
                    end["closes"],
                )
    right, distances = np.transpose(results)
    print(f"Closes nearest the named block: {right.sum():.0f} of {len(right)}")
    print(f"Distance from it: median {np.median(distances):.1f} cm, worst {distances.max():.1f} cm")


if __name__ == "__main__":
    main()
