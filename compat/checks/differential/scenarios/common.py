"""Requests that several scenarios send."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from checks.differential.session import Session
from harness.records import TRANSACTIONAL, Record, batch
from harness.schema import Message, Schema

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
READ_COMMITTED = 1
_MEMBER_ID_REQUIRED = 79


def produce_request(s: Session, topic: str, records: bytes, partition: int = 0, **fields: Any) -> Message:
    data = s.named(topic) | {"PartitionData": [{"Index": partition, "Records": records}]}
    return {"Acks": -1, "TimeoutMs": 10_000, "TopicData": [data]} | fields


def produce(s: Session, topic: str, records: bytes, partition: int = 0, **fields: Any) -> Message:
    return s.call("Produce", **produce_request(s, topic, records, partition, **fields))


def at(offset: int, partition: int = 0, **fields: Any) -> Message:
    return {"Partition": partition, "FetchOffset": offset, "PartitionMaxBytes": 1 << 20} | fields


def fetch_request(s: Session, topic: str, *partitions: Message, **fields: Any) -> Message:
    return {"Topics": [s.named(topic, "Topic") | {"Partitions": partitions}] if partitions else []} | fields


def fetch(s: Session, topic: str, *partitions: Message, **fields: Any) -> Message:
    return s.call("Fetch", **fetch_request(s, topic, *partitions, **fields))


def list_offset(s: Session, topic: str, timestamp: int, isolation: int = 0, **partition: Any) -> None:
    topics = [{"Name": topic, "Partitions": [{"Timestamp": timestamp} | partition]}]
    s.call("ListOffsets", ReplicaId=-1, IsolationLevel=isolation, Topics=topics, TimeoutMs=10_000)


def delete_records(s: Session, topic: str, offset: int, partition: int = 0) -> None:
    topics = [{"Name": topic, "Partitions": [{"PartitionIndex": partition, "Offset": offset}]}]
    s.call("DeleteRecords", Topics=topics, TimeoutMs=10_000)


def delete_topic(s: Session, topic: str) -> None:
    s.call("DeleteTopics", Topics=[{"Name": topic}], TopicNames=[topic], TimeoutMs=10_000)


def offsets(s: Session, topic: str, offset: int, partition: int = 0, **fields: Any) -> list[Message]:
    entry = {"PartitionIndex": partition, "CommittedOffset": offset} | fields
    return [s.named(topic) | {"Partitions": [entry]}]


def commit(
    s: Session, group: str, topics: list[Message], generation: int = -1, member: str = "", **fields: Any
) -> None:
    s.call(
        "OffsetCommit",
        GroupId=group,
        GenerationIdOrMemberEpoch=generation,
        MemberId=member,
        Topics=topics,
        **fields,
    )


def committed(s: Session, group: str, topic: str | None, stable: bool = False, **member: Any) -> None:
    """Asks for the topic's first two partitions, or for all that the group has."""
    if topic is None and s.versions["OffsetFetch"] < 2:
        return
    wanted = {"PartitionIndexes": [0, 1]}
    old = None if topic is None else [{"Name": topic} | wanted]
    new = None if topic is None else [s.named(topic) | wanted]
    s.call(
        "OffsetFetch",
        GroupId=group,
        Topics=old,
        Groups=[{"GroupId": group, "Topics": new} | member],
        RequireStable=stable,
    )


def subscription(*topics: str) -> bytes:
    return b"\0\0" + Schema("ConsumerProtocolSubscription", 0).encode({"Topics": topics})


def assignment(topic: str, *partitions: int) -> bytes:
    assigned = [{"Topic": topic, "Partitions": partitions}]
    return b"\0\0" + Schema("ConsumerProtocolAssignment", 0).encode({"AssignedPartitions": assigned})


@dataclass
class Member:
    """A member of a classic group."""

    s: Session
    group: str
    metadata: bytes = field(default_factory=subscription)
    instance: str | None = None
    id: str = ""
    generation: int = -1
    protocol: str = "range"

    def join(self, *protocols: str, **fields: Any) -> None:
        self.begin_join(*protocols, **fields)()

    def begin_join(self, *protocols: str, **fields: Any) -> Callable[[], None]:
        def request() -> Message:
            return {
                "GroupId": self.group,
                "SessionTimeoutMs": 60_000,
                "RebalanceTimeoutMs": 60_000,
                "MemberId": self.id,
                "GroupInstanceId": self.instance,
                "ProtocolType": "consumer",
                "Protocols": [{"Name": name, "Metadata": self.metadata} for name in protocols or ["range"]],
            } | fields

        if not self.id and not self.instance and self.s.versions["JoinGroup"] >= 4:
            reply = self.s.call("JoinGroup", **request())
            if reply["ErrorCode"] != _MEMBER_ID_REQUIRED:
                return lambda: None
            self.id = reply["MemberId"]
        answer = self.s.begin("JoinGroup", **request())

        def finish() -> None:
            reply = answer()
            if reply["ErrorCode"] == 0:
                self.id, self.generation = reply["MemberId"], reply["GenerationId"]
                self.protocol = reply["ProtocolName"]

        return finish

    def identity(self, **fields: Any) -> Message:
        own = {"GenerationId": self.generation, "MemberId": self.id, "GroupInstanceId": self.instance}
        return {"GroupId": self.group} | own | fields

    def sync(self, assignments: dict[str, bytes] | None = None, **fields: Any) -> None:
        self.s.call("SyncGroup", **(self.sync_request(assignments) | fields))

    def sync_request(self, assignments: dict[str, bytes] | None = None) -> Message:
        listed = [{"MemberId": member, "Assignment": data} for member, data in (assignments or {}).items()]
        return self.identity(Assignments=listed, ProtocolType="consumer", ProtocolName=self.protocol)

    def heartbeat(self, **fields: Any) -> None:
        self.s.call("Heartbeat", **self.identity(**fields))

    def commit(self, topic: str, offset: int) -> None:
        commit(
            self.s,
            self.group,
            offsets(self.s, topic, offset),
            self.generation,
            self.id,
            GroupInstanceId=self.instance,
        )

    def leave(self) -> None:
        members = [{"MemberId": self.id, "GroupInstanceId": self.instance}]
        self.s.call("LeaveGroup", GroupId=self.group, MemberId=self.id, Members=members)


class Producer:
    """A transactional producer. The version of each request decides which protocol it speaks."""

    def __init__(self, s: Session, short_name: str) -> None:
        self.s, self.name, self.id, self.epoch = s, s.name(short_name), -1, -1
        self._sequences: dict[tuple[str, int, int], int] = {}

    def init(self, **fields: Any) -> None:
        request = {"TransactionalId": self.name, "TransactionTimeoutMs": 600_000} | fields
        self._adopt(self.s.call("InitProducerId", **request))

    def identity(self, **fields: Any) -> Message:
        return {"TransactionalId": self.name, "ProducerId": self.id, "ProducerEpoch": self.epoch} | fields

    def add(self, topic: str, *partitions: int, verify: bool = False, **fields: Any) -> None:
        request = self.identity(**fields) | {"Topics": [{"Name": topic, "Partitions": partitions}]}
        old = {f"V3AndBelow{name}": value for name, value in request.items()}
        self.s.call("AddPartitionsToTxn", Transactions=[request | {"VerifyOnly": verify}], **old)

    def send(self, topic: str, partition: int = 0, **header: int) -> None:
        key = (topic, partition, self.epoch)
        own = {
            "producer_id": self.id,
            "producer_epoch": self.epoch,
            "base_sequence": self._sequences.get(key, 0),
        }
        records = batch(Record(), attributes=TRANSACTIONAL, **(own | header))
        reply = produce(self.s, topic, records, partition, TransactionalId=self.name)
        if not header and reply["Responses"][0]["PartitionResponses"][0]["ErrorCode"] == 0:
            self._sequences[key] = own["base_sequence"] + 1

    def commit_offsets(self, group: str, topics: list[Message], **fields: Any) -> None:
        self.s.call("TxnOffsetCommit", GroupId=group, Topics=topics, **self.identity(**fields))

    def end(self, committed: bool, **fields: Any) -> None:
        reply = self.s.call("EndTxn", Committed=committed, **self.identity(**fields))
        if not fields:
            self._adopt(reply)

        def state() -> str:
            (described,) = self.s.peek("DescribeTransactions", TransactionalIds=[self.name])[
                "TransactionStates"
            ]
            return str(described["TransactionState"])

        self.s.until(lambda: not state().startswith("Prepare"))

    def describe(self) -> None:
        self.s.call("DescribeTransactions", TransactionalIds=[self.name])

    def _adopt(self, reply: Message) -> None:
        if reply["ErrorCode"] == 0 and "ProducerId" in reply:
            self.id, self.epoch = reply["ProducerId"], reply["ProducerEpoch"]
