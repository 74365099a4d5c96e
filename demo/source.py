"""The expert's demonstrations, offered like any other data set."""

from typing import Any

import numpy as np

from trackpolicy.common.errors import InputError
from trackpolicy.common.hashing import stable_hash, stable_seed
from trackpolicy.datasets.sources.base import Camera, EpisodeRef, Source, SourceEpisode
from trackpolicy.datasets.tracks import Segment
from trackpolicy.demo.drawing import Layout, draw, true_tracks
from trackpolicy.demo.expert import Demonstration, demonstrate
from trackpolicy.demo.scene import FPS, instruction

_VERSION = 1  # raise it when the scene or the expert changes, so that stores are refreshed
_FIRST_EVALUATION_SEED = 100_000


class DemoSource(Source):
    """Episode k starts from `DemoScene.reset(seed=k)`; `seed` varies the expert's unsteadiness."""

    format = "demo"

    def __init__(self, episodes: int = 200, seed: int = 0, two_goals: bool = False) -> None:
        if not isinstance(episodes, int) or not 0 < episodes <= _FIRST_EVALUATION_SEED:
            raise InputError(
                f"episodes={episodes!r}: the demo makes 1 to {_FIRST_EVALUATION_SEED} episodes, "
                "since later starts are kept for evaluation."
            )
        self._starts = {f"episode_{start:06d}": start for start in range(episodes)}
        self._seed, self._two_goals = seed, two_goals

    def episodes(self) -> list[EpisodeRef]:
        stamp = stable_hash(_VERSION, self._seed)
        return [EpisodeRef(episode_id, stamp) for episode_id in self._starts]

    def settings(self) -> dict[str, Any]:
        return {"seed": self._seed} | ({"two_goals": True} if self._two_goals else {})

    def demonstration(self, episode_id: str) -> Demonstration:
        """The episode's true states, from which `true_tracks` follows any point."""
        if episode_id not in self._starts:
            raise InputError(f"No episode {episode_id!r} among the demo's {len(self._starts)}.")
        start = self._starts[episode_id]
        rng = np.random.default_rng(stable_seed(self._seed, start))
        return demonstrate(start, rng, self._two_goals)

    def load(self, episode_id: str) -> SourceEpisode:
        layouts, actions, success = self.demonstration(episode_id)
        return SourceEpisode(
            length=len(layouts),
            cameras={"image": Camera(lambda: map(draw, layouts))},
            arrays={
                "agent_pos": np.array([layout.gripper for layout in layouts], np.float32),
                "action": actions,
            },
            columns={"agent_pos": ["x", "y"], "action": ["x", "y"]},
            instruction=instruction(layouts[0]),
            fps=FPS,
            metadata={"success": success},
            tracks={"truth": {"image": [_landmarks(layouts)]}},
        )


def _landmarks(layouts: list[Layout]) -> Segment:
    """Exact tracks of the same 28 points in every episode. Table points may start covered."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    first = layouts[0]
    points = {
        "block": first.block + 3 * corners,
        "distractor": first.distractor + 3 * corners,
        "gripper": first.gripper + 5.3 * corners,
        "table": np.array([(x, y) for y in range(12, 96, 24) for x in range(12, 96, 24)]),
    }
    groups = np.repeat(list(points), [len(group) for group in points.values()])
    queries = np.pad(np.concatenate(list(points.values())), ((0, 0), (1, 0))).astype(np.float32)
    # Table points are queried in an extra frame with nothing on it, lest they stick to an object.
    away = np.full(2, -100.0)
    queries[groups == "table", 0] = len(layouts)
    tracks = true_tracks([*layouts, Layout(away, away, away)], queries)
    queries[:, 0] = tracks.visible[:-1].argmax(axis=0)  # where a tracker could first see them
    return Segment(tracks.xy[:-1], tracks.visible[:-1], 0, queries, groups)
