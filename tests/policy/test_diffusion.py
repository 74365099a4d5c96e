import pytest
import torch

from trackpolicy.policy.heads.diffusion import DiffusionHead

diffusers = pytest.importorskip("diffusers")
CONTEXT = torch.zeros(3, 4)


@pytest.mark.parametrize("sampler", ["ddim", "ddpm"])
def test_every_count_of_steps_reaches_the_learned_chunk(sampler):
    """The network is exact for demonstrations that always give 0.7."""
    for steps in range(1, 101):
        head, seen = DiffusionHead(4, 2, 1, 8, 1, sampler=sampler, steps=steps), []

        def exact(context, chunk, levels, head=head, seen=seen):
            alpha = head.scheduler.alphas_cumprod[int(levels[0])]
            seen.append((int(levels[0]), (chunk - alpha.sqrt() * 0.7) / (1 - alpha).sqrt()))
            return alpha.sqrt() * seen[-1][1] - (1 - alpha).sqrt() * 0.7

        head._predict = exact
        chunk = head.sample(CONTEXT, torch.Generator().manual_seed(0))

        levels, noises = zip(*seen, strict=True)
        assert len(set(levels)) == len(levels) == steps and levels[0] == 99 and min(levels) >= 0
        torch.testing.assert_close(chunk, torch.full_like(chunk, 0.7), atol=1e-4, rtol=0)
        if sampler == "ddim":  # it keeps its noise, if each step lands on the next one's level
            torch.testing.assert_close(noises[-1], noises[0], atol=1e-3, rtol=0)


@pytest.mark.parametrize("prediction", ["v_prediction", "epsilon", "sample"])
@pytest.mark.parametrize(("steps", "clip"), [(1, None), (5, 0.5), (10, None)])
def test_ddim_equals_diffusers_where_its_stride_fits(prediction, steps, clip):
    head = DiffusionHead(4, 4, 2, 8, 1, steps=steps, prediction=prediction, clip=clip)
    theirs = diffusers.DDIMScheduler(
        100,
        beta_schedule="squaredcos_cap_v2",
        prediction_type=prediction,
        clip_sample=clip is not None,
        clip_sample_range=clip,
        timestep_spacing="trailing",
    )
    theirs.set_timesteps(steps)
    chunk = torch.randn(3, 4, 2, generator=torch.Generator().manual_seed(0))
    for level in theirs.timesteps.tolist():
        predicted = head._predict(CONTEXT, chunk, torch.full((3,), float(level)))
        chunk = theirs.step(predicted, level, chunk).prev_sample

    assert torch.equal(head.sample(CONTEXT, torch.Generator().manual_seed(0)), chunk)
