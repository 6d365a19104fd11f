"""A node under the system's limits on memory and descriptors. Greedy clients may be refused or dropped, but
the node must live and serve the others.
"""

import gzip
import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from harness.cluster import Cluster, Node
from harness.expect import equal, eventually, expect
from harness.records import GZIP, Record, batch, decode
from harness.run import Run
from harness.schema import Message
from harness.wire import Connection

_MIB = 1 << 20
# A quarter of it is the default budget for requests and replies.
_MEMORY_CAP = 1024 * _MIB
_DESCRIPTORS = 128


class LimitedCluster(Cluster):
    def __init__(self, run: Run, limit: str) -> None:
        self._limit = limit
        super().__init__(run, 1)

    def _command(self, node: Node) -> list[object]:
        return ["prlimit", self._limit, *super()._command(node)]


def produce(connection: Connection, topic: str, records: bytes, partitions: range = range(1)) -> set[int]:
    """The error codes of writing `records` to each partition."""
    data = [{"Name": topic, "PartitionData": [{"Index": index, "Records": records} for index in partitions]}]
    reply = connection.call("Produce", 9, Acks=-1, TimeoutMs=10_000, TopicData=data)
    return {partition["ErrorCode"] for partition in reply["Responses"][0]["PartitionResponses"]}


def fetch(topic: str, partitions: list[int], offset: int = 0, **fields: int) -> Message:
    wanted = [{"Partition": index, "FetchOffset": offset, "PartitionMaxBytes": _MIB} for index in partitions]
    return {"ReplicaId": -1, "SessionEpoch": -1, "Topics": [{"Topic": topic, "Partitions": wanted}], **fields}


def memory(run: Run) -> None:
    cluster = LimitedCluster(run, f"--data={_MEMORY_CAP}")
    cluster.create_topic("probe")
    cluster.create_topic("idle")
    cluster.create_topic("wide", 500)
    cases = [announced_frames, half_sent_frames, unread_replies, parked_fetches, sessions, long_lists, bombs]
    for case in cases:
        cluster.start(*(node for node in cluster.nodes if not node.process))
        run.case(case, cluster.nodes[0])
        if (node := cluster.nodes[0]).process and node.process.status() is not None:
            node.process = None


@contextmanager
def _crowd(node: Node, count: int, data: bytes) -> Iterator[None]:
    """Clients that each send `data` and read nothing. Meanwhile another must get a large write through."""

    def send(client: socket.socket) -> None:
        with suppress(OSError):
            client.sendall(data)

    large = batch(Record(bytes(200_000)))
    with ExitStack() as stack, ThreadPoolExecutor(50) as pool:
        clients = [
            stack.enter_context(socket.create_connection((node.host, node.port), 3)) for _ in range(count)
        ]
        list(pool.map(send, clients))
        node.expect_alive()
        with node.connect(timeout=120) as other:
            equal(produce(other, "probe", large), {0}, "error codes of another client")
        yield
    node.expect_alive()


def _frame(node: Node, api: str, version: int, fields: Message) -> bytes:
    with node.connect() as connection:
        return connection.frame(api, version, fields)


def announced_frames(node: Node) -> None:
    assert node.process
    before, _ = node.process.usage()
    with _crowd(node, 500, struct.pack(">i", 100 * _MIB) + bytes(100)):
        grown = node.process.usage()[0] - before
        expect(grown < 32 << 10, f"grew by {grown} KiB")


def half_sent_frames(node: Node) -> None:
    with _crowd(node, 40, struct.pack(">i", 100 * _MIB) + bytes(40 * _MIB)):
        pass


def unread_replies(node: Node) -> None:
    """Many small ranges are sent from memory, where a large one would go from its file."""
    records = batch(Record(bytes(10_000)))
    with node.connect() as connection:
        equal(produce(connection, "wide", records, range(500)), {0})
    with _crowd(
        node, 400, _frame(node, "Fetch", 12, fetch("wide", list(range(500)), MaxBytes=50 * _MIB)) * 4
    ):
        pass


def parked_fetches(node: Node) -> None:
    with _crowd(
        node, 200, _frame(node, "Fetch", 4, fetch("idle", [0] * 200_000, MinBytes=1, MaxWaitMs=600_000))
    ):
        pass


def sessions(node: Node) -> None:
    with _crowd(node, 100, _frame(node, "Fetch", 7, fetch("idle", list(range(100_000)), SessionEpoch=0))):
        pass


def long_lists(node: Node) -> None:
    """Each name is a few bytes in the request and far more in the reply."""
    names = [f"{number:x}" for number in range(150_000)]
    groups = [{"ResourceType": 32, "ResourceName": name, "ConfigurationKeys": None} for name in names]
    requests: list[tuple[str, int, Message]] = [
        ("Metadata", 4, {"Topics": [{"Name": name} for name in names], "AllowAutoTopicCreation": False}),
        ("DescribeConfigs", 3, {"Resources": groups, "IncludeSynonyms": True, "IncludeDocumentation": True}),
        ("DescribeGroups", 0, {"Groups": names}),
        ("DescribeTopicPartitions", 0, {"Topics": [{"Name": "wide"}] * len(names)}),
        ("Metadata", 4, {"Topics": [{"Name": "wide"}] * len(names)}),
    ]
    for api, version, fields in requests:
        with _crowd(node, 4, _frame(node, api, version, fields)):
            pass


def bombs(node: Node) -> None:
    bomb = batch(Record(), attributes=GZIP, payload=gzip.compress(bytes(64 * _MIB), 9) * 12)
    with node.connect(timeout=120) as connection:
        equal(produce(connection, "probe", bomb), {10}, "error codes")
    node.expect_alive()


def descriptors(run: Run) -> None:
    cluster = LimitedCluster(run, f"--nofile={_DESCRIPTORS}")
    run.case(more_partitions_than_descriptors, cluster)
    run.case(more_connections_than_descriptors, cluster)


def more_partitions_than_descriptors(cluster: Cluster) -> None:
    node, partitions = cluster.nodes[0], range(4 * _DESCRIPTORS)
    cluster.create_topic("many", len(partitions))
    with node.connect() as connection:
        equal(produce(connection, "many", batch(Record()), partitions), {0})
    node.stop()
    cluster.start(node)
    _expect_records(node, "many", partitions, 1)


def more_connections_than_descriptors(cluster: Cluster) -> None:
    """The crowd is turned away before it takes the descriptors that the logs need."""
    node, partitions = cluster.nodes[0], range(100)
    cluster.create_topic("crowded", len(partitions), {"segment.bytes": _MIB})
    records, rounds = batch(Record(bytes(30_000))), 40
    with node.connect() as early, ExitStack() as stack:
        early.call("ApiVersions", 0)
        for _ in range(2 * _DESCRIPTORS):
            stack.enter_context(socket.create_connection((node.host, node.port)))
        for _ in range(rounds):
            equal(produce(early, "crowded", records, partitions), {0}, "error codes in the crowd")

    def writable() -> None:
        node.expect_alive()
        with node.connect() as connection:
            equal(produce(connection, "crowded", records, partitions), {0}, "error codes")

    eventually(writable)
    node.kill()
    cluster.start(node)
    _expect_records(node, "crowded", partitions, rounds + 1)


def _expect_records(node: Node, topic: str, partitions: range, count: int) -> None:
    def readable() -> None:
        reply = node.call("Fetch", 12, **fetch(topic, list(partitions), count - 1, MaxBytes=50 * _MIB))
        found = [
            bool(decode(partition["Records"] or b"")) for partition in reply["Responses"][0]["Partitions"]
        ]
        equal(found, [True] * len(partitions), f"partitions with {count} records")

    eventually(readable)
