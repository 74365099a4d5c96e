"""How well one click holds: python -m benchmarks.finder PART ... --data DIR. See docs/results.md.

Reported figures are of episodes and tasks that the finder's constants were not chosen on. With
--tuning, it scores those that they were chosen on.
"""

import argparse
import os
import resource
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}  # before PyTorch and Mesa read them

import cv2
import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.evaluation.metaworld import MetaWorld
from trackpolicy.evaluation.metaworld.camera import project
from trackpolicy.points import Points
from trackpolicy.points.auto import choose_clicks
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.finders.patches import PatchFinder
from trackpolicy.points.learning import finder_name
from trackpolicy.points.model import PointModel
from trackpolicy.tools.recordings import Recordings

FINDERS = {"detector": DetectorFinder(), "patches": PatchFinder()}
NEAR_PX = 8
HELD_OUT = (1, 6)
LEARNED = (0, 5, 8)  # of the ten Franka episodes
CAMERAS = ("observation.images.left", "observation.images.right")
BLOCKS = {"blue": ((100, 120, 35), (125, 255, 255)), "green": ((60, 120, 35), (90, 255, 255))}
RED = {"red": ((0, 170, 110), (9, 255, 255))}
STILL = {"plate": ((0, 0, 170), (180, 45, 255)), "tape": ((24, 170, 120), (34, 255, 255))}
SHOWS, ABSENT = 25, 4  # pixels of a block's colour


def blob(frame, colours, where):
    """The centre and the area of the largest patch in a range of HSV `colours`."""
    mask = cv2.inRange(cv2.cvtColor(frame, cv2.COLOR_RGB2HSV), *colours) * where
    count, _, figures, centres = cv2.connectedComponentsWithStats(mask)
    largest = 1 + figures[1:, 4].argmax() if count > 1 else None
    return (centres[largest], figures[largest, 4]) if largest else ((np.nan, np.nan), 0)


def block_truth(frames, blocks=BLOCKS):
    """By name: places (T, 2), where it shows (T,), and where it is absent (T,)."""
    where, truth = np.zeros(frames.shape[1:3], np.uint8), {}
    where[:165, 70:290] = 1  # without the lamps at the picture's edge
    for name, colours in blocks.items():
        xy, areas = map(np.array, zip(*(blob(f, colours, where) for f in frames), strict=True))
        truth[name] = xy, areas >= SHOWS, areas < ABSENT
    return truth


def still_truth(frames):
    """Things on the board, which show for as long as their middle looks as it did at first."""
    board = cv2.inRange(cv2.cvtColor(frames[0], cv2.COLOR_RGB2HSV), (15, 90, 120), (30, 255, 255))
    outlines, _ = cv2.findContours(board, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    where, truth = np.zeros_like(board), {}
    cv2.fillPoly(where, [cv2.convexHull(max(outlines, key=cv2.contourArea))], 1)
    for name, colours in STILL.items():
        xy, _ = blob(frames[0], colours, where)
        looks = np.array([cv2.getRectSubPix(frame, (9, 9), xy) for frame in frames], float)
        shows = np.abs(looks - looks[0]).mean(axis=(1, 2, 3)) < 20
        truth[name] = np.tile(xy, (len(frames), 1)), shows, np.zeros(len(frames), bool)
    return truth


def grey(frames):
    return (frames @ [0.299, 0.587, 0.114]).round().astype(np.uint8)[..., None].repeat(3, -1)


def learn(finder, frame, clicks, episodes):
    names = [*clicks]
    learned = finder.learn(names, [(frame, Points.clicked(clicks))], episodes)
    return PointModel(finder_name(finder), names, learned)


def counts(found, truth, near=NEAR_PX):
    """Frames: that show it, found, elsewhere; that lack it, and claimed; the same for episodes."""
    xy, shows, absent = truth
    is_near = np.linalg.norm(found.xy - xy, axis=1) < near
    seen = shows & found.visible
    lacking = [absent, absent & found.visible]
    lacking += [each & ~shows.any() for each in lacking]
    return np.sum([shows, seen & is_near, seen & ~is_near, *lacking], axis=1)


def cells(total):
    shows, found, elsewhere, *lacking = total
    rates = f"{found / shows:.1%} of {shows:,}", f"{elsewhere / shows:.1%}"
    pairs = np.reshape(lacking, (2, 2))
    return [
        *rates,
        *(f"{claims / absent:.1%} of {absent}" if absent else "" for absent, claims in pairs),
    ]


def franka(options):
    data, totals = Recordings(options.data / "lerobot/v2-franka-blocks"), {}
    scored = [n for n in range(len(data.ids)) if (n in LEARNED) == options.tuning]
    cases = {"colour": (np.asarray, block_truth), "grey": (grey, still_truth)}
    for camera in CAMERAS:
        episodes = [data.load(each).frames(camera) for each in data.ids]
        for case in options.cases or cases:
            shown, truths = ([*map(each, episodes)] for each in cases[case])
            clicks = {name: xy[0] for name, (xy, *_) in truths[0].items()}
            for how in options.finders:
                model = learn(FINDERS[how], shown[0][0], clicks, [shown[n] for n in LEARNED])
                for number in scored:
                    for name, found in Points.stack(map(model.follow(), shown[number])).items():
                        row = f"{name.capitalize()}, in {case}: `{how}`"
                        own = counts(found, truths[number][name])
                        totals[row] = totals.get(row, 0) + own
                        print(camera, number, row, own)
    header = ["Point", "Found where it shows", "Seen in the wrong place"]
    header += ["Seen where its colour does not show", "Seen in episodes without it"]
    return table(header, [[row, *cells(total)] for row, total in totals.items()])


def auto(options):
    """Which things `points=auto` chooses, as a run with the default split does."""
    data = Recordings(options.data / "lerobot/v2-franka-blocks")
    numbers = LEARNED if options.tuning else [n for n in range(10) if n not in HELD_OUT]
    episodes, rows = [data.load(number) for number in numbers], {}
    for click in choose_clicks([episodes], episodes[0].cameras):
        frames = data.load(click.episode).frames(click.camera, [0])
        truth = block_truth(frames, BLOCKS | RED) | still_truth(frames)
        for xy in click.points.values():
            gap, name = min(
                (np.nan_to_num(np.hypot(*(t[0][0] - xy)), nan=99), n) for n, t in truth.items()
            )
            rows.setdefault(click.camera, []).append(name if gap < NEAR_PX else "something else")
    return table(
        ["Camera", "Its points lie on"], [[f"`{c}`", ", ".join(r)] for c, r in rows.items()]
    )


def with_twin(frames, places):
    """With a copy of the first point's surroundings, pasted 25 pixels to its left."""
    (x, y), frames = places[0].round().astype(int), frames.copy()
    frames[:, y - 5 : y + 6, x - 30 : x - 19] = frames[0, y - 5 : y + 6, x - 5 : x + 6]
    return frames


def noisy(frames, _):
    blurred = np.array([cv2.GaussianBlur(frame, (0, 0), 0.8) for frame in frames])
    return blurred + np.random.default_rng(0).normal(0, 8, frames.shape)


CHANGES = {
    "As rendered": lambda frames, _: frames,
    "0.6 of the light": lambda frames, _: frames * 0.6,
    "A colour cast": lambda frames, _: frames * [1.15, 1, 0.8],
    "Noise and blur": noisy,
    "Beside a twin": with_twin,
}


def metaworld(options):
    """The truth is where the simulator has the object and the goal, which is also the click."""
    task, totals, errors = "push" if options.tuning else "pick-place", {}, {}
    episodes = [rendered(task, seed) for seed in range(10)]
    first = episodes[0]
    clicks = {name: xy[0] for name, (xy, *_) in first[1].items()}
    for how in options.finders:
        model = learn(FINDERS[how], first[0][0], clicks, [frames for frames, _ in episodes[:3]])
        for case, change in CHANGES.items():
            row = f"{case}: `{how}`"
            for frames, truth in episodes[3:]:
                changed = np.clip(change(frames, truth["object"][0]), 0, 255).astype(np.uint8)
                for name, found in Points.stack(map(model.follow(), changed)).items():
                    totals[row] = totals.get(row, 0) + counts(found, truth[name], near=4)
                    xy, shows, _ = truth[name]
                    still = shows & found.visible & (np.linalg.norm(xy - xy[0], axis=1) < 0.05)
                    errors.setdefault(row, []).extend(np.linalg.norm(found.xy - xy, axis=1)[still])
    rows = [
        [r, *cells(t)[:2], f"{np.median(errors[r]):.2f}" if errors[r] else ""]
        for r, t in totals.items()
    ]
    return table(["Frames", "Found", "Seen in the wrong place", "Median error if still, px"], rows)


def rendered(task, seed):
    """The expert's frames. A point shows while its pixel has about its first colour."""
    env, frames, places, info = MetaWorld(task), [], [], {"is_success": False}
    seen, _ = env.reset(seed=seed)
    while not info["is_success"] and len(frames) < 150:
        frames.append(seen["image"])
        world = np.array([env.state[4:7], env.state[-3:]])
        places.append(project(env.simulator.model, env.simulator.data, world))
        seen, *_, info = env.step(env.expert_action())
    truth = {}
    for name, xy in zip(("object", "goal"), np.swapaxes(places, 0, 1), strict=True):
        pairs = zip(frames, xy, strict=True)
        colours = np.array([cv2.getRectSubPix(f, (1, 1), at)[0, 0] for f, at in pairs], float)
        truth[name] = xy, np.abs(colours - colours[0]).max(axis=1) < 50, np.zeros(len(xy), bool)
    return np.array(frames), truth


def speed(options):
    """Eight points on two cameras are learned, and four of them followed, on one core."""
    data, rows = Recordings(options.data / "lerobot/v2-franka-blocks"), []
    for how in options.finders:
        seconds, steps = 0, []
        for camera in CAMERAS:
            episodes = [data.load(each).frames(camera) for each in data.ids]
            truth = block_truth(episodes[0][:1]) | still_truth(episodes[0][:1])
            clicks, start = {name: xy[0] for name, (xy, *_) in truth.items()}, time.process_time()
            follow = learn(FINDERS[how], episodes[0][0], clicks, episodes).follow()
            seconds += time.process_time() - start
            for frame in np.concatenate(episodes[1:4]):
                start = time.perf_counter()
                follow(frame)
                steps.append(1000 * (time.perf_counter() - start))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # the smaller runs first
        figures = map("{:.1f}".format, (peak, *np.percentile(steps, [50, 99])))
        rows.append([f"`{how}`", f"{seconds:.0f}", *figures])
    header = ["Finder", "CPU-seconds to learn", "Peak memory, GB", "Median step, ms"]
    return table([*header, "99th percentile"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (franka, auto, metaworld, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--finders", nargs="+", choices=FINDERS, default=[*FINDERS])
    parser.add_argument("--cases", nargs="+", choices=("colour", "grey"), help="of franka")
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(text := parts[name](arguments))
        if not (arguments.tuning or arguments.cases) and arguments.finders == [*FINDERS]:
            publish({f"finder-{name}": text})
