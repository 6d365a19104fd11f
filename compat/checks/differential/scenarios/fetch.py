"""Fetch with and without sessions, and the requests that find or move a log's bounds."""

from typing import Any

from checks.differential.scenarios.common import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    READ_COMMITTED,
    at,
    delete_records,
    delete_topic,
    fetch,
    fetch_request,
    list_offset,
    produce,
)
from checks.differential.session import Session, scenario
from harness.records import GZIP, TIME, Record, batch


def _filled(s: Session, partitions: int = 2) -> str:
    """A topic whose partitions hold three batches of three records, with timestamps out of order."""
    topic = s.topic("t", partitions + 1)
    for partition in range(partitions):
        for deltas, attributes in (((10, 20, 15), 0), ((30, 90, 90), 0), ((50, 60, 70), GZIP)):
            produce(
                s,
                topic,
                batch(*(Record(timestamp=TIME + d) for d in deltas), attributes=attributes),
                partition,
            )
    return topic


@scenario("Fetch")
def fetch_ranges_and_limits(s: Session) -> None:
    topic = _filled(s)
    for offset in (0, 4, 8, 9, 10, -1):
        fetch(s, topic, at(offset))
    fetch(s, topic, at(0), at(0, 2), IsolationLevel=READ_COMMITTED)
    for limit in (0, 1, 150, 200):
        fetch(s, topic, at(0, 2), at(0, PartitionMaxBytes=limit), at(0, 1, PartitionMaxBytes=limit))
        fetch(s, topic, at(0, 1), at(0), MaxBytes=limit)
    fetch(s, topic, at(9), MaxWaitMs=20, MinBytes=1)
    fetch(s, topic, at(0), MaxWaitMs=20, MinBytes=1 << 20)
    fetch(s, topic)
    waiting = s.begin("Fetch", **fetch_request(s, topic, at(9), MaxWaitMs=15_000, MinBytes=1))
    produce(s, topic, batch(Record()))
    waiting()
    delete_records(s, topic, 4)
    fetch(s, topic, at(3))
    fetch(s, topic, at(4))


@scenario("Fetch")
def fetch_mistakes(s: Session) -> None:
    topic = _filled(s, 1)
    fetch(s, topic, at(0, 7), at(9))
    fetch(s, topic, at(0, 1), at(99), MaxWaitMs=60_000, MinBytes=1)
    fetch(s, topic, at(0, -1))
    fetch(s, s.name("missing"), at(0))
    fetch(s, topic, at(0), at(6))
    for epoch in (0, 1, -2):
        fetch(s, topic, at(6, CurrentLeaderEpoch=epoch))
    fetch(s, topic, at(6, LastFetchedEpoch=0))
    fetch(s, topic, at(20, LastFetchedEpoch=0))
    fetch(s, topic, at(6, LastFetchedEpoch=3))
    fetch(s, topic, at(6), ReplicaId=7, ReplicaState={"ReplicaId": 7})
    fetch(s, topic, at(6), RackId="elsewhere")
    compressed = s.topic("zstd", configs={"compression.type": "zstd"})
    produce(s, compressed, batch(Record()))
    fetch(s, compressed, at(0))


@scenario("Fetch")
def fetch_sessions(s: Session) -> None:
    topic = _filled(s)
    session = fetch(s, topic, at(6), at(9, 1), SessionEpoch=0).get("SessionId", 0)

    def next_fetch(epoch: int, *partitions: Any, **fields: Any) -> None:
        fetch(s, topic, *partitions, SessionId=session, SessionEpoch=epoch, **fields)

    next_fetch(1)
    next_fetch(2, at(9), MaxWaitMs=20, MinBytes=1)
    produce(s, topic, batch(Record()), 1)
    next_fetch(3)
    next_fetch(3)
    next_fetch(4, at(0, 2), at(10, 1))
    next_fetch(5, at(6), at(6, 1), MaxBytes=1)
    next_fetch(6, MaxBytes=1)
    next_fetch(7, at(10, 1), ForgottenTopicsData=[s.named(topic, "Topic") | {"Partitions": [0]}])
    delete_records(s, topic, 2, 1)
    next_fetch(8)
    next_fetch(9, at(99, 2))
    next_fetch(10)
    delete_topic(s, topic)
    next_fetch(11)
    next_fetch(-1)
    next_fetch(12)
    fetch(s, topic, SessionId=12345, SessionEpoch=1)
    fetch(s, topic, SessionEpoch=0)


@scenario("ListOffsets")
def list_offsets(s: Session) -> None:
    topic = _filled(s, 1)
    for timestamp in (LATEST, EARLIEST, MAX_TIMESTAMP, -4, -5, -6, -7, 0):
        list_offset(s, topic, timestamp)
        list_offset(s, topic, timestamp, PartitionIndex=1)
    for delta in (10, 12, 21, 55, 90, 91):
        list_offset(s, topic, TIME + delta, READ_COMMITTED)
    list_offset(s, topic, LATEST, PartitionIndex=2)
    list_offset(s, s.name("missing"), LATEST)
    for epoch in (0, 1, -2):
        list_offset(s, topic, LATEST, CurrentLeaderEpoch=epoch)
    s.call("ListOffsets", ReplicaId=-1, Topics=[{"Name": topic, "Partitions": [{"Timestamp": LATEST}] * 2}])
    delete_records(s, topic, 1)
    for timestamp in (EARLIEST, 0, MAX_TIMESTAMP):
        list_offset(s, topic, timestamp)
    delete_records(s, topic, 6)
    list_offset(s, topic, MAX_TIMESTAMP)


@scenario("OffsetForLeaderEpoch")
def offset_for_leader_epoch(s: Session) -> None:
    topic = _filled(s, 1)
    for name, partition in ((topic, 0), (topic, 1), (topic, 2), (s.name("missing"), 0)):
        for current, wanted in ((-1, 0), (0, 0), (0, 1), (0, -1), (1, 0), (-2, 0)):
            query = {"Partition": partition, "CurrentLeaderEpoch": current, "LeaderEpoch": wanted}
            s.call("OffsetForLeaderEpoch", ReplicaId=-1, Topics=[{"Topic": name, "Partitions": [query]}])


@scenario("DeleteRecords")
def delete_records_within_and_beyond_the_log(s: Session) -> None:
    topic = _filled(s, 1)
    for offset in (0, 4, 2, 10, -2, -1):
        delete_records(s, topic, offset)
        list_offset(s, topic, EARLIEST)
    delete_records(s, topic, 0, partition=5)
    delete_records(s, s.name("missing"), 0)
    delete_records(s, s.topic("compacted", configs={"cleanup.policy": "compact"}), 0)
    delete_records(s, "__consumer_offsets", 0)


@scenario("DescribeLogDirs", "AlterReplicaLogDirs")
def log_dirs(s: Session) -> None:
    topic = s.topic("t", 2)
    wanted = [{"Topic": topic, "Partitions": [0, 1, 5]}, {"Topic": s.name("missing"), "Partitions": [0]}]
    produce(s, topic, batch(Record()))
    s.call("DescribeLogDirs", Topics=wanted)
    s.call("DescribeLogDirs", Topics=[])
    topics = [{"Name": topic, "Partitions": [0, 5]}]
    for path in (s.node.log_dirs[0], s.node.folder / "unknown"):
        s.call("AlterReplicaLogDirs", Dirs=[{"Path": str(path), "Topics": topics}])
