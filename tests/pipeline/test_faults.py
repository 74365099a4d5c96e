"""Faults between the data and the policy that users of other tools have met."""

import json

import numpy as np
import pytest
import torch

from support import witnesses
from support.commands import ROOT, TINY, overrides, run, torchrun
from support.stores import counting_episode, ingest
from trackpolicy.datasets.store import EpisodeStore
from trackpolicy.datasets.windows import WindowDataset
from trackpolicy.demo.source import DemoSource
from trackpolicy.policy.heads.diffusion import DiffusionHead
from trackpolicy.policy.heads.transformer import TransformerHead


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """A run of just over one pass through two demonstrations, and a rollout."""
    folder = tmp_path_factory.mktemp("ranks")
    source = DemoSource(2)
    steps = sum(source.load(ref.id).length for ref in source.episodes())
    words = overrides(
        *("task=demo", "reader.episodes=2", "tracker=none", "logger=csv", *TINY),
        *("trainer.devices=2", f"trainer.max_steps={steps // 8 + 1}", "data.split.val_ratio=0"),
        *("eval.episodes=1", "eval.videos=0", *witnesses.OVERRIDES),
        store=folder / "store",
        run_dir=folder / "run",
    )
    run([*torchrun(2), ROOT / "train.py", *words], env={"WITNESS_DIR": str(folder)})
    return folder


def test_ranks_neither_overlap_nor_skip_windows(two_ranks):
    windows = sum(map(len, EpisodeStore(two_ranks / "store")))
    ranks = [(two_ranks / f"rank{rank}").read_text().splitlines() for rank in range(2)]
    in_turn = np.reshape(ranks, (2, -1, 4)).swapaxes(0, 1).ravel().tolist()

    assert len(set(in_turn[:windows])) == len(set(in_turn)) == windows < len(in_turn)


def test_no_rank_waits_for_a_rollout_so_none_can_time_out(two_ranks):
    assert json.loads((two_ranks / "run/eval.json").read_text())["episodes"] == 1


def test_a_three_step_episode_in_a_horizon_of_16_counts_three_steps_in_any_head(tmp_path):
    window = WindowDataset(ingest([counting_episode(3)], tmp_path), 1, 16)[0]
    actions, context = torch.as_tensor(window["action"])[None], torch.zeros(1, 3)
    mask = torch.as_tensor(window["action_mask"]).reshape(1, 16, -1)
    real = actions[:, :3]
    regression, diffusion = TransformerHead(3, 16, 2), DiffusionHead(3, 16, 2, prediction="sample")
    diffusion._predict = lambda context, chunk, levels: torch.zeros_like(chunk)

    distance = (regression(context)[:, :3] - real).abs().mean()
    torch.testing.assert_close(regression.loss(context, actions, mask), distance)
    torch.testing.assert_close(diffusion.loss(context, actions, mask), real.square().mean())
