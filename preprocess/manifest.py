"""The account of a store: each episode's outcome, as a file and as a summary."""

import json
from collections import Counter
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cv2

from trackpolicy.datasets.sources.base import EpisodeRef
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.store.format import recorded_ingest
from trackpolicy.datasets.store.index import FAILED, FORGOTTEN, SKIPPED, STORED, Record
from trackpolicy.datasets.track_quality import quality_lines
from trackpolicy.migrations import STORE_VERSION

_LIBRARIES = ("trackpolicy", "numpy", "torch", "av", "simplejpeg")
_FAILURES_SHOWN = 10
PENDING = "pending"


def manifest_path(store: Path) -> Path:
    return store / "reports" / "manifest.json"


def departed(store: Path) -> list[str]:
    """The stored episodes that the source lacked when it was last read."""
    return _recorded(store, "gone_from_source", list)


def _recorded(store: Path, key: str, kind: type) -> Any:
    """An entry of the last manifest. Empty if that is missing or damaged."""
    try:
        return kind(json.loads(manifest_path(store).read_bytes())[key])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return kind()


def build_manifest(
    store: EpisodeStore,
    listing: list[EpisodeRef],
    track_set: str | None,
    ignored: Collection[str],
    work: dict[str, dict[str, int]],
) -> dict[str, Any]:
    """`work` has this run's counts by rank. They are added to those of earlier runs."""
    records = store.index.records
    episodes = [
        _entry(store, record, track_set, ignored)
        for record in records.values()
        if record.reason != FORGOTTEN
    ]
    for ref in listing:
        if ref.id not in records or records[ref.id].reason == FORGOTTEN:
            outcome = {"outcome": SKIPPED, "reason": "excluded"} if ref.id in ignored else {}
            episodes.append({"id": ref.id, "outcome": PENDING} | outcome)
    reasons = Counter(f"{e['outcome']}: {e['reason']}" for e in episodes if "reason" in e)
    listed = {ref.id for ref in listing} or records.keys() - {*departed(store.path)}
    return {
        "format_version": STORE_VERSION,
        "counts": Counter(episode["outcome"] for episode in episodes),
        "counts_by_reason": reasons,
        "counts_by_rank": _with_earlier_work(store.path, work),
        "frames": sum(e["length"] for e in episodes if e["outcome"] == STORED),
        "gone_from_source": [r.id for r in store.records if r.id not in listed],
        "ingest": recorded_ingest(store.path),
        "track_set": track_set,
        "track_sets": store.track_sets,
        # Any of several packages may provide OpenCV.
        "versions": {name: version(name) for name in _LIBRARIES} | {"opencv": cv2.__version__},
        "episodes": episodes,
    }


def _entry(
    store: EpisodeStore, record: Record, track_set: str | None, ignored: Collection[str]
) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": record.id, "outcome": record.outcome}
    if record.id in ignored:
        return entry | {"outcome": SKIPPED, "reason": "excluded"}
    if record.outcome != STORED:
        return entry | {"reason": record.reason, "detail": record.detail}
    sets = {name: store.part(record.part).tracks(name) for name in store.track_sets}
    metrics = {n: s.metrics[record.start] for n, s in sets.items() if record.start in s.metrics}
    entry |= {"length": record.length, "part": record.part, "tracks": metrics}
    if track_set in sets and track_set not in metrics:
        failure = sets[track_set].failures.get(record.start)
        failed = {"outcome": FAILED, "reason": "tracking", "detail": failure}
        entry |= failed if failure else {"outcome": PENDING}
    return entry


def _with_earlier_work(store: Path, work: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
    totals = _recorded(store, "counts_by_rank", dict)
    for rank, counts in work.items():
        totals[rank] = Counter(totals.get(rank, {})) + Counter(counts)
    return totals


def summary(store: Path, manifest: dict[str, Any]) -> str:
    counts = manifest["counts"]
    tracks = f", tracks {manifest['track_set']!r}" if manifest["track_set"] else ""
    lines = [f"Store {store}: {counts[STORED]:,} episodes, {manifest['frames']:,} frames{tracks}"]
    lines += [f"  {count:,} {reason}" for reason, count in manifest["counts_by_reason"].items()]
    if counts[PENDING]:
        lines.append(f"  {counts[PENDING]:,} wait for another shard")
    if gone := manifest["gone_from_source"]:
        lines.append(f"  {len(gone):,} have left the source, such as {gone[0]}, and train no more")
    lines += _track_quality(manifest)
    failures = [episode for episode in manifest["episodes"] if episode["outcome"] == FAILED]
    lines += [f"  {e['id']} failed: {e['detail']}" for e in failures[:_FAILURES_SHOWN]]
    if counts[SKIPPED] or failures:
        lines.append(f"  Each episode's outcome is in {manifest_path(store)}")
    return "\n".join(lines)


def _track_quality(manifest: dict[str, Any]) -> list[str]:
    """A line for each camera. A set of clicked points has figures of its own."""
    name = manifest["track_set"]
    if not name or "tracker" not in manifest["track_sets"].get(name, ()):
        return []
    episodes = (episode.get("tracks", {}).get(name, {}) for episode in manifest["episodes"])
    return [f"  {line}" for line in quality_lines(episodes)]
