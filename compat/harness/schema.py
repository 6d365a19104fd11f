"""Encodes and decodes Kafka's messages by the schemas inside its client jar.

A message is a dict with the schema's field names. Encoding fills in defaults and leaves out what the
version lacks. Decoding is strict, so a reply that a lenient client would accept can still fail here.
"""

import json
import re
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from io import BytesIO
from typing import Any
from uuid import UUID

from harness import install
from harness.expect import Failure, expect

Message = dict[str, Any]
Field = dict[str, Any]
NO_UUID = UUID(int=0)

_NUMBERS = {
    "bool": "?",
    "int8": "b",
    "int16": ">h",
    "uint16": ">H",
    "int32": ">i",
    "int64": ">q",
    "float64": ">d",
}
_BYTES = ("bytes", "records")


@cache
def specifications() -> dict[str, Message]:
    jar = install.kafka() / "libs" / f"kafka-clients-{install.KAFKA_VERSION}.jar"
    with zipfile.ZipFile(jar) as archive:
        texts = [
            archive.read(name) for name in archive.namelist() if re.match(r"common/message/.*json", name)
        ]
    parsed = (json.loads(re.sub(rb"(?m)^\s*//.*$", b"", text)) for text in texts)
    return {specification["name"]: specification for specification in parsed}


def covers(versions: str, version: int) -> bool:
    """Whether a range such as `3`, `3+`, `3-5` or `none` holds the version."""
    if versions == "none":
        return False
    low, _, high = versions.partition("-")
    return int(low[:-1]) <= version if low.endswith("+") else int(low) <= version <= int(high or low)


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


class Reader(BytesIO):
    def take(self, size: int) -> bytes:
        data = self.read(size)
        expect(len(data) == size, "the message ends early")
        return data

    def number(self, layout: str) -> Any:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]

    def varint(self) -> int:
        byte = self.take(1)[0]
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7


class Schema:
    """One message type at one version."""

    def __init__(self, name: str, version: int) -> None:
        specification = specifications()[name]
        self.version = version
        self.flexible = covers(specification["flexibleVersions"], version)
        self._fields: list[Field] = specification["fields"]
        self._common = {shared["name"]: shared["fields"] for shared in specification.get("commonStructs", [])}

    def encode(self, message: Message) -> bytes:
        return self._write_struct(self._fields, message)

    def decode(self, reader: Reader) -> Message:
        return self._read_struct(self._fields, reader)

    def fill(self, choose: Callable[[Field], object], fields: list[Field] | None = None) -> Message:
        """A message with one item in each list, and the values that `choose` has for a field."""
        message: Message = {}
        for field in fields or self._fields:
            name, item = field["name"], field["type"].removeprefix("[]")
            if not self._has(field, "versions"):
                continue
            try:
                message[name] = choose(field)
            except KeyError:
                if "fields" in field or item in self._common:
                    inner = self.fill(choose, self._members(field))
                    message[name] = inner if item == field["type"] else [inner]
                elif field["type"] == "[]int32":
                    message[name] = [0]
        return message

    def _write_struct(self, fields: list[Field], message: Message) -> bytes:
        if unknown := message.keys() - {field["name"] for field in fields}:
            raise KeyError(f"no such fields: {unknown}")
        out, tagged = b"", {}
        for field in fields:
            if self._has(field, "taggedVersions"):
                if field["name"] in message:
                    tagged[int(field["tag"])] = self._write(field, field["type"], message[field["name"]])
            elif self._has(field, "versions"):
                out += self._write(field, field["type"], message.get(field["name"], self._default(field)))
        if self.flexible:
            out += varint(len(tagged))
            out += b"".join(varint(tag) + varint(len(data)) + data for tag, data in sorted(tagged.items()))
        return out

    def _write(self, field: Field, kind: str, value: Any) -> bytes:
        if kind in _NUMBERS:
            return struct.pack(_NUMBERS[kind], value)
        if kind == "uuid":
            return bytes(value.bytes)
        if not _has_length(kind):
            present = b"\x01" if self._is_nullable(field, kind) else b""
            return b"\xff" if value is None else present + self._write_struct(self._members(field), value)
        value = value.encode() if isinstance(value, str) else value
        length = -1 if value is None else len(value)
        prefix = varint(length + 1) if self._is_compact(field) else struct.pack(_length_layout(kind), length)
        if kind.startswith("[]"):
            return prefix + b"".join(self._write(field, kind[2:], item) for item in value or [])
        return prefix + (value or b"")

    def _read_struct(self, fields: list[Field], reader: Reader) -> Message:
        message, tagged = {}, {}
        for field in fields:
            if self._has(field, "taggedVersions"):
                tagged[int(field["tag"])] = field
                message[field["name"]] = self._default(field)
            elif self._has(field, "versions"):
                message[field["name"]] = self._read(field, field["type"], reader)
        for _ in range(reader.varint() if self.flexible else 0):
            tag = reader.varint()
            if tag not in tagged:
                raise Failure(f"unknown tagged field {tag}")
            data = Reader(reader.take(reader.varint()))
            message[tagged[tag]["name"]] = self._read(tagged[tag], tagged[tag]["type"], data)
        return message

    def _read(self, field: Field, kind: str, reader: Reader) -> Any:
        if kind in _NUMBERS:
            return reader.number(_NUMBERS[kind])
        if kind == "uuid":
            return UUID(bytes=reader.take(16))
        if not _has_length(kind):
            absent = self._is_nullable(field, kind) and reader.number("b") < 0
            return None if absent else self._read_struct(self._members(field), reader)
        length = reader.varint() - 1 if self._is_compact(field) else reader.number(_length_layout(kind))
        if length < 0:
            expect(
                self._is_nullable(field, kind), f"{field['name']} may not be null in version {self.version}"
            )
            return None
        if kind.startswith("[]"):
            return [self._read(field, kind[2:], reader) for _ in range(length)]
        return reader.take(length).decode() if kind == "string" else reader.take(length)

    def _default(self, field: Field) -> Any:
        kind, given = field["type"], str(field.get("default", ""))
        if given == "null" and self._is_nullable(field, kind):
            return None
        if kind == "bool":
            return given.lower() == "true"
        if kind in _NUMBERS:
            return int(given or "0", 0)
        if kind.startswith("[]"):
            return []
        if kind == "string":
            return "" if given == "null" else given
        if kind in _BYTES:
            return b""
        if kind == "uuid":
            return NO_UUID
        return {member["name"]: self._default(member) for member in self._members(field)}

    def _members(self, field: Field) -> list[Field]:
        return list(field.get("fields") or self._common[field["type"].removeprefix("[]")])

    def _has(self, field: Field, versions: str) -> bool:
        return covers(field.get(versions, "none"), self.version)

    def _is_nullable(self, field: Field, kind: str) -> bool:
        # An array may be null, but never its items.
        return kind == field["type"] and self._has(field, "nullableVersions")

    def _is_compact(self, field: Field) -> bool:
        return self.flexible and covers(field.get("flexibleVersions", "0+"), self.version)


def _has_length(kind: str) -> bool:
    return kind == "string" or kind in _BYTES or kind.startswith("[]")


def _length_layout(kind: str) -> str:
    return ">h" if kind == "string" else ">i"
