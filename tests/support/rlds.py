"""RLDS data sets, written by tensorflow-datasets' own serializer."""

import json
import struct

import google_crc32c
import numpy as np
import simplejpeg
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from support.frames import painted_frame

gcs_utils._is_gcs_disabled = True

features = tfds.features


def framed(payload):
    def with_checksum(content):
        crc = google_crc32c.value(content)
        rotated = (crc >> 15) + (crc % 2**15) * 2**17
        return content + struct.pack("<I", (rotated + 0xA282EAD8) % 2**32)

    return with_checksum(struct.pack("<Q", len(payload))) + with_checksum(payload)


def jpeg(index, size=(48, 96)):
    return simplejpeg.encode_jpeg(painted_frame(index, size), 90)


def tensor(*shape, dtype=np.float32, **options):
    return features.Tensor(shape=shape, dtype=dtype, **options)


def schema(step, **others):
    return features.FeaturesDict({"steps": features.Dataset(step), **others})


def write_rlds(folder, declared, **splits):
    """Each split is a list of shards, and each shard a list of episodes or of payloads."""
    folder.mkdir(parents=True, exist_ok=True)
    declared.save_config(str(folder))
    described = []
    for split, shards in splits.items():
        size = 0
        for number, shard in enumerate(shards):
            payloads = [e if isinstance(e, bytes) else declared.serialize_example(e) for e in shard]
            name = f"toy-{split}.tfrecord-{number:05d}-of-{len(shards):05d}"
            (folder / name).write_bytes(b"".join(map(framed, payloads)))
            size += sum(map(len, payloads))
        lengths = [str(len(shard)) for shard in shards]
        described.append({"name": split, "numBytes": str(size), "shardLengths": lengths})
    info = {"name": "toy", "fileFormat": "tfrecord", "splits": described}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def read_with_tfds(folder):
    """Each episode's split and its values as the library decodes them."""
    info = tfds.builder_from_directory(str(folder)).info
    for name, split in info.splits.items():
        for path in split.filepaths:
            content, start = path.read_bytes(), 0
            while start < len(content):
                (length,) = struct.unpack_from("<Q", content, start)
                yield name, info.features.deserialize_example_np(content[start + 12 :][:length])
                start += length + 16
