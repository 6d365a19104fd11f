"""`kafka-topics` on a healthy cluster. Its filters for lost replicas are in `operations`."""

import re

from harness.expect import equal, eventually, lacks, matches
from harness.tools import Tools


def topics_create_and_describe(tools: Tools) -> None:
    tools(
        "topics --create --topic described --partitions 5 --replication-factor 2 --config retention.ms=999000"
    )
    tools.cluster.wait_in_sync("described")
    described = tools("topics --describe --topic described")
    matches(described, r"PartitionCount: 5\s+ReplicationFactor: 2\s+Configs: .*retention.ms=999000")
    equal(len(re.findall(r"Leader: \d\s+Replicas: \d,\d\s+Isr: \d,\d", described)), 5, "described partitions")
    topic_id = re.findall(r"TopicId: (\S+)", described)[0]
    matches(tools(f"topics --describe --topic-id={topic_id}"), "Topic: described")
    equal(
        tools("topics --describe --topic described --partition-size-limit-per-response 2"),
        described,
        "in pages",
    )
    matches(tools("topics --describe --topics-with-overrides"), "Topic: described")


def topics_create_with_an_assignment(tools: Tools) -> None:
    tools("topics --create --topic placed --replica-assignment 3:1,2:3")
    tools.cluster.wait_in_sync("placed")
    tools("topics --alter --topic placed --partitions 3 --replica-assignment 3:1,2:3,1:2")
    patterns = [
        rf"Partition: {n}\s+Leader: {a}\s+Replicas: {a},{b}"
        for n, (a, b) in enumerate([(3, 1), (2, 3), (1, 2)])
    ]
    eventually(lambda: matches(tools("topics --describe --topic placed"), *patterns))


def topics_refuse_mistakes(tools: Tools) -> None:
    tools.cluster.create_topic("taken", 2)
    refusals = {
        "--create --topic taken": "TopicExistsException",
        "--create --topic 'not valid'": "InvalidTopicException",
        "--create --topic wide --replication-factor 4": "InvalidReplicationFactorException",
        "--create --topic odd --config no.such=1": "no.such",
        "--create --topic odd --config cleanup.policy=never": "cleanup.policy",
        "--create --topic odd --replica-assignment 1:9": "InvalidReplicaAssignmentException",
        "--alter --topic taken --partitions 1": "InvalidPartitionsException",
        "--describe --topic missing": "does not exist",
        "--delete --topic missing": "does not exist",
    }
    for options, reason in refusals.items():
        matches(tools.failure(f"topics {options}"), reason)
    tools("topics --create --topic taken --if-not-exists")
    tools("topics --delete --topic missing --if-exists")
    lacks(tools("topics --list"), "^(wide|odd|missing)$")


def topics_grow_and_delete(tools: Tools) -> None:
    for name in ("doomed-a", "doomed-b"):
        tools.cluster.create_topic(name)
    tools.produce("doomed-a", ["old"])
    tools("topics --alter --topic doomed-a --partitions 3")
    eventually(lambda: matches(tools("topics --describe --topic doomed-a"), "PartitionCount: 3"))
    tools("topics --delete --topic 'doomed-.*'")
    eventually(lambda: lacks(tools("topics --list"), "doomed"))
    tools.cluster.create_topic("doomed-a")
    tools.produce("doomed-a", ["new"])
    equal(tools.read_all("doomed-a", "%o %s"), ["0 new"], "records of the recreated topic")


def topics_list_hides_internal_ones_on_request(tools: Tools) -> None:
    tools.produce("auto-created", ["one"])
    tools.consume("auto-created", 1)
    matches(tools("topics --list"), "^__consumer_offsets$", "^auto-created$")
    lacks(tools("topics --list --exclude-internal"), "__consumer_offsets")
    described = tools("topics --describe --topic __consumer_offsets")
    matches(described, r"PartitionCount: 50\s+ReplicationFactor: 3.*cleanup.policy=compact")


CASES = [
    topics_create_and_describe,
    topics_create_with_an_assignment,
    topics_refuse_mistakes,
    topics_grow_and_delete,
    topics_list_hides_internal_ones_on_request,
]
