"""A Kafka Streams application (`java/PaidOrders.java`) stays exact while it and the brokers are killed."""

import random
import time
from collections import defaultdict
from typing import NamedTuple

from harness.cluster import Cluster
from harness.expect import equal, wait_until
from harness.run import Process, Run
from harness.tools import Tools, own_classes, run_class

_MINUTE_MS = 60_000
_ORDERS_A_ROUND = 600
_STRING = "org.apache.kafka.common.serialization.Serdes$StringSerde"


class Order(NamedTuple):
    id: str
    time: int
    customer: str
    amount: int


def check(run: Run) -> None:
    run.case(exactly_once_while_everything_is_killed, Shop(Cluster(run, 3)))


def exactly_once_while_everything_is_killed(shop: "Shop") -> None:
    cluster = shop.cluster
    for instance in (0, 1):
        shop.start_round()
        shop.restart(instance)
    for node in cluster.nodes:
        shop.start_round()
        node.kill()
        shop.start_round()
        cluster.start(node)
        cluster.wait_in_sync("__transaction_state")
    shop.start_round()
    for node in cluster.nodes:
        node.kill()
    shop.restart(0)
    cluster.start(*cluster.nodes)
    shop.start_round()
    shop.verify()


class Shop:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self._run, self._tools = cluster, cluster.run, Tools(cluster)
        self._orders: list[Order] = []
        self._random = random.Random(cluster.run.seed)
        self._opened = int(time.time() * 1000) - 60 * _MINUTE_MS
        for topic in ("orders", "payments", "paid", "totals"):
            cluster.create_topic(topic, 3)
        self._instances = [self._spawn(instance) for instance in (0, 1)]

    def start_round(self) -> None:
        """Sends more orders, and returns while the application is working on them."""
        earlier = len(self._orders)
        pick = self._random.randrange
        orders = [
            Order(f"order{n}", self._opened + n * 100, f"customer{pick(20)}", pick(1, 1000))
            for n in range(earlier, earlier + _ORDERS_A_ROUND)
        ]
        self._orders += orders
        self._send("orders", [f"{order.id}:{order.time},{order.customer}" for order in orders])
        self._send("payments", [f"{order.id}:{order.time},{order.amount}" for order in orders])
        wait_until(lambda: len(self._read("paid")) > earlier, "the new orders start to show", 240)

    def restart(self, instance: int) -> None:
        self._instances[instance].kill()
        self._instances[instance] = self._spawn(instance)

    def verify(self) -> None:
        wait_until(lambda: len(self._read("totals")) >= len(self._orders), "every order is summed", 240)
        expected = sorted((order.id, f"{order.customer},{order.amount}") for order in self._orders)
        equal(sorted(self._read("paid")), expected, "paid orders")
        # Each order raises its window's total once, so the steps between totals are the amounts.
        amounts, steps = defaultdict(list), defaultdict[str, list[int]](list)
        for order in self._orders:
            amounts[f"{order.customer}@{order.time // _MINUTE_MS * _MINUTE_MS}"].append(order.amount)
        for window, total in self._read("totals"):
            steps[window].append(int(total) - sum(steps[window]))
        for window in amounts.keys() | steps.keys():
            equal(sorted(steps[window]), sorted(amounts[window]), f"amounts summed for {window}")

    def _send(self, topic: str, lines: list[str]) -> None:
        self._tools.kcat(f"-P -t {topic} -K : -X enable.idempotence=true", "\n".join(lines) + "\n")

    def _read(self, topic: str) -> list[tuple[str, str]]:
        for instance in self._instances:
            if instance.status() is not None:
                raise RuntimeError(f"the application failed:\n{instance.errors()[-3000:]}")
        lines = self._tools.read_all(topic, "%k %s", "-X isolation.level=read_committed")
        return [(key, value) for key, value in map(str.split, lines)]

    def _spawn(self, instance: int) -> Process:
        settings = {
            "application.id": "paid-orders",
            "bootstrap.servers": self.cluster.bootstrap,
            "processing.guarantee": "exactly_once_v2",
            "default.key.serde": _STRING,
            "default.value.serde": _STRING,
            "state.dir": self._run.folder / f"state{instance}",
            "statestore.cache.max.bytes": 0,
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 1000,
            "max.poll.records": 50,
        }
        # A killed JVM leaves RocksDB's unpacked library behind.
        scratch = f"-Djava.io.tmpdir={self._run.folder}"
        file = self._run.properties("streams", settings)
        return self._run.spawn("streams", run_class(), scratch, "PaidOrders", file, env=own_classes())
