"""Reading what a training run leaves behind."""

import csv
import json
import struct

import torch
from wandb.proto.wandb_internal_pb2 import Record


def checkpoint(run_dir, name="last"):
    return torch.load(run_dir / f"{name}.ckpt", weights_only=True)


def same_weights(first, second):
    """Whether two runs ended with bit-equal weights and averages."""
    ours, theirs = (checkpoint(run_dir)["state_dict"] for run_dir in (first, second))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[k], theirs[k]) for k in ours)


def metric(run_dir, name):
    with (run_dir / "metrics.csv").open() as file:
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row[name]}


def wandb_records(file):
    """The records of an offline run, which W&B frames as LevelDB frames its log."""
    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) and room < 7:
            at += room
            continue
        length, kind = struct.unpack_from("<4xHB", data, at)
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def wandb_history(records):
    return [
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in r.history.item
        }
        for r in records
        if r.HasField("history")
    ]
