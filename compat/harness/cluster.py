"""Klamm or Kafka nodes as real processes, started from the same kind of `server.properties`."""

import base64
import random
import shutil
import signal
import socket
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import install
from harness.expect import Failure, equal, eventually, expect, lacks
from harness.network import Network
from harness.run import Process, Run, Target
from harness.schema import Message
from harness.wire import Connection

LOOPBACK = "127.0.0.1"
_START_TIMEOUT = 180
# Below the ephemeral range, so that no outgoing connection takes a stopped node's port.
_unused_ports = random.sample(range(15000, 32000), 2000)


def free_port() -> int:
    while True:
        port = _unused_ports.pop()
        with socket.socket() as probe:
            try:
                probe.bind((LOOPBACK, port))
            except OSError:
                continue
        return port


def _kafka_uuid() -> str:
    # The tools would take a leading dash for an option.
    return base64.urlsafe_b64encode(b"\x01" + uuid.uuid4().bytes[1:]).decode().rstrip("=")


class Node:
    def __init__(self, run: Run, node_id: int, host: str, log_dirs: int) -> None:
        self.id, self.host = node_id, host
        self.port, self.controller_port = free_port(), free_port()
        self.address, self.controller_address = f"{host}:{self.port}", f"{host}:{self.controller_port}"
        self.folder = run.path(f"node{node_id}-data")
        self.log_dirs = [self.folder / f"disk{number}" for number in range(log_dirs)]
        self.properties = Path()
        self.process: Process | None = None

    def connect(self, timeout: float = 30) -> Connection:
        return Connection(self.host, self.port, timeout)

    def call(self, api: str, version: int, /, **fields: Any) -> Message:
        with self.connect(timeout=10) as connection:
            return connection.call(api, version, **fields)

    def send(self, number: signal.Signals) -> None:
        assert self.process
        self.process.send(number)

    def kill(self) -> None:
        self.expect_alive()
        assert self.process
        self.process.kill()
        self.process = None

    def stop(self) -> None:
        self.expect_alive()
        assert self.process
        status = self.process.terminate()
        # A JVM reports the signal even after an orderly stop.
        expect(status in (0, 128 + signal.SIGTERM), f"node {self.id} stopped with status {status}")
        self.process = None

    def log_bytes(self, partition: str) -> bytes:
        """The segments of a partition such as `topic-0`, end to end."""
        return b"".join(segment.read_bytes() for segment in sorted(self.folder.glob(f"*/{partition}/*.log")))

    def wipe(self) -> None:
        shutil.rmtree(self.folder)

    def expect_alive(self) -> None:
        if self.process and (status := self.process.status()) is not None:
            log = self.process.output() + self.process.errors()
            raise RuntimeError(f"node {self.id} exited with status {status}:\n{log[-3000:]}")


class Cluster:
    """Combined broker and controller nodes with ids from 1, running once the constructor returns."""

    def __init__(
        self,
        run: Run,
        size: int,
        settings: Mapping[str, object] | None = None,
        *,
        target: Target | None = None,
        log_dirs: int = 1,
        dynamic_quorum: bool = False,
        network: Network | None = None,
        binary: Path | None = None,
    ) -> None:
        self.run, self.target, self._binary = run, target or run.target, binary
        self._settings, self._network, self._log_dirs = settings or {}, network, log_dirs
        self._cluster_id = _kafka_uuid()
        self._processes: list[Process] = []
        self.nodes = [self._node(node_id) for node_id in range(1, size + 1)]
        self.bootstrap = ",".join(node.address for node in self.nodes)
        self.replication_factor = min(size, 3)
        if dynamic_quorum:
            servers = ",".join(node.controller_address for node in self.nodes)
            self._quorum = {"controller.quorum.bootstrap.servers": servers}
            founders = ",".join(f"{node.id}@{node.controller_address}:{_kafka_uuid()}" for node in self.nodes)
            self._format_options = ["--initial-controllers", founders]
        else:
            voters = ",".join(f"{node.id}@{node.controller_address}" for node in self.nodes)
            self._quorum = {"controller.quorum.voters": voters}
            self._format_options = []
        for node in self.nodes:
            self._configure(node, controller=True)
        run.callback(self._report_crashes)
        self.start(*self.nodes)

    def add_broker(self) -> Node:
        """Starts one more node, which is no controller."""
        node = self._node(max(node.id for node in self.nodes) + 1)
        self._configure(node, controller=False)
        self._format_options = []
        self.nodes.append(node)
        self.start(node)
        return node

    def start(self, *nodes: Node) -> None:
        """Starts the nodes and waits until every running node lists every other as a live broker."""
        for node in nodes:
            prefix = self._network.prefix(node.id) if self._network else []
            node.process = self.run.spawn(f"{self.target}{node.id}", *prefix, *self._command(node))
            self._processes.append(node.process)

        def all_listed() -> None:
            for node in self.running():
                node.expect_alive()
            for node in self.running():
                listed = {broker["NodeId"] for broker in node.call("Metadata", 12, Topics=[])["Brokers"]}
                missing = {other.id for other in self.running()} - listed
                equal(missing, set(), f"brokers that node {node.id} does not list")

        eventually(all_listed, _START_TIMEOUT)

    def stop(self) -> list[Node]:
        """Ends all nodes, and returns those that stopped cleanly."""
        running = self.running()
        # Without a quorum a Kafka node waits five minutes before it gives up an orderly stop.
        stopped = running[:1] if self.target == "kafka" else running
        for node in running:
            if node in stopped:
                node.stop()
            else:
                node.kill()
        return stopped

    def running(self) -> list[Node]:
        return [node for node in self.nodes if node.process]

    def node(self, node_id: int) -> Node:
        for node in self.nodes:
            if node.id == node_id:
                return node
        raise Failure(f"there is no node {node_id}")

    def create_topic(
        self, name: str, partitions: int = 1, configs: Mapping[str, object] | None = None
    ) -> None:
        topic = {
            "Name": name,
            "NumPartitions": partitions,
            "ReplicationFactor": self.replication_factor,
            "Configs": [{"Name": key, "Value": str(value)} for key, value in (configs or {}).items()],
        }
        with self.running()[0].connect() as connection:
            reply = connection.call("CreateTopics", 7, Topics=[topic])["Topics"][0]
        equal(reply["ErrorCode"], 0, f"error code of creating {name} ({reply['ErrorMessage']})")
        self.wait_in_sync(name)

    def partitions(self, topic: str, via: Node | None = None) -> list[Message]:
        """The topic's partitions as Metadata gives them, in order."""
        node = via or self.running()[0]
        reply = node.call("Metadata", 12, Topics=[{"Name": topic}], AllowAutoTopicCreation=False)["Topics"][0]
        equal(reply["ErrorCode"], 0, f"error code of {topic}")
        return sorted(reply["Partitions"], key=lambda partition: int(partition["PartitionIndex"]))

    def leader(self, topic: str, partition: int = 0) -> Node:
        return eventually(lambda: self.node(self.partitions(topic)[partition]["LeaderId"]))

    def quorum_leader(self) -> Node:
        def ask() -> Node:
            topic = {"TopicName": "__cluster_metadata", "Partitions": [{"PartitionIndex": 0}]}
            reply = self.running()[0].call("DescribeQuorum", 2, Topics=[topic])
            equal(reply["ErrorCode"], 0, "error code of DescribeQuorum")
            return self.node(reply["Topics"][0]["Partitions"][0]["LeaderId"])

        return eventually(ask)

    def wait_in_sync(self, topic: str) -> None:
        """Waits until every running node sees a leader and a full ISR for each partition."""

        def in_sync() -> None:
            for node in self.running():
                node.expect_alive()
                for partition in self.partitions(topic, via=node):
                    full = sorted(partition["IsrNodes"]) == sorted(partition["ReplicaNodes"])
                    expect(full and partition["LeaderId"] >= 0, f"node {node.id} sees {topic} as {partition}")

        eventually(in_sync, 120)

    def _node(self, node_id: int) -> Node:
        return Node(
            self.run, node_id, self._network.host(node_id) if self._network else LOOPBACK, self._log_dirs
        )

    def _configure(self, node: Node, controller: bool) -> None:
        listeners = f"PLAINTEXT://{node.address}" + f",CONTROLLER://{node.controller_address}" * controller
        settings = {
            "node.id": node.id,
            "process.roles": "broker,controller" if controller else "broker",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "log.dirs": ",".join(str(folder) for folder in node.log_dirs),
            **self._quorum,
            **(self._klamm_defaults() if self.target == "kafka" else {}),
            **self._settings,
        }
        node.properties = self.run.properties(f"node{node.id}", settings)

    def _klamm_defaults(self) -> dict[str, object]:
        """Where the two brokers' defaults differ, Kafka is told Klamm's."""
        factor = self.replication_factor
        min_isr = 2 if factor == 3 else 1
        return {
            "default.replication.factor": factor,
            "offsets.topic.replication.factor": factor,
            "transaction.state.log.replication.factor": factor,
            "transaction.state.log.min.isr": min_isr,
            "group.initial.rebalance.delay.ms": 0,
            **({"min.insync.replicas": min_isr} if min_isr > 1 else {}),
        }

    def _command(self, node: Node) -> list[object]:
        if self.target == "klamm":
            return [self._binary or install.klamm(), "serve", node.properties]
        scripts = install.kafka() / "bin"
        if not node.folder.exists():
            options = ["-t", self._cluster_id, "-c", node.properties, *self._format_options]
            self.run.spawn("format", scripts / "kafka-storage.sh", "format", *options).finish()
        return [scripts / "kafka-run-class.sh", "kafka.Kafka", node.properties]

    def _report_crashes(self) -> None:
        """A task can panic while its node lives on and the clients retry past it."""
        for process in self._processes:
            log = process.output() + process.errors()
            start = max(log.find("panicked at") - 200, 0)
            lacks(log[start : start + 1000], "panicked at")
