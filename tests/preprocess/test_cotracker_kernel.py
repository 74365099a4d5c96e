import sys
from types import SimpleNamespace

import pytest
import torch

from support.commands import run
from trackpolicy.preprocess.trackers.cotracker.network import CoTrackerNetwork

triton = pytest.importorskip("triton")


def largest_difference(device):
    generator = torch.Generator().manual_seed(0)
    maps, templates, xy = (
        torch.randn(shape, generator=generator).to(device)
        for shape in ((4, 9, 13, 128), (3, 56, 128), (3, 19, 2))
    )
    slots = torch.randint(4, (19,), generator=generator).to(device)  # more than one run of frames
    arguments = maps, slots, 5 + 6 * xy, templates  # some lie outside
    model = SimpleNamespace(corr_radius=3)
    plain, fused = (
        CoTrackerNetwork(model, torch.device(device), torch.float32, (0, 0), 1, 1, fused)._scores(
            *arguments
        )
        for fused in (False, True)
    )
    return float((plain - fused).abs().max())


def test_it_equals_the_plain_path_under_the_interpreter():
    assert float(run([sys.executable, __file__], env={"TRITON_INTERPRET": "1"}).split()[-1]) < 1e-4


@pytest.mark.gpu
def test_it_equals_the_plain_path_on_a_gpu():
    assert largest_difference("cuda") < 1e-4


@pytest.mark.parametrize("capability", [80, 90])
def test_it_compiles(capability, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from trackpolicy.preprocess.trackers.cotracker.kernel import _correlate

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kinds = ["*bf16", "*i64", "*fp32", "*bf16", "*bf16", "i32", "i32", "i32", *["constexpr"] * 3]
    signature = dict(zip(_correlate.arg_names, kinds, strict=True))
    source = triton.compiler.ASTSource(
        _correlate, signature, {"CHANNELS": 128, "ROWS": 56, "RUN": 16}
    )
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))
    assert f"sm_{capability}" in compiled.asm["ptx"] and compiled.asm["cubin"]


if __name__ == "__main__":
    print(largest_difference("cpu"))
