"""Recordings by the writers of `rosbags` and `mcap`. A message is (seconds, topic, content)."""

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

EPOCH = 1_700_000_000 * 10**9
VIDEO = "foxglove_msgs/msg/CompressedVideo"
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.LATEST)
for _types in (ROS1, ROS2):
    _types.register(get_types_from_msg("string frame_id\nuint8[] data\nstring format", VIDEO))


def image(pixels, encoding="rgb8", padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    height, width = pixels.shape[:2]
    size = {"height": height, "width": width, "step": rows.shape[1], "is_bigendian": 0}
    return "sensor_msgs/msg/Image", {**size, "encoding": encoding, "data": rows.ravel()}


def compressed(data, form, kind="sensor_msgs/msg/CompressedImage"):
    return kind, {"format": form, "data": np.frombuffer(data, np.uint8)}


def joints(**positions):
    values = np.array([*positions.values()], float)
    return "sensor_msgs/msg/JointState", {"name": [*positions], "position": values}


def pose(x):
    return "geometry_msgs/msg/PoseStamped", {
        "pose": {"position": {"x": x}, "orientation": {"w": 1.0}}
    }


def text(words):
    return "std_msgs/msg/String", {"data": words}


def built(types, kind, given):
    """With zeros for all that is not `given`."""
    values = {}
    for name, (node, about) in types.fielddefs[kind][1]:
        own = given.get(name, given.get(name.lower()))
        if node.name == "NAME":
            own = built(types, about, own or {})
        elif own is None and node.name == "BASE":
            own = "" if about[0] == "string" else 0
        elif own is None:
            own = np.zeros(about[1] if node.name == "ARRAY" else 0)
        values[name] = own
    return types.types[kind](**values)


def serialized(messages, types, skew):
    for seconds, topic, (kind, given) in messages:
        time = EPOCH + round(seconds * 1e9)
        stamp = dict(zip(("sec", "nanosec"), divmod(time - round(skew * 1e9), 10**9), strict=True))
        content = built(types, kind, given | {"header": {"stamp": stamp}})
        serialize = types.serialize_ros1 if types is ROS1 else types.serialize_cdr
        yield time, topic, kind, bytes(serialize(content, kind))


def write_bag(path, messages, skew=0.0, chunk=4096, codec=None):
    """The suffix chooses the format. With none, it is the folder of a ROS 2 bag."""
    path.parent.mkdir(parents=True, exist_ok=True)
    types, channels = ROS1 if path.suffix == ".bag" else ROS2, {}
    messages = sorted(messages, key=lambda m: m[0]) if isinstance(messages, list) else messages
    rows = serialized(messages, types, skew)
    if path.suffix == ".mcap":
        with path.open("wb") as file:
            writer = McapWriter(file, chunk, CompressionType[codec or "NONE"])
            writer.start("ros2")
            for time, topic, kind, data in rows:
                if topic not in channels:
                    definition = types.generate_msgdef(kind, ros_version=2)[0].encode()
                    schema = writer.register_schema(kind, "ros2msg", definition)
                    channels[topic] = writer.register_channel(topic, "cdr", schema)
                writer.add_message(channels[topic], time, data, time)
            writer.finish()
        return path
    writer = rosbag1.Writer(path) if types is ROS1 else rosbag2.Writer(path, version=9)
    writer.chunk_threshold = chunk
    if codec:
        writer.set_compression(writer.CompressionFormat[codec])
    with writer:
        for time, topic, kind, data in rows:
            if topic not in channels:
                channels[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(channels[topic], time, data)
    return path
