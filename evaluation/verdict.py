"""Whether a policy is worth trying on a robot, from the figures of eval.json, in plain lines."""

from collections.abc import Iterator
from statistics import median
from typing import Any

from trackpolicy.evaluation.kinds import GRIPPER, POSITION, ROTATION

Json = dict[str, Any]

BASELINES = {"state_error": "holding the state", "mean_action_error": "the mean action"}

_SUCCESS = 0.5  # of the rollouts
_MARGIN = 0.5  # of a baseline's error, which the policy must stay below
_TURNED = {"rad": 0.1, "degrees": 5.7}  # a smaller error in rotation is no matter
_VARIES = 0.12  # of the hand's travel: from here on, demonstrations depend on something
_NOTICES = 1.15  # the factor by which swapping an input that matters raises the error
_EXACT = 0.2  # of a baseline's error: a policy that is so close has all that it needs
_MISSES_CM = {"contact": 3.0, "release": 6.0}  # people are less exact in putting things down
_JUMP = 2.0  # times the demonstrations' largest step


def verdict(result: Json) -> Json:
    reasons = [*_closed_loop(result), *(open_loop_reasons(result.get("open_loop") or {}))]
    return {"ok": not reasons, "reasons": reasons}


def verdict_lines(judged: Json | None) -> list[str]:
    if judged is None:
        return ["No verdict: this policy has not been evaluated, so nothing shows that it works."]
    if judged["ok"]:
        return ["Verdict: worth trying on a robot, with its emergency stop within reach."]
    return ["Verdict: not worth trying on a robot.", *(f"  {line}" for line in judged["reasons"])]


def open_loop_reasons(figures: Json) -> Iterator[str]:
    if not figures:
        return
    if not figures["by_kind"]:
        yield "Its export has no baselines to compare it with. Evaluate it with checkpoint=last."
        return
    for name, errors in figures.get("waypoints", {}).items():
        if median(errors) > _MISSES_CM[name]:
            yield f"It plans its {name} {median(errors):.1f} cm from where the held-out hands went."
    if "waypoints" not in figures:
        yield from _baselines(figures["by_kind"])
        yield from _attention(figures)
    if (gripper := figures.get("gripper")) and not gripper["worked"]:
        yield f"It never works the gripper, as {gripper['recorded']} held-out episodes do."
    if (jump := figures["largest_jump"])["ratio"] > _JUMP:
        yield (
            f"It jumps by {jump['policy']:.3g} in {jump['dimension']}, where the demonstrations "
            f"step by at most {jump['recorded']:.3g}."
        )
    for episode, fault in list(figures["faults"].items())[:1]:
        yield f"Its checks would have stopped it in episode {episode}: {fault}"


def open_loop_lines(figures: Json) -> Iterator[str]:
    """The figures behind the verdict."""
    count = len(figures["episodes"])
    yield f"Open-loop action error {figures['action_error']:.4g} on {count} held-out episodes"
    for kind, errors in figures["by_kind"].items():
        others = (f"{text} {errors[key]:.3g}" for key, text in BASELINES.items() if key in errors)
        amount = _amount(errors["action_error"], errors["unit"])
        yield f"  {kind:<9} {amount:<12} against {', and '.join(others)}"
    if len(by_instruction := figures["by_instruction"]) > 1:
        for text, own in list(by_instruction.items())[:6]:
            errors = ", ".join(
                f"{kind} {e['action_error']:.3g}" for kind, e in own["by_kind"].items()
            )
            yield f"  {text!r:.60}: {errors}"
    if waypoints := figures.get("waypoints"):
        misses = (f"the {name} {median(errors):.1f} cm" for name, errors in waypoints.items())
        yield f"Planned from the first frames, {' and '.join(misses)} from the recorded path"
        yield "The verdict rests on that and not on the action error, as replay has its own route"
    if jump := figures.get("largest_jump"):
        yield "Largest jump in {dimension}: {policy:.3g}; recorded, {recorded:.3g}".format(**jump)
    for text in dict.fromkeys(each["instruction"] for each in figures.get("reach", ())):
        tries = [each for each in figures["reach"] if each["instruction"] == text]
        yield f"Reach{f' for {text!r:.60}' * (len(by_instruction) > 1)}: {_reach(tries, figures)}"


def _reach(tries: list[Json], figures: Json) -> str:
    unit = figures["by_kind"][POSITION]["unit"]
    closed = [each["distance"] for each in tries if each["closes"]]
    usual = [each["mean_grasp_distance"] for each in tries if each["mean_grasp_distance"]]
    parts = [f"it closes {_amount(median(closed), unit)} from the recorded grasp"] if closed else []
    if len(closed) < len(tries):
        parts.append(f"it never closes the gripper in {len(tries) - len(closed)} of {len(tries)}")
    if usual:
        parts.append(f"the mean grasp is {_amount(median(usual), unit)} off")
    return "; ".join(parts)


def _closed_loop(result: Json) -> Iterator[str]:
    if result["episodes"] and result["success_rate"] < _SUCCESS:
        yield f"It succeeds in only {result['success_rate']:.0%} of {result['episodes']} starts."
        for fault in [*filter(None, result["faults"])][:1]:
            count = sum(map(bool, result["faults"]))
            yield f"Its checks found a fault in {count} of them, such as: {fault}"


def _baselines(by_kind: Json) -> Iterator[str]:
    for place, (kind, errors) in enumerate(by_kind.items()):
        # A gripper waits most of the time, and so holding it is hard to beat.
        rivals = [
            key for key in BASELINES if key in errors and (kind, key) != (GRIPPER, "state_error")
        ]
        best = min(rivals, key=errors.get)
        error, limit = errors["action_error"], errors[best] * (_MARGIN if place == 0 else 1)
        if kind == ROTATION and place:  # many tasks hardly turn the hand
            limit = max(2 * limit, _TURNED.get(errors["unit"], 0))
        if error > limit:
            how = "worse than" if error > errors[best] else "more than half"
            yield (
                f"Its {kind} error of {_amount(error, errors['unit'])} is {how} that of "
                f"{BASELINES[best]}, {_amount(errors[best], errors['unit'])}."
            )


def _attention(figures: Json) -> Iterator[str]:
    main = next(iter(figures["by_kind"].values()))
    is_exact = main["action_error"] < _EXACT * min(main[key] for key in BASELINES if key in main)
    swaps = {"cameras": "another episode's frames", "instruction": "another instruction"}
    for name, swap in swaps.items():
        probe = figures.get(name)
        if not probe or probe["variation"] < _VARIES or (is_exact and name == "instruction"):
            continue
        if probe["swapped_error"] < _NOTICES * probe["error"]:
            yield (
                f"It makes little use of its {name}, though the demonstrations go to different "
                f"places: its error is {probe['error']:.3g}, and {probe['swapped_error']:.3g} "
                f"with {swap}."
            )


def _amount(value: float, unit: str) -> str:
    return f"{value:.3g} {unit}".rstrip()
