"""From what release 0.1.0 wrote. It had one network for policies, and one for track predictors."""

from typing import Any

Json = dict[str, Any]

_NETWORKS = "trackpolicy.policy.networks"
_NETWORK_KEYS = (
    *("head", "width", "encoder", "subtract_background", "detector", "origin", "tokens"),
    *("point_encoder", "guide_grid", "object", "object_jitter"),
)


def track_settings(settings: Json) -> Json:
    tracker = settings.get("tracker")
    if isinstance(tracker, dict) and str(tracker.get("model")).startswith("cotracker3_"):
        # It also described its one way of cutting long episodes, in a sentence.
        return settings | {"tracker": {k: v for k, v in tracker.items() if k != "long_episodes"}}
    return settings


def checkpoint(record: Json) -> Json:
    settings = record["settings"] | {"network": {"_target_": _network(record["spec"])}}
    return record | {"settings": settings, "spec": _spec(record["spec"])}


def config(file: Json) -> Json:
    options = {key: f"${{policy.{key}}}" for key in _NETWORK_KEYS}
    return {"network": {"_target_": f"{_NETWORKS}.mlp.MlpNetwork", **options}} | file


def policy(file: Json) -> Json:
    network = {"_target_": _network(file["data"]), **file["network"]}
    return file | {"network": network, "data": _spec(file["data"])}


def _network(spec: Json) -> str:
    name = "mlp.MlpNetwork" if spec["fields"]["action_size"] else "track_predictor.TrackPredictor"
    return f"{_NETWORKS}.{name}"


def _spec(spec: Json) -> Json:
    names = {"robots": "embodiments", "instructed": "uses_language"}
    return {names.get(key, key): value for key, value in spec.items()}
