"""Real processes fail under an idempotent `acks=all` load. Every acknowledged record must be read back once,
in order, at the offset that its acknowledgement named, and all replicas must end up with the same bytes.
"""

import hashlib
import json
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from harness.cluster import Cluster, Node
from harness.expect import equal, expect, lacks, wait_until
from harness.network import Network
from harness.run import Run
from harness.tools import Tools

_PARTITIONS = 4
_PRODUCER = {
    "enable.idempotence": "true",
    "retries": 2**31 - 1,
    "delivery.timeout.ms": 600_000,
    "max.block.ms": 600_000,
    "request.timeout.ms": 3000,
    "linger.ms": 0,
}


class Load:
    """A verifiable producer that sends increasing numbers to a topic of its own until `verify`."""

    def __init__(self, cluster: Cluster, topic: str, rate: int = 1000) -> None:
        self.cluster, self.topic, self._tools = cluster, topic, Tools(cluster)
        cluster.create_topic(topic, _PARTITIONS, {"segment.bytes": 1 << 20})
        config = cluster.run.properties("producer", _PRODUCER)
        options = (
            f"--topic {topic} --acks -1 --throughput {rate} --repeating-keys 64 --command-config {config}"
        )
        self._producer = self._tools.spawn(f"verifiable-producer {options}")

    def advance(self) -> None:
        """Waits until every partition has acknowledged many more records."""

        def counts() -> Counter[int]:
            return Counter(partition for partition, _, _ in self._acknowledged())

        before = counts()
        goal = Counter({partition: before[partition] + 200 for partition in range(_PARTITIONS)})
        wait_until(lambda: counts() >= goal, "every partition acknowledges again", 180)

    def recover(self) -> None:
        self.cluster.wait_in_sync(self.topic)
        self.advance()

    def verify(self) -> None:
        lacks(self._producer.output(), "producer_send_error.*")
        self._producer.terminate()
        lines = self._tools.read_all(self.topic, "%p %o %s")
        stored = sorted(
            (int(partition), int(offset), int(value)) for partition, offset, value in map(str.split, lines)
        )
        equal(
            sorted(set(self._acknowledged()) - set(stored)),
            [],
            "acknowledged (partition, offset, value) not stored",
        )
        equal(len({value for _, _, value in stored}), len(stored), "distinct values")
        reordered = [(a, b) for a, b in pairwise(stored) if a[0] == b[0] and a[2] >= b[2]]
        equal(reordered, [], "records out of order")

    def abandon(self) -> None:
        self._producer.kill()

    def _acknowledged(self) -> list[tuple[int, int, int]]:
        events = (json.loads(line) for line in self._producer.lines() if "producer_send_success" in line)
        return [(event["partition"], event["offset"], int(event["value"])) for event in events]


def processes(run: Run) -> None:
    faults = [kill_one, kill_all_three, freeze_one, rolling_restart, wipe_a_disk]
    _under_load(Cluster(run, 3), {fault.__name__: fault for fault in faults})


def network_partition(run: Run) -> None:
    network = Network(run, 3)

    def isolate_one(load: Load) -> None:
        for node in _leaders(load):
            network.isolate(node.id)
            load.advance()
            _wait_until_dropped(load, node)
            load.advance()
            network.heal(node.id)
            load.recover()

    _under_load(Cluster(run, 3, network=network), {"isolate_one": isolate_one})


def kill_one(load: Load) -> None:
    for node in _leaders(load):
        node.kill()
        load.advance()
        load.cluster.start(node)
        load.recover()


def kill_all_three(load: Load) -> None:
    for node in load.cluster.nodes:
        node.kill()
    load.cluster.start(*load.cluster.nodes)
    load.recover()


def freeze_one(load: Load) -> None:
    for node in _leaders(load):
        node.send(signal.SIGSTOP)
        try:
            _wait_until_dropped(load, node)
            load.advance()
        finally:
            node.send(signal.SIGCONT)
        load.recover()


def rolling_restart(load: Load) -> None:
    for node in load.cluster.nodes:
        node.stop()
        load.advance()
        load.cluster.start(node)
        load.recover()


def wipe_a_disk(load: Load) -> None:
    wiped = load.cluster.leader(load.topic)
    wiped.kill()
    wiped.wipe()
    load.advance()
    load.cluster.start(wiped)
    load.recover()
    # The refilled node must now be good for a majority, in the partitions and in the quorum.
    for node in load.cluster.nodes:
        if node is not wiped:
            node.kill()
            load.advance()
            load.cluster.start(node)
            load.recover()


def _under_load(cluster: Cluster, faults: dict[str, Callable[[Load], None]]) -> None:
    def survive(name: str) -> None:
        cluster.start(*(node for node in cluster.nodes if not node.process))
        load = Load(cluster, name.replace("_", "-"))
        topics.append(load.topic)
        try:
            load.advance()
            faults[name](load)
            load.verify()
        finally:
            load.abandon()

    topics: list[str] = []
    for name in faults:
        cluster.run.named_case(name, partial(survive, name))
    cluster.run.case(replicas_hold_the_same_bytes, cluster, topics)


def replicas_hold_the_same_bytes(cluster: Cluster, topics: list[str]) -> None:
    expect(topics, "no fault was run")
    for topic in topics:
        cluster.wait_in_sync(topic)
    cluster.stop()
    for name in (f"{topic}-{partition}" for topic in topics for partition in range(_PARTITIONS)):
        copies = [node.log_bytes(name) for node in cluster.nodes]
        digests = [(len(copy), hashlib.sha256(copy).hexdigest()[:12]) for copy in copies]
        expect(copies[0] and len(set(digests)) == 1, f"sizes and digests of the copies of {name}: {digests}")


def _leaders(load: Load) -> Iterator[Node]:
    """The node that leads the quorum, and after that fault is over, one that only leads a partition."""
    yield load.cluster.quorum_leader()
    controller = load.cluster.quorum_leader()
    leaders = [load.cluster.leader(load.topic, partition) for partition in range(_PARTITIONS)]
    yield next((node for node in leaders if node is not controller), controller)


def _wait_until_dropped(load: Load, node: Node) -> None:
    witness = next(other for other in load.cluster.nodes if other is not node)

    def dropped() -> bool:
        return all(
            node.id not in partition["IsrNodes"] for partition in load.cluster.partitions(load.topic, witness)
        )

    wait_until(dropped, f"node {node.id} is out of every ISR", 120)
