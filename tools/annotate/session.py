"""What the page asks for, as JSON values and pictures."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from trackpolicy.common.errors import InputError
from trackpolicy.common.files import write_json
from trackpolicy.datasets.guards import read_json
from trackpolicy.datasets.images import encode_png
from trackpolicy.points import Finder
from trackpolicy.points.clicks import Clicks, parse_clicks
from trackpolicy.points.learning import learn_models, sample
from trackpolicy.tools.recordings import Recordings

_SHOWN = 24  # episodes in which the points are looked for


class Annotation:
    """The points file `out` for `data`. One that exists is carried on."""

    def __init__(self, data: Recordings, out: Path, finder: Finder) -> None:
        if not data.ids:
            raise InputError(f"{data.path} has no episodes to click on.")
        if out.is_dir() or (data.store is None and out.is_relative_to(data.path.resolve())):
            raise InputError(
                f"--out {out} is a folder, or lies in the source. Name a file beside it."
            )
        self._data, self._out, self._load = data, out, lru_cache(4)(data.load)
        self._finder = finder
        self._saved = self._read()
        self._clicks = self._parsed(self._saved, str(out)) if out.exists() else []

    def state(self) -> dict[str, Any]:
        frames = [each._asdict() for each in self._clicks]
        return {"file": self._out.name, "episodes": self._data.ids, "frames": frames}

    def episode(self, id: str) -> dict[str, Any]:
        episode = self._load(id)
        sizes = {camera: episode.frame_size(camera) for camera in episode.cameras}
        return {"steps": len(episode), "cameras": sizes, "instruction": episode.instruction}

    def frame(self, id: str, camera: str, step: str) -> bytes:
        episode = self._load(id)
        if not (step.isdecimal() and int(step) < len(episode)):
            raise InputError(f"Episode {id} has no step {step}.")
        return encode_png(episode.frames(camera, [int(step)])[0])

    def save(self, content: Any) -> dict[str, Any]:
        """Each frame's size goes along, so that a store with other frames refuses the file."""
        clicks = self._parsed(content)
        if self._out.exists() and self._read() != self._saved:
            raise InputError(
                f"Something else has written {self._out.name} meanwhile. Move it away, and save "
                "again."
            )
        frames = [
            each._asdict() | {"size": self._load(each.episode).frame_size(each.camera)}
            for each in clicks
        ]
        write_json(self._out, self._saved | {"frames": frames})  # other keys are the user's
        self._clicks, self._saved = clicks, self._read()
        return self.state()

    def find(self, content: Any) -> list[dict[str, Any]]:
        """Each camera of some episodes, with its points at every step. The least sure first."""
        clicks, ids = self._parsed(content), self._data.ids
        examples = [self._data.load(each) for each in sample(ids, clicks)]
        models = learn_models(self._finder, clicks, examples)
        results = []
        for episode in map(self._data.load, sample(ids, clicks, _SHOWN)):
            for camera in models.keys() & {*episode.cameras}:
                points = models[camera].find(episode, camera)
                confidence = points.confidence
                results.append(
                    {
                        "episode": episode.id,
                        "camera": camera,
                        "names": points.names,
                        "xy": points.xy.astype(float).round(2).tolist(),
                        "visible": points.visible.tolist(),
                        # A policy leans most on the start, when nothing has been seen before.
                        "confidence": float(
                            min(confidence[0].min(), confidence.mean(axis=0).min())
                        ),
                        "worst_step": int(confidence.min(axis=1).argmin()),
                    }
                )
        return sorted(results, key=lambda result: result["confidence"])

    def _read(self) -> Any:
        return read_json(self._out) if self._out.exists() else {}

    def _parsed(self, content: Any, where: str = "the points") -> list[Clicks]:
        return parse_clicks(content, self._data.ids, self._load, where)
