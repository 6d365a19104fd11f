"""Transactions in both protocols: outcomes, fencing, offsets and the admin requests."""

from checks.differential.scenarios.common import (
    LATEST,
    READ_COMMITTED,
    Member,
    Producer,
    at,
    commit,
    committed,
    fetch,
    list_offset,
    offsets,
    produce,
)
from checks.differential.session import Session, scenario
from harness.records import TIME, Record, batch

# The newest versions of the first protocol. Later ones add partitions implicitly and bump the epoch.
FIRST_PROTOCOL = {"Produce": 11, "AddPartitionsToTxn": 3, "TxnOffsetCommit": 4, "EndTxn": 4}


def _first_protocol(s: Session) -> None:
    s.versions |= {api: min(s.versions[api], version) for api, version in FIRST_PROTOCOL.items()}


def _read(s: Session, topic: str) -> None:
    for isolation in (0, READ_COMMITTED):
        fetch(s, topic, at(0), IsolationLevel=isolation)
        list_offset(s, topic, LATEST, isolation)
        list_offset(s, topic, TIME, isolation)
    s.call("DescribeProducers", Topics=[{"Name": topic, "PartitionIndexes": [0]}])


@scenario("InitProducerId")
def init_producer_id(s: Session) -> None:
    producer = Producer(s, "p")
    producer.init(TransactionalId="")
    for timeout in (0, -1, 900_001):
        producer.init(TransactionTimeoutMs=timeout)
    producer.init(ProducerId=5)
    producer.init(ProducerEpoch=5)
    producer.init()
    producer.init()
    for epoch in (1, 1, 0, 9):
        producer.init(ProducerId=producer.id, ProducerEpoch=epoch)
    producer.init(ProducerId=producer.id + 1, ProducerEpoch=producer.epoch)
    Producer(s, "other").init(ProducerId=producer.id, ProducerEpoch=3)
    producer.describe()


@scenario("Produce", "AddPartitionsToTxn", "EndTxn", "InitProducerId")
def transactions_of_the_first_protocol(s: Session) -> None:
    _first_protocol(s)
    topic, producer = s.topic("t", 2), Producer(s, "p")
    producer.add(topic, 0, ProducerId=5, ProducerEpoch=0)
    producer.end(True, ProducerId=5, ProducerEpoch=0)
    producer.init()
    producer.end(True)
    producer.end(False)
    producer.send(topic)
    producer.add(topic, 0, 7)
    producer.add(s.name("missing"), 0)
    producer.add(topic, 0, ProducerEpoch=9)
    producer.add(topic, 0, ProducerId=producer.id + 1)
    producer.add(topic, 0, TransactionalId="")
    for outcome in (True, False):
        producer.add(topic, 0)
        producer.send(topic)
        producer.send(topic, 1)
        produce(
            s, topic, batch(Record(), producer_id=producer.id, producer_epoch=producer.epoch, base_sequence=9)
        )
        produce(s, topic, batch(Record()))
        producer.describe()
        _read(s, topic)
        producer.end(outcome, ProducerEpoch=9)
        producer.end(outcome)
        producer.end(outcome)
        producer.end(not outcome)
        producer.send(topic)
        producer.describe()
    producer.add(topic, 0)
    producer.send(topic)
    Producer(s, "p").init()
    producer.send(topic)
    producer.add(topic, 0)
    producer.end(True)
    producer.describe()
    _read(s, topic)


@scenario("Fetch", "ListOffsets")
def transactions_of_the_second_protocol(s: Session) -> None:
    topic, producer, other = s.topic("t", 2), Producer(s, "p"), Producer(s, "other")
    producer.init()
    other.init()
    producer.end(True)
    producer.end(False)
    producer.send(topic, base_sequence=4)
    other.send(topic)
    for outcome in (False, True, False):
        producer.send(topic)
        producer.send(topic, 1)
        producer.describe()
        previous = producer.epoch
        producer.end(outcome)
        producer.end(outcome, ProducerEpoch=previous)
        producer.end(not outcome, ProducerEpoch=previous)
        producer.send(topic, producer_epoch=previous, base_sequence=1)
        producer.describe()
    _read(s, topic)
    other.end(False)
    for offset in (2, 5, 7):
        fetch(s, topic, at(offset), IsolationLevel=READ_COMMITTED)
    producer.send(topic)
    Producer(s, "p").init()
    producer.send(topic)
    producer.end(True)
    _read(s, topic)


@scenario("AddOffsetsToTxn", "TxnOffsetCommit", "EndTxn")
def transactional_offsets(s: Session) -> None:
    topic, group, producer = s.topic("t", 2), s.name("g"), Producer(s, "p")

    def stage(offset: int) -> None:
        s.call("AddOffsetsToTxn", GroupId=group, **producer.identity())
        producer.commit_offsets(
            group, offsets(s, topic, offset, CommittedMetadata="staged", CommittedLeaderEpoch=2)
        )

    producer.init()
    s.call("AddOffsetsToTxn", GroupId=group, **producer.identity(ProducerEpoch=9))
    s.call("AddOffsetsToTxn", GroupId=group, **producer.identity(TransactionalId=s.name("missing")))
    producer.commit_offsets(group, offsets(s, topic, 1))
    for offset, outcome in ((2, True), (3, False)):
        stage(offset)
        committed(s, group, topic)
        committed(s, group, topic, stable=True)
        committed(s, group, None, stable=True)
        producer.end(outcome)
        committed(s, group, topic, stable=True)
    stage(4)
    commit(s, group, offsets(s, topic, 5))
    producer.commit_offsets(group, offsets(s, topic, 6, partition=9) + offsets(s, s.name("missing"), 6))
    producer.commit_offsets(group, offsets(s, topic, 6, CommittedMetadata="x" * 4097))
    producer.commit_offsets(group, offsets(s, topic, 6), ProducerEpoch=99)
    producer.end(True)
    committed(s, group, topic)
    member = Member(s, group, instance="one")
    member.join()
    member.sync()
    stage(7)
    for generation, member_id, instance in (
        (1, member.id, "one"),
        (9, member.id, None),
        (1, "x", None),
        (1, "x", "one"),
    ):
        identity = {
            "GenerationIdOrMemberEpoch": generation,
            "MemberId": member_id,
            "GroupInstanceId": instance,
        }
        producer.commit_offsets(group, offsets(s, topic, 8), **identity)
    producer.end(True)
    committed(s, group, topic)


@scenario("AddPartitionsToTxn", "WriteTxnMarkers")
def transaction_requests_between_brokers(s: Session) -> None:
    s.versions["Produce"] = FIRST_PROTOCOL["Produce"]
    topic, producer = s.topic("t", 2), Producer(s, "p")
    producer.init()
    producer.init()
    producer.add(topic, 0)
    producer.send(topic)
    producer.add(topic, 0, 1, verify=True)
    producer.add(topic, 0, verify=True, ProducerEpoch=9)
    for epoch, coordinator_epoch in ((0, 5), (1, 5), (1, 5), (1, 4)):
        marker = {"ProducerId": producer.id, "ProducerEpoch": epoch, "CoordinatorEpoch": coordinator_epoch}
        topics = [
            {"Name": topic, "PartitionIndexes": [0, 7]},
            {"Name": s.name("missing"), "PartitionIndexes": [0]},
        ]
        s.call("WriteTxnMarkers", Markers=[marker | {"Topics": topics}])
    s.call("WriteTxnMarkers")
    _read(s, topic)


@scenario("ListTransactions", "DescribeTransactions")
def list_and_describe_transactions(s: Session) -> None:
    topic = s.topic("t")
    idle, busy, done = (Producer(s, name) for name in ("idle", "busy", "done"))
    for producer in (idle, busy, done):
        producer.init()
    busy.send(topic)
    done.send(topic)
    done.end(True)
    s.call("ListTransactions")
    s.call("ListTransactions", StateFilters=["Ongoing", "Empty", "unknown"])
    s.call("ListTransactions", StateFilters=["unknown"])
    s.call("ListTransactions", ProducerIdFilters=[done.id])
    s.call("ListTransactions", DurationFilter=3_600_000)
    for pattern in (".*-busy", "busy", "(", ""):
        s.call("ListTransactions", TransactionalIdPattern=pattern)
    s.call("DescribeTransactions", TransactionalIds=[idle.name, busy.name, done.name, s.name("missing"), ""])
