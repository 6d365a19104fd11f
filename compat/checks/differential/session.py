"""A scenario's conversation with one broker, kept as a transcript that can be compared with another's."""

import itertools
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any
from uuid import UUID

from checks.differential.facts import Facts, Flattener
from harness.cluster import Node
from harness.expect import eventually, expect
from harness.schema import Message
from harness.wire import Connection

BARRIER_TOPIC = "barrier"
UNKNOWN_ID = UUID(int=0xBAD)

# Kafka answers these before its broker side has the change.
_METADATA_CHANGES = {
    "AlterClientQuotas",
    "AlterConfigs",
    "AlterPartitionReassignments",
    "AlterUserScramCredentials",
    "CreatePartitions",
    "CreateTopics",
    "DeleteTopics",
    "IncrementalAlterConfigs",
}
# COORDINATOR_LOAD_IN_PROGRESS and CONCURRENT_TRANSACTIONS tell of timing, not of behaviour.
_TRANSIENT_ERRORS = {14, 51}
_barriers = itertools.count(1)


@dataclass
class Exchange:
    place: str
    api: str
    version: int
    request: Message
    reply: Facts


class Session(ExitStack):
    def __init__(self, node: Node, versions: Mapping[str, int], prefix: str, seed: int) -> None:
        super().__init__()
        self.node, self.versions, self.random = node, dict(versions), Random(seed)
        self.transcript: list[Exchange] = []
        self._prefix = prefix
        self._flattener = Flattener(prefix, node)
        self._connection = self._connect()
        self._ids: dict[str, UUID] = {}

    def name(self, short: str) -> str:
        """A name for a topic, group or the like that no other session uses."""
        return self._prefix + short

    def call(self, api: str, /, **fields: Any) -> Message:
        """Sends a request and records the reply. A closed connection is recorded, and gives `{}`."""
        deadline = time.monotonic() + 3
        while True:
            reply = self._attempt(api, fields)
            facts = self._flattener.flatten(reply)
            errors = {value for path, value in facts.items() if path.endswith("ErrorCode")}
            if not errors & _TRANSIENT_ERRORS or time.monotonic() > deadline:
                break
            time.sleep(0.01)
        self.transcript.append(Exchange(_place(), api, self.versions[api], fields, facts))
        if api in _METADATA_CHANGES:
            self.settle()
        return reply

    def begin(self, api: str, /, **fields: Any) -> Callable[[], Message]:
        """Sends a request that will wait, on a connection of its own. The result awaits the reply."""
        connection, place, version = self._connect(), _place(), self.versions[api]
        connection.send(api, version, fields)

        def finish() -> Message:
            reply = connection.receive(api, version)
            self.transcript.append(Exchange(place, api, version, fields, self._flattener.flatten(reply)))
            return reply

        return finish

    def send(self, api: str, /, **fields: Any) -> None:
        """Sends a request that has no reply."""
        self._connection.send(api, self.versions[api], fields)

    def peek(self, api: str, /, **fields: Any) -> Message:
        """Asks without recording the reply."""
        return self._connection.call(api, self.versions[api], **fields)

    def until(self, condition: Callable[[], object]) -> None:
        eventually(lambda: expect(condition(), f"the wait at {_place()} did not end"), 10)

    def settle(self) -> None:
        """Waits until earlier metadata changes are in force, by making later ones and watching for them."""
        resource = {"ResourceType": 2, "ResourceName": BARRIER_TOPIC}

        def barrier(value: str) -> None:
            change = resource | {"Configs": [{"Name": "retention.ms", "Value": value}]}
            self._connection.call("IncrementalAlterConfigs", 1, Resources=[change])
            query = [resource | {"ConfigurationKeys": ["retention.ms"]}]
            ask = self._connection.call
            self.until(
                lambda: (
                    ask("DescribeConfigs", 4, Resources=query)["Results"][0]["Configs"][0]["Value"] == value
                )
            )

        # The first shows once the earlier changes are published, the second once they are applied.
        for _ in range(2):
            barrier(str(next(_barriers)))

    def topic(self, short: str, partitions: int = 1, configs: Mapping[str, object] | None = None) -> str:
        """Creates a topic that keeps its records for ever, unrecorded, and returns its name."""
        name = self.name(short)
        # Where a segment ends, a fetch may end too. The old timestamps must not roll one.
        settings = {"retention.ms": -1, "segment.ms": 2**62, **(configs or {})}
        entries = [{"Name": key, "Value": str(value)} for key, value in settings.items()]
        topic = {"Name": name, "NumPartitions": partitions, "ReplicationFactor": 1, "Configs": entries}
        (created,) = self._connection.call("CreateTopics", 7, Topics=[topic])["Topics"]
        expect(created["ErrorCode"] == 0, f"cannot create {topic}: {created}")
        self._flattener.flatten(created)
        self._ids[name] = created["TopicId"]
        self.settle()
        return name

    def id(self, topic: str) -> UUID:
        return self._ids.get(topic, UNKNOWN_ID)

    def named(self, topic: str, key: str = "Name") -> Message:
        """A topic by name and by id; the version decides which of the two is sent."""
        return {key: topic, "TopicId": self.id(topic)}

    def _attempt(self, api: str, fields: Message) -> Message:
        try:
            return self.peek(api, **fields)
        except ConnectionError:
            self.node.expect_alive()
            self._connection = self._connect()
            return {}

    def _connect(self) -> Connection:
        return self.enter_context(self.node.connect(timeout=20))


@dataclass
class Scenario:
    """A sequence of requests. It runs once for each version of `apis`, with other APIs at their newest."""

    apis: tuple[str, ...]
    body: Callable[[Session], None]
    runs: int


SCENARIOS: list[Scenario] = []


def scenario(*apis: str, runs: int = 1) -> Callable[[Callable[[Session], None]], None]:
    return lambda body: SCENARIOS.append(Scenario(apis, body, runs))


def _place() -> str:
    """The line of the scenario that led here."""
    frame = next(frame for frame in traceback.extract_stack() if "/scenarios/" in frame.filename)
    return f"{Path(frame.filename).name}:{frame.lineno}"
