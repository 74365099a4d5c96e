"""`trackpolicy replay`"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from trackpolicy.cli.data_arguments import NAMES, data_parser, open_data
from trackpolicy.common.errors import InputError
from trackpolicy.common.files import check_replaceable
from trackpolicy.common.terminal import as_json, counted, printable
from trackpolicy.tools.output import check_output, output_folder
from trackpolicy.tools.pictures import NO_TRACKS, is_saved_video, save_frames, save_video
from trackpolicy.tools.replay import EpisodeReplay, Replay, Step, choose_steps, draw_steps

_EXAMPLES = """
    trackpolicy replay demos.hdf5 --episode 3 --steps 1:5:2
    trackpolicy replay data/bridge --random 5 --seed 0 --out frames --cameras image_0
    trackpolicy replay STORE --episode episode_000012 --video episode.mp4
    trackpolicy replay demos.hdf5 --steps all --json | jq .action
"""
_MAX_VALUES_SHOWN = 64


def main(argv: list[str]) -> int:
    args = _parser().parse_args(_with_negative_steps_joined(argv))
    if args.tracks and not (args.out or args.video):
        raise InputError("--tracks chooses what is drawn. Add --out DIR or --video FILE.")
    if args.video and args.random is not None and args.episode is None:
        raise InputError("--video shows one episode. Add --episode, or save PNGs with --out.")
    replay = Replay(open_data(args), args.cameras or None)
    folder = args.out and check_output(args.out, replay.data.path, args.overwrite)
    video = args.video and _video_path(args, replay.data.path)
    if folder and video and video.is_relative_to(folder):
        raise InputError(f"--video {args.video} lies in --out, which holds PNGs. Put it beside it.")
    if not (folder or video):
        for episode, steps in _chosen(replay, args):
            _print(episode, steps, args.json)
    if folder:
        count, tracks = 0, args.tracks or NO_TRACKS
        with output_folder(folder, args.overwrite) as draft:
            for episode, steps in _chosen(replay, args):
                count += save_frames(episode.recording, episode.cameras, steps, draft, tracks)
        print(f"Wrote {counted(count, 'PNG file')} to {folder}")
    if video:
        episode, steps = next(_chosen(replay, args))
        save_video(episode.recording, episode.cameras, steps, video, args.tracks)
        print(f"Wrote {counted(len(steps), 'step')} to {video}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = data_parser("replay", "Print an episode's steps, or save their frames.", _EXAMPLES)
    add, which = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "--episode",
        metavar="ID",
        help="the episode's id, or its position from 0 (default: the first)",
    )
    which(
        "--steps",
        default="all",
        help="which steps to show, such as 3, -1, 1:5:2 or 0,10,20 (default: all)",
    )
    which(
        "--random",
        type=_count,
        metavar="N",
        help="show N random steps, from --episode or else from all episodes",
    )
    add("--seed", type=_count, help="the seed for --random")
    add("--cameras", **NAMES, metavar="NAME", help="the cameras to show (default: all)")
    add("--out", metavar="DIR", help="save the frames as DIR/EPISODE/CAMERA/STEP.png")
    add(
        "--video",
        metavar="FILE.mp4",
        help="save a video of the cameras side by side, with their tracks",
    )
    add(
        "--tracks",
        metavar="NAME",
        help="the track set to draw, or `none` (default: all on a video, none on PNGs)",
    )
    add("--overwrite", action="store_true", help="replace an earlier --out or --video")
    add("--json", action="store_true", help="print a line of JSON for each step")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _with_negative_steps_joined(argv: list[str]) -> list[str]:
    """argparse would take the `-3:` of `--steps -3:` for a flag."""
    joined: list[str] = []
    for argument in argv:
        if joined[-1:] == ["--steps"] and re.match(r"-\d", argument):
            argument = f"{joined.pop()}={argument}"
        joined.append(argument)
    return joined


def _chosen(replay: Replay, args: argparse.Namespace) -> Iterator[tuple[EpisodeReplay, list[int]]]:
    """The episodes that the flags name, each with its steps."""
    if args.random is not None and args.episode is None:
        yield from replay.locate(draw_steps(args.random, len(replay), args.seed))
        return
    episode = replay.episode(0 if args.episode is None else args.episode)
    if args.random is None:
        yield episode, choose_steps(args.steps, episode)
    else:
        yield episode, draw_steps(args.random, len(episode), args.seed)


def _video_path(args: argparse.Namespace, data: Path) -> Path:
    path = Path(args.video).expanduser().resolve()
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise InputError(f"--video {args.video} must name a file that ends in .mp4.")
    if path.is_relative_to(data.resolve()):
        raise InputError(f"--video {args.video} is within {data}, which is only read.")
    check_replaceable(path, is_saved_video)
    if path.exists() and not args.overwrite:
        raise InputError(f"{args.video} already exists. Add --overwrite to replace it.")
    return path


def _print(episode: EpisodeReplay, steps: list[int], as_lines_of_json: bool) -> None:
    if not as_lines_of_json:
        said = f": {episode.recording.instruction!r}" if episode.recording.instruction else ""
        print(printable(f"episode {episode.id}, {counted(len(episode), 'step')}{said}"))
    for step in episode.steps(steps):
        if as_lines_of_json:
            print(json.dumps(_record(step), default=str))
        else:
            print(f"step {step.index}" + ("" if step.time is None else f" at {step.time:.3f} s"))
            print("\n".join(map(printable, _lines(step.groups(), "  "))))


def _record(step: Step) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if np.ndim(value) > 1 and np.size(value) > _MAX_VALUES_SHOWN:
            return {"shape": value.shape, "dtype": value.dtype.name}
        return as_json(value)

    facts = {"episode": step.episode, "step": step.index, "time": step.time}
    return plain(facts | {"instruction": step.instruction} | step.groups())


def _lines(tree: dict[str, Any], indent: str) -> Iterator[str]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name}: {_text(value)}"


def _text(value: Any) -> str:
    if np.size(value) > _MAX_VALUES_SHOWN:
        return f"{value.dtype} {value.shape}"
    if np.ndim(value):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, np.floating):
        return f"{value:.6g}" if abs(value) < 1e6 else str(value)  # a clock needs all its digits
    return repr(value.item())
