"""Creating, describing, growing, moving and deleting topics."""

from typing import Any

from checks.differential.session import UNKNOWN_ID, Session, scenario
from harness.schema import Message


@scenario("CreateTopics")
def create_topics(s: Session) -> None:
    def topic(short: str, partitions: int = 1, factor: int = 1, **fields: Any) -> Message:
        return {"Name": s.name(short), "NumPartitions": partitions, "ReplicationFactor": factor} | fields

    def placed(short: str, replicas: dict[int, list[int]], partitions: int = -1) -> Message:
        assignments = [{"PartitionIndex": index, "BrokerIds": ids} for index, ids in replicas.items()]
        return topic(short, partitions, -1, Assignments=assignments)

    def configured(short: str, name: str, value: str | None) -> Message:
        return topic(short, Configs=[{"Name": name, "Value": value}])

    s.topic("taken")
    s.topic("a.b")
    topics = [
        topic("plain", 3),
        topic("defaults", -1, -1),
        topic("taken"),
        topic("a_b"),
        topic("twice"),
        topic("twice"),
        topic("no-partitions", 0),
        topic("no-replicas", 1, 0),
        topic("too-wide", 1, 2),
        topic("not valid"),
        topic("x" * 250),
        *(topic("", Name=name) for name in ("", ".", "..", "__cluster_metadata")),
        placed("placed", {1: [1], 0: [1]}),
        placed("with-a-gap", {0: [1], 2: [1]}),
        placed("on-a-stranger", {0: [9]}),
        placed("on-one-twice", {0: [1, 1]}),
        placed("nowhere", {0: []}),
        placed("placed-and-counted", {0: [1]}, 1),
        configured("configured", "cleanup.policy", "compact,delete"),
        configured("unknown-config", "no.such", "1"),
        configured("bad-value", "retention.ms", "soon"),
        configured("out-of-range", "segment.bytes", "1"),
        configured("null-value", "retention.ms", None),
    ]
    for validate_only in (True, False):
        s.call("CreateTopics", Topics=topics, validateOnly=validate_only)
        s.call(
            "Metadata",
            Topics=[{"Name": topic["Name"]} for topic in topics[:-1]],
            AllowAutoTopicCreation=False,
        )
    s.call("CreateTopics", Topics=[topic("huge", 2**31 - 1)])
    s.call("CreateTopics", Topics=[])


@scenario("DeleteTopics")
def delete_topics(s: Session) -> None:
    names = [s.topic("a"), s.topic("twice"), s.name("twice"), s.name("missing"), "not valid"]
    for _ in range(2):
        s.call("DeleteTopics", TopicNames=names, Topics=[{"Name": name} for name in names], TimeoutMs=10_000)
    by_id, both, twice = s.topic("by-id"), s.topic("both"), s.topic("id-twice")
    ids = [{"TopicId": topic_id} for topic_id in (s.id(by_id), UNKNOWN_ID, s.id(twice), s.id(twice))]
    s.call("DeleteTopics", Topics=[*ids, s.named(both), {}], TimeoutMs=10_000)
    s.call(
        "Metadata", Topics=[{"Name": name} for name in (*names, by_id, both)], AllowAutoTopicCreation=False
    )


@scenario("CreatePartitions")
def create_partitions(s: Session) -> None:
    topic = s.topic("t", 2)

    def grow(count: int, *replicas: list[int], name: str = topic, **fields: Any) -> None:
        entry = {
            "Name": name,
            "Count": count,
            "Assignments": [{"BrokerIds": ids} for ids in replicas] or None,
        }
        s.call("CreatePartitions", Topics=[entry], TimeoutMs=10_000, **fields)

    grow(3, ValidateOnly=True)
    grow(2)
    grow(1)
    grow(3, name=s.name("missing"))
    grow(4, [1])
    grow(3, [9])
    grow(3, [1, 1])
    grow(3, [])
    s.call(
        "CreatePartitions", Topics=[{"Name": topic, "Count": 9, "Assignments": None}] * 2, TimeoutMs=10_000
    )
    grow(3)
    grow(4, [1])
    s.call("Metadata", Topics=[{"Name": topic}])


@scenario("Metadata")
def metadata(s: Session) -> None:
    topic, version = s.topic("t", 2), s.versions["Metadata"]
    s.call("Metadata", Topics=[])
    s.call("Metadata", Topics=None if version else [])
    operations = {"IncludeClusterAuthorizedOperations": True, "IncludeTopicAuthorizedOperations": True}
    s.call("Metadata", Topics=[{"Name": topic}] * 2, **operations)
    s.call("Metadata", Topics=[{"Name": "not valid"}, {"Name": ""}])
    if version >= 4:
        s.call("Metadata", Topics=[{"Name": s.name("missing")}], AllowAutoTopicCreation=False, **operations)
    if version >= 10:
        s.call("Metadata", Topics=[{"Name": None, "TopicId": s.id(topic)}])
        s.call("Metadata", Topics=[{"Name": None, "TopicId": UNKNOWN_ID}])
        s.call("Metadata", Topics=[{"Name": "", "TopicId": s.id(topic)}])


@scenario("Metadata")
def metadata_creates_a_topic(s: Session) -> None:
    for _ in range(2):
        s.call("Metadata", Topics=[{"Name": s.name("automatic")}])
        s.settle()


@scenario("DescribeTopicPartitions")
def describe_topic_partitions(s: Session) -> None:
    a, b, c = s.topic("a", 3), s.topic("b", 2), s.topic("c")
    topics = [{"Name": name} for name in (c, a, b)]
    s.call("DescribeTopicPartitions", Topics=[*topics, {"Name": s.name("missing")}, {"Name": "not valid"}])
    for limit in (0, 1, 3, 4, 6):
        s.call("DescribeTopicPartitions", Topics=topics, ResponsePartitionLimit=limit)
    for name, index in ((a, 2), (b, 0), (b, 9), (a, -1), (s.name("missing"), 0)):
        cursor = {"TopicName": name, "PartitionIndex": index}
        s.call("DescribeTopicPartitions", Topics=topics, ResponsePartitionLimit=2, Cursor=cursor)
    s.call("DescribeTopicPartitions", ResponsePartitionLimit=4, Cursor={"TopicName": a, "PartitionIndex": 0})


@scenario("ElectLeaders", "AlterPartitionReassignments", "ListPartitionReassignments")
def elections_and_reassignments(s: Session) -> None:
    topic, missing = s.topic("t"), s.name("missing")
    wanted = [{"Topic": topic, "Partitions": [0, 4]}, {"Topic": missing, "Partitions": [0]}]
    for election in (0, 1):
        s.call("ElectLeaders", ElectionType=election, TopicPartitions=wanted)
        s.call("ElectLeaders", ElectionType=election, TopicPartitions=[])
    for name, partition in ((topic, 0), (topic, 4), (missing, 0)):
        for replicas in ([1], [9], [-1], [1, 1], [], None):
            move = {"Name": name, "Partitions": [{"PartitionIndex": partition, "Replicas": replicas}]}
            s.call("AlterPartitionReassignments", Topics=[move], AllowReplicationFactorChange=replicas != [1])
    s.call("ListPartitionReassignments")
    s.call(
        "ListPartitionReassignments",
        Topics=[{"Name": name, "PartitionIndexes": [0]} for name in (topic, missing)],
    )
