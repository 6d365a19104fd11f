"""Produce, idempotence, and the validation of batches."""

from checks.differential.scenarios.common import (
    LATEST,
    at,
    delete_records,
    fetch,
    list_offset,
    produce,
    produce_request,
)
from checks.differential.session import Session, scenario
from harness.records import CONTROL, GZIP, LOG_APPEND_TIME, TIME, TRANSACTIONAL, Record, batch

_YEAR_2100 = 4_102_444_800_000


@scenario("Produce")
def produce_valid_batches(s: Session) -> None:
    topic = s.topic("t", 2)
    headers = [(b"a", b"1"), (b"a", None), (b"", b"")]
    varied = [Record(None, None), Record(b"", b""), Record(headers=headers, timestamp=TIME - 5)]
    produce(s, topic, batch(*varied))
    produce(s, topic, batch(*varied, attributes=GZIP), Acks=1)
    produce(s, topic, batch(Record(), leader_epoch=77))
    produce(s, topic, batch(Record(timestamp=-1)))
    for attributes in (0, GZIP):
        produce(
            s, topic, batch(Record(), Record(timestamp=TIME + 9), max_timestamp=-1, attributes=attributes)
        )
    s.send("Produce", **produce_request(s, topic, batch(Record()), Acks=0))
    both = [{"Index": index, "Records": batch(Record())} for index in (1, 0, 2)]
    s.call("Produce", Acks=-1, TimeoutMs=10_000, TopicData=[s.named(topic) | {"PartitionData": both}])
    s.call("Produce", Acks=-1, TimeoutMs=10_000, TopicData=[])
    fetch(s, topic, at(0), at(0, 1))


@scenario("Produce")
def produce_to_the_wrong_place(s: Session) -> None:
    topic, records = s.topic("t"), batch(Record())
    produce(s, topic, records, Acks=2)
    produce(s, topic, records, partition=1)
    produce(s, topic, records, partition=-1)
    produce(s, s.name("missing"), records)
    produce(s, "not valid", records)
    produce(s, "__consumer_offsets", records)
    s.send("Produce", **produce_request(s, topic, records, partition=9, Acks=0))
    list_offset(s, topic, LATEST)


@scenario("Produce")
def produce_invalid_batches(s: Session) -> None:
    topic, one, good = s.topic("t", configs={"max.message.bytes": 1000}), Record(), batch(Record())
    produce(s, topic, b"")
    produce(s, topic, good[:8])
    produce(s, topic, good[:40])
    produce(s, topic, good[:-1])
    produce(s, topic, good[:-1] + b"\x07")
    produce(s, topic, good + good)
    produce(s, topic, good[:8] + bytes(4) + good[12:])
    produce(s, topic, batch(one, magic=1))
    produce(s, topic, batch(one, magic=3))
    produce(s, topic, batch(one, base_offset=5))
    produce(s, topic, batch())
    produce(s, topic, batch(Record(bytes(1000))))
    produce(s, topic, batch(one, producer_id=5, producer_epoch=0))
    produce(s, topic, batch(one, attributes=CONTROL))
    produce(s, topic, batch(one, attributes=TRANSACTIONAL, producer_id=5, producer_epoch=0, base_sequence=0))
    produce(s, topic, batch(one, attributes=2))
    produce(s, topic, batch(one, attributes=3))
    produce(s, topic, batch(one, attributes=4))
    produce(s, topic, batch(one, attributes=7))
    for attributes in (0, GZIP):
        produce(s, topic, batch(one, one, last_offset_delta=0, attributes=attributes))
        produce(s, topic, batch(one, count=2, last_offset_delta=1, attributes=attributes))
        produce(s, topic, batch(one, one, count=1, last_offset_delta=0, attributes=attributes))
        produce(s, topic, batch(one, Record(timestamp=_YEAR_2100), attributes=attributes))
        produce(s, topic, batch(one, attributes=LOG_APPEND_TIME | attributes))
    list_offset(s, topic, LATEST)


@scenario("Produce")
def produce_offset_deltas_out_of_order(s: Session) -> None:
    for attributes in (0, GZIP):
        records = batch(Record(offset_delta=1), Record(offset_delta=0), attributes=attributes)
        produce(s, s.topic(f"t{attributes}"), records)


@scenario("Produce")
def produce_under_topic_settings(s: Session) -> None:
    mixed = [Record(key=b"k"), Record(), Record(key=b"k", timestamp=TIME + 7), Record()]
    settings: list[dict[str, object]] = [
        {"cleanup.policy": "compact"},
        {"message.timestamp.type": "LogAppendTime"},
        {"message.timestamp.before.max.ms": 1000},
        {"compression.type": "uncompressed"},
        {"compression.type": "gzip"},
        {"compression.type": "zstd"},
        {"min.insync.replicas": 2},
    ]
    for number, configs in enumerate(settings):
        topic = s.topic(f"t{number}", configs=configs)
        produce(s, topic, batch(*mixed))
        produce(s, topic, batch(*mixed, attributes=GZIP))
        fetch(s, topic, at(0))


@scenario("Produce", "InitProducerId")
def produce_idempotently(s: Session) -> None:
    topic = s.topic("t")
    producer = s.call("InitProducerId", TransactionalId=None, TransactionTimeoutMs=-1)["ProducerId"]

    def send(epoch: int, sequence: int, count: int = 1) -> None:
        produce(
            s,
            topic,
            batch(*[Record()] * count, producer_id=producer, producer_epoch=epoch, base_sequence=sequence),
        )

    def describe() -> None:
        s.call("DescribeProducers", Topics=[{"Name": topic, "PartitionIndexes": [0, 1]}])

    for sequence in (*range(10, 17), 16, 12, 11, 18):
        send(0, sequence)
    send(0, 16, count=2)
    send(1, 17)
    send(1, 0)
    send(0, 17)
    describe()
    delete_records(s, topic, -1)
    send(1, 0)
    send(1, 5)
    send(1, 1)
    producer = s.call("InitProducerId", TransactionalId=None, ProducerId=producer, ProducerEpoch=1)[
        "ProducerId"
    ]
    send(0, 2**31 - 2, count=3)
    send(0, 1)
    describe()
    s.call(
        "DescribeProducers",
        Topics=[{"Name": name, "PartitionIndexes": [0]} for name in (s.name("missing"), "a b")],
    )
