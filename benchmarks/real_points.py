"""Clicked points on recorded footage, beside klt from the same clicks. See docs/results.md.

python -m benchmarks.real_points --data DIR
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.speed.pages import publish, table
from trackpolicy.points.clicks import parse_clicks
from trackpolicy.points.finders.detector import DetectorFinder
from trackpolicy.points.learning import learn_models
from trackpolicy.preprocess.trackers.klt import KltTracker
from trackpolicy.tools.recordings import Recordings

NEAR_PX = 8  # the marks themselves are good to about 2


def by_finder(clicks, episodes):
    """By episode and name, the positions (T, 2) and whether each is claimed to be visible (T,)."""
    load = {episode.id: episode for episode in episodes}.get
    ((camera, model),) = learn_models(DetectorFinder(), clicks, episodes, load).items()
    found = {episode.id: model.find(episode, camera) for episode in episodes}
    return {
        (episode, name): (point.xy, point.visible)
        for episode, points in found.items()
        for name, point in points.items()
    }


def by_klt(clicks, episodes):
    """Forwards and backwards from each click. It cannot leave the clicked episode."""
    tracks = {}
    for click in clicks:
        frames = next(e for e in episodes if e.id == click.episode).frames(click.camera)
        for name, xy in click.points.items():
            ahead = KltTracker().track(frames[click.step :], [[0, *xy]])
            back = KltTracker().track(frames[click.step :: -1], [[0, *xy]])
            tracks[click.episode, name] = [
                np.concatenate([getattr(back, part)[:0:-1, 0], getattr(ahead, part)[:, 0]])
                for part in ("xy", "visible")
            ]
    return tracks


def figures(tracks, marks):
    """`marks` are one point's: episode, step, and position or None."""
    errors, right, wrong, in_sight = [], 0, 0, sum(xy is not None for *_, xy in marks)
    for key, step, true in marks:
        if key in tracks and tracks[key][1][step]:
            error = np.inf if true is None else np.linalg.norm(tracks[key][0][step] - true)
            errors += [] if true is None else [error]
            right, wrong = right + (error <= NEAR_PX), wrong + (error > NEAR_PX)
    median = f"{np.median(errors):.1f}" if errors else ""
    return [f"{right} of {in_sight}", f"{wrong} of {len(marks)}", median]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder, rows = parser.parse_args().data, []
    for file in sorted(Path(__file__).with_name("footage").glob("*.json")):
        content = json.loads(file.read_text())
        data, truth = Recordings(folder / content["source"]), content["truth"]
        clicks = parse_clicks(content, data.ids, data.load, str(file))
        episodes = [data.load(number) for number in sorted({mark["episode"] for mark in truth})]
        methods = {"points": by_finder(clicks, episodes), "klt": by_klt(clicks, episodes)}
        for name in (name for click in clicks for name in click.points):
            marks = [
                ((data.ids[mark["episode"]], name), mark["step"], mark["points"][name])
                for mark in truth
                if name in mark["points"]
            ]
            rows += [
                [f"{file.stem}, {name}: `{how}`", *figures(tracks, marks)]
                for how, tracks in methods.items()
            ]
    header = ["Clip and point", "Found", "Wrongly said to be seen", "Median error, px"]
    print(text := table(header, rows))
    publish({"real-points": text})


if __name__ == "__main__":
    main()
