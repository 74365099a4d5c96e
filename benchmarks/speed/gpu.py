"""Every GPU figure beside its peer, with no network and no outside data. See `make bench-gpu`."""

import sys

import torch

from benchmarks.speed import cotracker
from benchmarks.speed.common import Options, in_new_process
from benchmarks.speed.feeding import data_wait

CONTENDERS = [*cotracker.LABELS][1:]  # upstream in fp32 always runs


def measure(options: Options) -> dict[str, str]:
    """A toy run goes through the same steps on a CPU, without what only a GPU can do."""
    if options.toy:
        size, contenders, name = ["--frames=2", "--points=4"], ["fp32"], "none"
        waiting = in_new_process(data_wait, options.scratch, 2, "data.batch_size=1")
    elif torch.cuda.is_available():
        size, contenders = ["--frames=300", "--points=1000", "--device=cuda:0"], CONTENDERS
        name = torch.cuda.get_device_name()
        waiting = in_new_process(data_wait, options.scratch, 600, "trainer.devices=1")
    else:
        sys.exit("error: there is no CUDA device.")
    runs, workload = cotracker.compare(
        cotracker.parse(["--data=", *size, "--precision", *contenders])
    )
    first = runs[contenders[-1]].first
    note = (
        f"{workload} GPU: {name}.\nThe last row's first clip takes {first:.0f} s.\n"
        f"`recipe=arm` on two cameras of 180x320 waits for data {waiting:.1%} of the time."
    )
    return {"gpu": cotracker.as_table(runs, contenders, note)}
