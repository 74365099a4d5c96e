import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.damage import assert_memory_below, edited_bytes
from support.rlds import framed
from trackpolicy.datasets.errors import InputError
from trackpolicy.datasets.sources.rlds.tfrecord import RecordFile, checksum

payload_lists = st.lists(st.binary(max_size=60), min_size=1, max_size=6)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("records") / "shard"


def read_each(path, count):
    file, results = RecordFile(path), []
    for number in range(count):
        try:
            results.append(file.read(number))
        except InputError as error:
            assert str(path) in str(error)
            results.append(None)
    return results


def test_checksum_is_the_masked_castagnoli_crc():
    rotated = (checksum(b"123456789") - 0xA282EAD8) % 2**32
    assert (rotated << 15 | rotated >> 17) % 2**32 == 0xE3069283  # the standard check value


@given(payload_lists, st.data())
def test_records_come_back_in_any_order(path, payloads, data):
    path.write_bytes(b"".join(map(framed, payloads)))
    order = data.draw(st.lists(st.integers(0, len(payloads) - 1), min_size=1))
    file = RecordFile(path)
    assert [file.read(number) for number in order] == [payloads[number] for number in order]
    assert file.count() == len(payloads)


@given(payload_lists, st.data())
def test_a_cut_loses_exactly_the_records_that_it_reaches(path, payloads, data):
    content = b"".join(map(framed, payloads))
    size = data.draw(st.integers(0, len(content) - 1))
    path.write_bytes(content[:size])
    ends = [sum(len(p) + 16 for p in payloads[: n + 1]) for n in range(len(payloads))]
    expected = [p if end <= size else None for p, end in zip(payloads, ends, strict=True)]
    assert read_each(path, len(payloads)) == expected


def test_no_flipped_bit_goes_unnoticed(path):
    payloads = [b"first", b"", b"third"]
    content = b"".join(map(framed, payloads))
    for bit in range(8 * len(content)):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        results = read_each(path, 3)
        assert None in results
        assert all(got in (None, right) for got, right in zip(results, payloads, strict=True))


def test_a_damaged_payload_spares_the_records_after_it(path):
    path.write_bytes(framed(b"aaa").replace(b"aaa", b"aab") + framed(b"ccc"))
    assert read_each(path, 2) == [None, b"ccc"]


@given(st.binary(max_size=100))
def test_noise_is_refused(path, noise):
    path.write_bytes(noise)
    assert read_each(path, 2) == [None, None]


def test_an_absurd_length_is_refused_before_it_is_allocated(path):
    length = struct.pack("<Q", 2**60)
    path.write_bytes(length + struct.pack("<I", checksum(length)) + b"short")
    with pytest.raises(InputError, match="cut short"):
        RecordFile(path).read(0)


@given(payload_lists, st.data())
def test_any_edit_gives_the_right_records_or_an_error(path, payloads, data):
    path.write_bytes(edited_bytes(data, b"".join(map(framed, payloads))))

    def read():
        results = read_each(path, len(payloads))
        assert all(got in (None, right) for got, right in zip(results, payloads, strict=True))
        with suppress(InputError):
            assert RecordFile(path).count() <= len(payloads)

    assert_memory_below(2**20, read)
