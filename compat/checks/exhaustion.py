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
from harness.records import GZIP, TIME, Record, batch, decode
from harness.run import Run
from harness.schema import Message
from harness.wire import Connection

_MIB = 1 << 20
_BUDGET = 512 * _MIB
# This caps address space, which counts threads' stacks and pages that were given back.
_MEMORY_CAP = 3 * _BUDGET
_DESCRIPTORS = 128
_MAX_TIMESTAMP = -3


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
    cluster.create_topic("compacted", 500, {"cleanup.policy": "compact"})
    cases = [announced_frames, half_sent_frames, unread_replies, parked_fetches, unsatisfied_fetches]
    cases += [sessions, long_names, long_lists, bad_records, bombs, stored_bombs, http_bodies, all_at_once]
    for case in cases:
        cluster.start(*(node for node in cluster.nodes if not node.process))
        run.case(case, cluster.nodes[0])
        if (node := cluster.nodes[0]).process and node.process.status() is not None:
            node.process = None
    run.case(resident_memory_follows_the_budget, cluster.nodes[0])


def resident_memory_follows_the_budget(node: Node) -> None:
    process = node.process
    assert process
    print(f"        at most {process.peak_kib() >> 10} MiB resident")
    expect(process.peak_kib() << 10 < 1.5 * _BUDGET, "the peak is over one and a half budgets")
    # The fetch sessions are still there.
    eventually(lambda: expect(process.usage()[0] << 10 < _BUDGET / 2, "freed memory stays resident"))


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


def unsatisfied_fetches(node: Node) -> None:
    """Each holds what it has found while it waits for more."""
    with node.connect() as connection:
        equal(produce(connection, "wide", batch(Record(bytes(10_000))), range(500)), {0})
    wanted = fetch("wide", list(range(500)), MaxBytes=50 * _MIB, MinBytes=50 * _MIB, MaxWaitMs=600_000)
    with _crowd(node, 400, _frame(node, "Fetch", 12, wanted)):
        pass


def long_names(node: Node) -> None:
    """A session keeps the names of topics that do not exist."""
    topics = [fetch(f"{number:030000}", [0])["Topics"][0] for number in range(500)]
    request = {"ReplicaId": -1, "SessionEpoch": 0, "Topics": topics}
    with node.connect(timeout=120) as connection:
        kept = [connection.call("Fetch", 7, **request)["SessionId"] != 0 for _ in range(80)]
    expect(not kept[-1], "every session was kept")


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
        ("AlterConfigs", 0, {"Resources": [{"ResourceType": 2, "ResourceName": name} for name in names]}),
        ("DeleteGroups", 0, {"GroupsNames": names}),
        ("ListTransactions", 2, {"TransactionalIdPattern": r"\w" * 500_000}),
    ]
    for api, version, fields in requests:
        with _crowd(node, 4, _frame(node, api, version, fields)):
            pass


def bad_records(node: Node) -> None:
    """Each record without a key would get a sentence in the reply."""
    keyless = batch(*[Record(b"", None)] * 10_000, attributes=GZIP)
    data = [{"Name": "compacted", "PartitionData": [{"Index": 0, "Records": keyless}] * 500}]
    with node.connect(timeout=120) as connection:
        reply = connection.call("Produce", 9, Acks=1, TopicData=data)["Responses"][0]["PartitionResponses"]
    equal(sum(len(partition["RecordErrors"]) for partition in reply), 10_000, "records named")


def stored_bombs(node: Node) -> None:
    """A search by time decompresses a batch, and many can run at once."""
    with node.connect(timeout=120) as connection:
        bomb = batch(Record(bytes(100 * _MIB), None, TIME + 1), attributes=GZIP)
        equal(produce(connection, "wide", bomb, range(16)), {0}, "error codes")

    def search(index: int) -> int:
        topics = [{"Name": "wide", "Partitions": [{"PartitionIndex": index, "Timestamp": _MAX_TIMESTAMP}]}]
        with node.connect(timeout=120) as connection:
            reply = connection.call("ListOffsets", 7, ReplicaId=-1, Topics=topics)
        return int(reply["Topics"][0]["Partitions"][0]["ErrorCode"])

    with ThreadPoolExecutor(16) as pool:
        equal(set(pool.map(search, range(16))), {0}, "error codes")


def _half_a_post(node: Node) -> bytes:
    head = f"POST /api/send HTTP/1.1\r\nHost: {node.address}\r\nOrigin: http://{node.address}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {4 * _MIB}\r\n\r\n"
    return head.encode() + bytes(4 * _MIB - 1)


def http_bodies(node: Node) -> None:
    with _crowd(node, 400, _half_a_post(node)):
        pass


def all_at_once(node: Node) -> None:
    wanted = fetch("wide", list(range(16, 500)), MaxBytes=50 * _MIB)
    with (
        _crowd(node, 50, _half_a_post(node)),
        _crowd(node, 100, _frame(node, "Fetch", 12, wanted) * 4),
        _crowd(node, 20, struct.pack(">i", 100 * _MIB) + bytes(40 * _MIB)),
    ):
        bombs(node)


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
