"""The messages of one recording, in the order of its file, which need not have been closed."""

import bz2
import io
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from trackpolicy.common.errors import InputError, import_extra
from trackpolicy.datasets.guards import as_input_error, check_file
from trackpolicy.datasets.sources.mirror import fetched

_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG_HEADER, _CHUNK, _CONNECTION = 2, 3, 5, 7  # kinds of record in a ROS 1 bag
_IDL_SEPARATOR = "=" * 80 + "\n"


class Message(NamedTuple):
    topic: str  # without its first slash
    kind: str  # such as sensor_msgs/msg/Image
    nanoseconds: int  # when the recorder received it
    decode: Callable[[], Any]


class Bag:
    """`path` is a file, or the folder of a ROS 2 bag."""

    def __init__(self, path: Path) -> None:
        for file in path.iterdir() if path.is_dir() else [path]:
            fetched(file)
        self.path, self.is_cut_off = path if path.is_dir() else check_file(path), False
        self._is_checked = False  # each camera reads the file again, and checksums take long

    def messages(self, topic: str | None = None) -> Iterator[Message]:
        """Those of one `topic`, or all. Afterwards `is_cut_off` says if the file ends too soon."""
        import_extra("rosbags", "bags")
        read = {".bag": self._ros1, ".mcap": self._mcap}.get(self.path.suffix.lower(), self._ros2)
        # Each of these libraries, and each of their codecs, has errors of its own.
        with as_input_error(Exception, f"{self.path} is damaged", "Restore it, or exclude it."):
            try:
                yield from (each for each in read() if topic in (None, each.topic))
            except EOFError:
                self.is_cut_off = True
        self._is_checked = True

    def _mcap(self) -> Iterator[Message]:
        from mcap import records
        from mcap.stream_reader import StreamReader, breakup_chunk

        schemas, channels = dict[int, Any](), dict[int, tuple[str, str, bytes, str]]()
        with _Whole(io.FileIO(self.path)) as file:
            for outer in StreamReader(file, emit_chunks=True).records:
                inner = [outer]
                if isinstance(outer, records.Chunk):
                    inner = breakup_chunk(outer, validate_crc=not self._is_checked)
                for record in inner:
                    if isinstance(record, records.Schema):
                        schemas[record.id] = record
                    elif isinstance(record, records.Channel):
                        schema = schemas.get(record.schema_id)
                        kind, text = (schema.name, schema.data) if schema else ("unknown", b"")
                        channels[record.id] = record.topic, kind, text, record.message_encoding
                    elif isinstance(record, records.Message):
                        yield _message(*channels[record.channel_id], record.log_time, record.data)

    def _ros1(self) -> Iterator[Message]:
        """`rosbags` needs the index at a bag's end, which a killed recorder never wrote."""
        from rosbags.rosbag1.reader import Header

        connections = {}
        with _Whole(io.FileIO(self.path)) as file:
            if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
                raise InputError(f"{self.path} is not a ROS 1 bag of version 2.0.")
            for header, data in _ros1_records(file):
                if (kind := header.get_uint8("op")) == _BAG_HEADER:
                    self.is_cut_off = (
                        not 0 < header.get_uint64("index_pos") <= self.path.stat().st_size
                    )
                elif kind == _CONNECTION:
                    about = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                    own = header.get_string("topic"), about.get_string("type")
                    connections[header["conn"]] = *own, about["message_definition"], "ros1"
                elif kind == _MESSAGE:
                    yield _message(*connections[header["conn"]], header.get_time("time"), data)

    def _ros2(self) -> Iterator[Message]:
        from rosbags.rosbag2 import Reader

        with Reader(self.path) as reader:
            for connection, time, data in reader.messages():
                kind, text = connection.msgtype, connection.msgdef.data.encode()
                yield _message(connection.topic, kind, text, "cdr", time, data)


class _Whole(io.BufferedReader):
    """A read gives all that was asked for, so that no half of a record is taken for one."""

    def read(self, size: int | None = -1, /) -> bytes:
        if len(data := super().read(size)) < (size or 0):
            raise EOFError
        return data


def _ros1_records(file: _Whole) -> Iterator[tuple[Any, bytes]]:
    """Each header and its data, with the records of a chunk in its place."""
    import lz4.frame
    from rosbags.rosbag1.reader import Header, read_uint32

    while file.peek(1):
        header = Header.read(file)
        size = read_uint32(file)
        if header.get_uint8("op") != _CHUNK:
            yield header, file.read(size)
        elif (codec := header.get_string("compression")) != "none":
            if not size:  # it is filled in when the chunk is closed
                raise EOFError
            data = {"bz2": bz2.decompress, "lz4": lz4.frame.decompress}[codec](file.read(size))
            yield from _ros1_records(_Whole(io.BytesIO(data)))  # type: ignore[arg-type]


def _message(topic: str, kind: str, text: bytes, encoding: str, time: int, data: bytes) -> Message:
    kind = kind if "/msg/" in kind else kind.replace("/", "/msg/")
    return Message(topic.lstrip("/"), kind, time, partial(_decode, kind, text, encoding, data))


def _decode(kind: str, definition: bytes, encoding: str, data: bytes) -> Any:
    if encoding not in ("ros1", "cdr"):
        raise InputError(
            f"Its messages are encoded as {encoding}, and only those of ROS 1 and 2 are read."
        )
    with as_input_error(Exception, f"A message of type {kind} cannot be decoded", ""):
        types = _types(kind, definition.decode())
        return (types.deserialize_cdr if encoding == "cdr" else types.deserialize_ros1)(data, kind)


@cache
def _types(kind: str, definition: str) -> Any:
    """Bags from before ROS 2 Iron hold no definitions, and have the standard ones."""
    from rosbags import typesys

    types = typesys.get_typestore(typesys.Stores.EMPTY if definition else typesys.Stores.LATEST)
    if definition.startswith(f"{_IDL_SEPARATOR}IDL: "):
        for part in definition.split(_IDL_SEPARATOR)[1:]:
            types.register(typesys.get_types_from_idl(part.partition("\n")[2]))
    elif definition:
        types.register(typesys.get_types_from_msg(definition, kind))
    return types
