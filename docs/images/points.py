"""Draws the README's rollouts with a moved object: python docs/images/points.py DIR

DIR is that of `benchmarks.metaworld_suite clicks`. Each is the first tuning start that succeeds.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from trackpolicy.datasets.drawing import draw_text
from trackpolicy.evaluation.metaworld import MetaWorld
from trackpolicy.policy import load_policy

TASKS, MOVED_AT, HEIGHT = ("shelf-place", "pick-place", "assembly"), 15, 256


def filmed(task):
    policy, env = load_policy(Path(sys.argv[1], task, "seed_0/policy")), MetaWorld(task, 120, 0.05)
    for seed in itertools.count(50_000):
        (seen, _), film, is_over = env.reset(seed=seed), [], False
        policy.reset()
        while not is_over:
            action = policy.act({key: values[None] for key, values in seen.items()})[0]
            film.append(policy.live_points.picture(0, HEIGHT))
            seen, is_won, _, is_over, _ = env.step(action)
            if is_won:
                return film


films = [*map(filmed, TASKS)]
frames, durations = [], []
for step in range(0, max(map(len, films)) + 3, 3):
    strip = np.hstack([film[min(step, len(film) - 1)] for film in films])
    if step >= MOVED_AT:
        draw_text(strip, "The object has been moved by 5 cm", (6, 16))
    frames.append(Image.fromarray(strip))
    durations.append(700 if step in (MOVED_AT - 3, MOVED_AT) else 90)
palette, durations[-1] = frames[MOVED_AT // 3].quantize(200, Image.Quantize.MAXCOVERAGE), 1200
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
first.save(Path(__file__).with_suffix(".gif"), append_images=rest, duration=durations, loop=0)
