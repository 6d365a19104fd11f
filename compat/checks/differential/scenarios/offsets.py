"""Committed offsets, and listing and deleting groups."""

from checks.differential.scenarios.common import (
    Member,
    commit,
    committed,
    delete_topic,
    offsets,
    subscription,
)
from checks.differential.session import Session, scenario


@scenario("OffsetCommit", "OffsetFetch")
def commit_without_membership(s: Session) -> None:
    topic, other, group = s.topic("t", 2), s.topic("other"), s.name("g")
    committed(s, group, topic)
    committed(s, group, None)
    commit(s, group, offsets(s, topic, 1), generation=3, member="stranger")
    commit(s, group, offsets(s, topic, 5, CommittedMetadata="note", CommittedLeaderEpoch=3))
    commit(s, group, offsets(s, other, -1, CommittedMetadata=None))
    commit(s, group, offsets(s, topic, 6, CommittedMetadata="x" * 4097))
    commit(s, group, offsets(s, topic, 6, partition=2) + offsets(s, s.name("missing"), 6))
    commit(s, group, offsets(s, topic, 6, partition=-1))
    commit(s, group, offsets(s, topic, 7), generation=3, member="stranger")
    commit(s, group, [])
    committed(s, group, topic)
    committed(s, group, s.name("missing"))
    committed(s, group, None)
    commit(s, "", offsets(s, topic, 8))
    committed(s, "", topic)
    delete_topic(s, topic)
    delete_topic(s, other)
    s.until(lambda: not s.node.call("OffsetFetch", 7, GroupId=group, Topics=None)["Topics"])
    committed(s, group, s.topic("t"))


@scenario("OffsetDelete", "DeleteGroups")
def delete_offsets_and_groups(s: Session) -> None:
    topic, other, group = s.topic("t"), s.topic("other"), s.name("g")

    def delete_offsets(group: str) -> None:
        partitions = [{"PartitionIndex": 0}, {"PartitionIndex": 3}]
        topics = [{"Name": name, "Partitions": partitions} for name in (topic, other, s.name("missing"))]
        s.call("OffsetDelete", GroupId=group, Topics=topics)

    delete_offsets(group)
    delete_offsets("")
    commit(s, group, offsets(s, topic, 1) + offsets(s, other, 2))
    member = Member(s, group, subscription(topic))
    member.join()
    member.sync()
    delete_offsets(group)
    committed(s, group, None)
    s.call("DeleteGroups", GroupsNames=[group, s.name("missing")])
    member.leave()
    s.call("DeleteGroups", GroupsNames=[group, group])
    committed(s, group, None)
    s.call("DescribeGroups", Groups=[group])
    worker = Member(s, s.name("workers"), b"opaque")
    worker.join(ProtocolType="connect")
    delete_offsets(worker.group)
    worker.leave()


@scenario("ListGroups")
def list_groups(s: Session) -> None:
    topic = s.topic("t")
    commit(s, s.name("simple"), offsets(s, topic, 1))
    stable = Member(s, s.name("stable"))
    stable.join()
    stable.sync()
    Member(s, s.name("joining")).join(ProtocolType="connect")
    subscribed = {"SubscribedTopicNames": [topic], "TopicPartitions": [], "RebalanceTimeoutMs": 60_000}
    s.call("ConsumerGroupHeartbeat", GroupId=s.name("new"), MemberId="a", **subscribed)
    for states in ([], ["stable"], ["Empty", "CompletingRebalance"], ["unknown"]):
        s.call("ListGroups", StatesFilter=states)
    for types in (["Classic"], ["consumer"], ["unknown"]):
        s.call("ListGroups", TypesFilter=types)
