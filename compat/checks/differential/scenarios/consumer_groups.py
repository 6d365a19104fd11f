"""The consumer group protocol of KIP-848, and moving between it and the classic one."""

from dataclasses import dataclass
from typing import Any

from checks.differential.scenarios.common import Member, assignment, commit, committed, offsets, subscription
from checks.differential.session import Session, scenario
from harness.schema import Message

_APIS = ("ConsumerGroupHeartbeat", "ConsumerGroupDescribe")
_LEAVE, _LEAVE_FOR_A_WHILE = -1, -2


@dataclass
class Consumer:
    s: Session
    group: str
    id: str
    epoch: int = 0
    assigned: list[Message] | None = None

    def join(self, *topics: str, **fields: Any) -> None:
        # The range assignor leaves no choice, so both brokers must give the same partitions.
        first = {"RebalanceTimeoutMs": 60_000, "SubscribedTopicNames": topics, "ServerAssignor": "range"}
        self.heartbeat(**({"MemberEpoch": 0, "TopicPartitions": []} | first | fields))

    def heartbeat(self, **fields: Any) -> None:
        own = {"GroupId": self.group, "MemberId": self.id, "MemberEpoch": self.epoch}
        reply = self.s.call("ConsumerGroupHeartbeat", **(own | fields))
        if reply["ErrorCode"] == 0:
            self.epoch = reply["MemberEpoch"]
            if reply["Assignment"]:
                self.assigned = reply["Assignment"]["TopicPartitions"]

    def acknowledge(self) -> None:
        self.heartbeat(TopicPartitions=self.assigned)

    def describe(self) -> None:
        self.s.call("ConsumerGroupDescribe", GroupIds=[self.group], IncludeAuthorizedOperations=True)


@scenario(*_APIS)
def consumer_group_reconciles(s: Session) -> None:
    topic, other, group = s.topic("t", 4), s.topic("other"), s.name("g")
    a, b = Consumer(s, group, "a"), Consumer(s, group, "b")
    a.join(topic, RackId="rack")
    a.acknowledge()
    a.describe()
    b.join(topic)
    b.describe()
    a.heartbeat()
    a.heartbeat()
    b.heartbeat()
    a.describe()
    previous = a.epoch
    a.acknowledge()
    a.heartbeat(MemberEpoch=previous, TopicPartitions=a.assigned)
    b.heartbeat()
    for epoch in (previous, a.epoch, a.epoch + 1):
        commit(s, group, offsets(s, topic, 1), epoch, a.id)
        commit(s, group, offsets(s, topic, 1, partition=3), epoch, a.id)
        committed(s, group, topic, MemberId=a.id, MemberEpoch=epoch)
    commit(s, group, offsets(s, topic, 1))
    committed(s, group, topic, MemberId="stranger", MemberEpoch=1)
    s.call("DeleteGroups", GroupsNames=[group])
    s.call("DescribeGroups", Groups=[group])
    b.heartbeat(MemberEpoch=_LEAVE)
    a.heartbeat(SubscribedTopicNames=[topic, other, s.name("missing")])
    s.call("CreatePartitions", Topics=[{"Name": other, "Count": 2, "Assignments": None}], TimeoutMs=10_000)
    a.acknowledge()
    a.join(topic)
    a.describe()
    a.heartbeat(MemberEpoch=_LEAVE)
    a.describe()
    s.call("DeleteGroups", GroupsNames=[group])
    a.describe()


@scenario(*_APIS)
def consumer_group_mistakes(s: Session) -> None:
    topic, group = s.topic("t"), s.name("g")
    a = Consumer(s, group, "a")
    a.heartbeat(MemberEpoch=1)
    a.heartbeat(MemberEpoch=_LEAVE)
    a.join(topic, GroupId="")
    a.join(topic, InstanceId="")
    a.join(topic, RackId="")
    a.join(topic, RebalanceTimeoutMs=-1)
    a.join(topic, SubscribedTopicNames=None)
    a.join(topic, TopicPartitions=None)
    a.join(topic, TopicPartitions=[{"TopicId": s.id(topic), "Partitions": [0]}])
    a.join(topic, ServerAssignor="unknown")
    a.heartbeat(MemberEpoch=-3)
    a.heartbeat(MemberEpoch=_LEAVE_FOR_A_WHILE)
    a.describe()
    a.join(topic, ServerAssignor=None)
    a.heartbeat(MemberEpoch=a.epoch + 1)
    a.heartbeat(MemberId="stranger")
    a.heartbeat(MemberId="")
    a.heartbeat(SubscribedTopicRegex="(")
    a.describe()
    Consumer(s, s.name("anonymous"), "").join(topic, MemberId="")
    classic = Member(s, s.name("workers"), b"opaque")
    classic.join(ProtocolType="connect")
    Consumer(s, classic.group, "a").join(topic)


@scenario(*_APIS)
def consumer_group_static_members(s: Session) -> None:
    topic, group = s.topic("t", 2), s.name("g")
    old, new = Consumer(s, group, "old"), Consumer(s, group, "new")
    old.join(topic, InstanceId="one")
    new.join(topic, InstanceId="one")
    old.heartbeat(InstanceId="two")
    old.heartbeat(InstanceId="one", MemberEpoch=_LEAVE_FOR_A_WHILE)
    old.describe()
    new.join(topic, InstanceId="one")
    old.heartbeat(InstanceId="one", MemberEpoch=new.epoch)
    new.describe()
    s.call("LeaveGroup", GroupId=group, Members=[{"GroupInstanceId": "one"}, {"MemberId": "stranger"}])
    new.describe()


@scenario("ConsumerGroupDescribe")
def consumer_group_subscribes_by_regex(s: Session) -> None:
    for short in ("in-1", "in-2", "out"):
        s.topic(short)
    group = s.name("g")
    request = {"GroupId": group, "MemberId": "a", "RebalanceTimeoutMs": 60_000, "TopicPartitions": []}
    join = request | {"SubscribedTopicRegex": s.name("in-.")}
    # Kafka resolves a regex in the background.
    s.until(lambda: s.peek("ConsumerGroupHeartbeat", **join)["Assignment"]["TopicPartitions"])
    s.call("ConsumerGroupDescribe", GroupIds=[group])


@scenario(*_APIS)
def group_migrates_both_ways(s: Session) -> None:
    topic, group = s.topic("t"), s.name("g")
    classic, consumer = Member(s, group, subscription(topic)), Consumer(s, group, "a")
    classic.join()
    classic.sync({classic.id: assignment(topic, 0)})
    consumer.join(s.name("missing"))
    consumer.describe()
    classic.heartbeat()
    classic.commit(topic, 1)
    classic.join()
    s.peek("SyncGroup", **classic.sync_request())
    classic.heartbeat()
    consumer.heartbeat(MemberEpoch=_LEAVE)
    consumer.describe()
    s.call("ListGroups")
    classic.heartbeat()
    classic.leave()
    consumer.join(topic)
    committed(s, group, topic)
    consumer.heartbeat(MemberEpoch=_LEAVE)
    Member(s, group, subscription(topic)).join()
    committed(s, group, topic)
