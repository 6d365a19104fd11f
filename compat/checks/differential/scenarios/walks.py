"""Seeded random walks, which reach orders of events that nobody thought to write down."""

from collections.abc import Callable

from checks.differential.scenarios.common import (
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    Producer,
    at,
    commit,
    committed,
    delete_records,
    fetch,
    list_offset,
    offsets,
    produce,
)
from checks.differential.scenarios.consumer_groups import Consumer
from checks.differential.scenarios.transactions import FIRST_PROTOCOL
from checks.differential.session import Session, scenario
from harness.records import TIME, Record, batch

_RUNS, _STEPS = 20, 120


def _walk(s: Session, *actions: Callable[[], object]) -> None:
    for _ in range(_STEPS):
        s.random.choice(actions)()


@scenario("Produce", "Fetch", "ListOffsets", runs=_RUNS)
def random_log_traffic(s: Session) -> None:
    topic, pick, below = s.topic("t", 2), s.random.choice, s.random.randrange
    producers = [s.call("InitProducerId", TransactionalId=None)["ProducerId"] for _ in range(2)]

    def records(count: int) -> list[Record]:
        return [Record(bytes(below(60)), pick([None, b"key"]), TIME + below(100)) for _ in range(count)]

    def idempotent() -> bytes:
        header = {
            "producer_id": pick(producers),
            "producer_epoch": pick([0, 0, 0, 0, 1]),
            "base_sequence": below(4),
        }
        return batch(*records(below(1, 3)), **header)

    _walk(
        s,
        lambda: produce(s, topic, batch(*records(below(1, 5))), below(2), Acks=pick([1, -1])),
        lambda: produce(s, topic, idempotent(), below(2)),
        lambda: fetch(s, topic, *(at(below(30), n, PartitionMaxBytes=below(600)) for n in (0, 1))),
        lambda: list_offset(s, topic, pick([LATEST, EARLIEST]), PartitionIndex=below(2)),
        lambda: list_offset(s, topic, MAX_TIMESTAMP),
        lambda: list_offset(s, topic, TIME + below(110), PartitionIndex=below(2)),
        lambda: delete_records(s, topic, below(8), 1),
    )


@scenario(runs=_RUNS)
def random_transactions(s: Session) -> None:
    topic, group, pick, below = s.topic("t", 2), s.name("g"), s.random.choice, s.random.randrange
    # Two of them share a name, and fence each other.
    producers = [Producer(s, name) for name in ("a", "a", "b", "c")]
    for producer in producers:
        producer.init()
    explicit = pick([True, False])
    if explicit:
        s.versions |= FIRST_PROTOCOL

    def send(producer: Producer, partition: int) -> None:
        if explicit and below(5):
            producer.add(topic, partition)
        producer.send(topic, partition)

    def stage(producer: Producer) -> None:
        if explicit:
            s.call("AddOffsetsToTxn", GroupId=group, **producer.identity())
        producer.commit_offsets(group, offsets(s, topic, below(100), below(2)))

    _walk(
        s,
        *[lambda: send(pick(producers), below(2))] * 4,
        *[lambda: pick(producers).end(pick([True, False]))] * 2,
        lambda: pick(producers).init(),
        lambda: pick(producers).describe(),
        lambda: stage(pick(producers)),
        lambda: commit(s, group, offsets(s, topic, below(100), below(2))),
        lambda: committed(s, group, topic, stable=pick([True, False])),
        lambda: fetch(s, topic, at(below(10), below(2)), IsolationLevel=below(2)),
        lambda: list_offset(s, topic, LATEST, below(2), PartitionIndex=below(2)),
    )
    # Leave nothing open that would hold up the offsets topic.
    for producer in producers:
        producer.init()


@scenario(runs=_RUNS)
def random_consumer_group(s: Session) -> None:
    topic, group, pick, below = s.topic("t", 5), s.name("g"), s.random.choice, s.random.randrange
    consumers = [Consumer(s, group, name) for name in "abc"]

    def commit_as(consumer: Consumer) -> None:
        commit(s, group, offsets(s, topic, below(100), below(5)), consumer.epoch - below(2), consumer.id)

    _walk(
        s,
        lambda: pick(consumers).join(topic),
        *[lambda: pick(consumers).heartbeat()] * 2,
        *[lambda: pick(consumers).acknowledge()] * 3,
        lambda: pick(consumers).heartbeat(MemberEpoch=pick([-1, 1, 2, 3, 5])),
        lambda: pick(consumers).describe(),
        lambda: commit_as(pick(consumers)),
    )
