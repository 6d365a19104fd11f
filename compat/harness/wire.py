"""A connection that sends single requests at a chosen version."""

import socket
import struct
from typing import Any, Self

from harness.expect import equal
from harness.schema import Message, Reader, Schema, specifications

CLIENT_ID = "compat"


class Connection:
    def __init__(self, host: str, port: int, timeout: float = 30) -> None:
        self._socket = socket.create_connection((host, port), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._correlation_id = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        self.send(api, version, fields)
        return self.receive(api, version)

    def send(self, api: str, version: int, fields: Message) -> None:
        self.send_bytes(self.frame(api, version, fields))

    def send_bytes(self, data: bytes) -> None:
        self._socket.sendall(data)

    def frame(self, api: str, version: int, fields: Message) -> bytes:
        schema = Schema(f"{api}Request", version)
        self._correlation_id += 1
        header = {
            "RequestApiKey": specifications()[f"{api}Request"]["apiKey"],
            "RequestApiVersion": version,
            "CorrelationId": self._correlation_id,
            "ClientId": CLIENT_ID,
        }
        frame = Schema("RequestHeader", 2 if schema.flexible else 1).encode(header) + schema.encode(fields)
        return struct.pack(">i", len(frame)) + frame

    def receive(self, api: str, version: int) -> Message:
        """The reply to the last request. Raises `ConnectionError` if the broker hung up instead."""
        schema = Schema(f"{api}Response", version)
        reader = Reader(self._read(int.from_bytes(self._read(4))))
        header = Schema("ResponseHeader", int(schema.flexible and api != "ApiVersions")).decode(reader)
        equal(header["CorrelationId"], self._correlation_id, "correlation id")
        reply = schema.decode(reader)
        equal(reader.read(), b"", f"bytes after the {api} v{version} reply")
        return reply

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            part = self._socket.recv(size - len(data))
            if not part:
                raise ConnectionError("the broker closed the connection")
            data += part
        return data
