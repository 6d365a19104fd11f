"""A distributed Kafka Connect worker runs `java/CountingConnector.java` and resumes it after restarts."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

from harness import install
from harness.cluster import LOOPBACK, Cluster, free_port
from harness.expect import equal, eventually, expect, wait_until
from harness.run import Process, Run
from harness.tools import Tools, run_class

_CONNECTOR = {
    "connector.class": "CountingConnector",
    "topic": "numbers",
    "exactly.once.support": "required",
    "topic.creation.default.partitions": 1,
    "topic.creation.default.replication.factor": 3,
}


def check(run: Run) -> None:
    worker = Worker(Cluster(run, 3))
    run.case(worker.runs_a_connector)
    run.case(worker.resumes_after_a_stop)
    run.case(worker.resumes_after_it_and_the_brokers_are_killed)


class Worker:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._run, self._tools = cluster, cluster.run, Tools(cluster)
        self._port = free_port()
        self._process = self._spawn()

    def runs_a_connector(self) -> None:
        eventually(lambda: self._request("GET", "/health"), 180)
        self._request("PUT", "/connectors/counter/config", _CONNECTOR)
        self._counts_on()

    def resumes_after_a_stop(self) -> None:
        self._process.terminate()
        self._process = self._spawn()
        self._counts_on()

    def resumes_after_it_and_the_brokers_are_killed(self) -> None:
        self._process.kill()
        for node in self._cluster.nodes:
            node.kill()
        self._cluster.start(*self._cluster.nodes)
        self._process = self._spawn()
        self._counts_on()

    def _counts_on(self) -> None:
        def numbers() -> list[int]:
            return list(
                map(int, self._tools.read_all("numbers", options="-X isolation.level=read_committed"))
            )

        def running() -> None:
            tasks = self._request("GET", "/connectors/counter/status")["tasks"]
            equal([task["state"] for task in tasks], ["RUNNING"], f"states of {tasks}")

        eventually(running, 180)
        before = len(eventually(numbers))
        wait_until(lambda: len(numbers()) > before + 100, "more numbers arrive", 180)
        written = numbers()
        equal(written, list(range(len(written))), "numbers")
        (stored,) = self._request("GET", "/connectors/counter/offsets")["offsets"]
        expect(stored["offset"]["next"] >= len(written), f"the stored offset lags the records: {stored}")

    def _request(self, method: str, path: str, body: object = None) -> Any:
        with closing(HTTPConnection(LOOPBACK, self._port, timeout=120)) as connection:
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            content = reply.read()
        expect(reply.status < 300, f"{method} {path}: {reply.status} {content!r}")
        return json.loads(content)

    def _spawn(self) -> Process:
        converter = "org.apache.kafka.connect.storage.StringConverter"
        settings = {
            "bootstrap.servers": self._cluster.bootstrap,
            "group.id": "connect",
            "listeners": f"http://{LOOPBACK}:{self._port}",
            "key.converter": converter,
            "value.converter": converter,
            "exactly.once.source.support": "enabled",
            "plugin.discovery": "service_load",
            "scheduled.rebalance.max.delay.ms": 0,
            **{f"{store}.storage.topic": f"connect-{store}" for store in ("config", "offset", "status")},
        }
        # Connect finds plugins through a service manifest, which spares it a scan of every jar.
        plugin = self._run.path("plugin")
        manifest = plugin / "META-INF" / "services" / "org.apache.kafka.connect.source.SourceConnector"
        manifest.parent.mkdir(parents=True)
        manifest.write_text("CountingConnector\n")
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        env = {"CLASSPATH": f"{install.java_classes()}:{plugin}"}
        return self._run.spawn(
            "connect", run_class(), main, self._run.properties("worker", settings), env=env
        )
