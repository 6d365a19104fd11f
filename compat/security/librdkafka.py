"""A producer on the librdkafka that the suites use. Unlike kcat, it can be handed a token."""

import ctypes
import time
from collections.abc import Mapping
from ctypes import c_char_p, c_int64, c_size_t, c_void_p

from harness import install
from harness.expect import equal, expect

_PRODUCER, _COPY, _TIMEOUT_MS = 0, 2, 60_000


def produce(settings: Mapping[str, object], topic: str, value: str, token: str | None = None) -> None:
    library = ctypes.CDLL(str(install.librdkafka() / "src" / "librdkafka.so.1"))
    for name in ("conf_new", "new", "topic_new"):
        getattr(library, f"rd_kafka_{name}").restype = c_void_p
    text = ctypes.create_string_buffer(512)
    error = (text, c_size_t(len(text)))
    config = c_void_p(library.rd_kafka_conf_new())
    for key, setting in settings.items():
        equal(library.rd_kafka_conf_set(config, key.encode(), str(setting).encode(), *error), 0, key)
    client = c_void_p(library.rd_kafka_new(_PRODUCER, config, *error))
    expect(client, text.value.decode())
    handle = c_void_p(library.rd_kafka_topic_new(client, topic.encode(), None))
    try:
        if token:
            expiry_ms = c_int64(int(time.time() + 600) * 1000)
            given = (token.encode(), expiry_ms, b"unused", None, c_size_t(0))
            equal(library.rd_kafka_oauthbearer_set_token(client, *given, *error), 0, "setting the token")
        record = (c_char_p(value.encode()), c_size_t(len(value)), None, c_size_t(0), None)
        equal(library.rd_kafka_produce(handle, 0, _COPY, *record), 0, "producing")
        equal(library.rd_kafka_flush(client, _TIMEOUT_MS), 0, "flushing")
    finally:
        library.rd_kafka_topic_destroy(handle)
        library.rd_kafka_destroy(client)
