"""Builds and reads record batches (magic 2), so that checks control every byte of a Produce."""

import gzip
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from harness.expect import equal
from harness.schema import Message, Reader, varint

GZIP, LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x01, 0x08, 0x10, 0x20
# A fixed moment in the past (November 2023), so that requests repeat from run to run.
TIME = 1_700_000_000_000

_PREFIX = struct.Struct(">qiibI")
_HEADER = struct.Struct(">hiqqqhii")
_HEADER_FIELDS = (
    "attributes",
    "last_offset_delta",
    "base_timestamp",
    "max_timestamp",
    "producer_id",
    "producer_epoch",
    "base_sequence",
    "count",
)
_CRC_TABLE = [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]


@dataclass
class Record:
    value: bytes | None = b"value"
    key: bytes | None = None
    timestamp: int = TIME
    headers: Sequence[tuple[bytes, bytes | None]] = ()
    offset_delta: int | None = None


def batch(
    *records: Record,
    base_offset: int = 0,
    leader_epoch: int = -1,
    magic: int = 2,
    **header: Any,
) -> bytes:
    """A batch with a right checksum. `header` replaces header fields or the `payload`, truthfully or not."""
    payload: bytes | None = header.pop("payload", None)
    base = records[0].timestamp if records else TIME
    fields = {
        "attributes": 0,
        "last_offset_delta": len(records) - 1,
        "base_timestamp": base,
        "max_timestamp": max((record.timestamp for record in records), default=base),
        "producer_id": -1,
        "producer_epoch": -1,
        "base_sequence": -1,
        "count": len(records),
    } | header
    if payload is None:
        payload = b"".join(_encode(record, index, base) for index, record in enumerate(records))
        payload = gzip.compress(payload, mtime=0) if fields["attributes"] & 7 == GZIP else payload
    body = _HEADER.pack(*fields.values()) + payload
    return _PREFIX.pack(base_offset, len(body) + 9, leader_epoch, magic, _crc32c(body)) + body


def decode(data: bytes) -> list[Message]:
    """The whole batches in `data`. A fetch may end in part of one, which clients drop too."""
    batches = []
    while len(data) >= _PREFIX.size and len(data) >= (size := 12 + _PREFIX.unpack_from(data)[1]):
        base_offset, _, leader_epoch, magic, crc = _PREFIX.unpack_from(data)
        body, data = data[_PREFIX.size : size], data[size:]
        equal(crc, _crc32c(body), "checksum of a batch")
        fields: Message = dict(zip(_HEADER_FIELDS, _HEADER.unpack_from(body), strict=True))
        payload, codec = body[_HEADER.size :], fields["attributes"] & 7
        if codec in (0, GZIP):
            reader = Reader(gzip.decompress(payload) if codec else payload)
            fields["records"] = [_decode(reader) for _ in range(fields["count"])]
        batches.append({"base_offset": base_offset, "leader_epoch": leader_epoch, "magic": magic, **fields})
    return batches


def _encode(record: Record, index: int, base_timestamp: int) -> bytes:
    delta = index if record.offset_delta is None else record.offset_delta
    body = b"\0" + _signed(record.timestamp - base_timestamp) + _signed(delta)
    body += _sized(record.key) + _sized(record.value) + _signed(len(record.headers))
    body += b"".join(_sized(name) + _sized(value) for name, value in record.headers)
    return _sized(body)


def _decode(reader: Reader) -> Message:
    def signed() -> int:
        number = reader.varint()
        return number >> 1 ^ -(number & 1)

    def sized() -> bytes | None:
        size = signed()
        return None if size < 0 else reader.take(size)

    signed()
    reader.take(1)
    record: Message = {
        "timestamp_delta": signed(),
        "offset_delta": signed(),
        "key": sized(),
        "value": sized(),
    }
    return record | {"headers": [(sized(), sized()) for _ in range(signed())]}


def _signed(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def _sized(data: bytes | None) -> bytes:
    return _signed(-1) if data is None else _signed(len(data)) + data


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF
