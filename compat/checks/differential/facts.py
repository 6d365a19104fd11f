"""Flattens a reply into paths and values, without what must differ between any two brokers.

Generated ids become labels in order of first sight, so that it still shows where an id is repeated and
where it changes. Lists whose order means nothing are keyed by what each item is about.
"""

import re
import time
from collections import Counter
from typing import Any
from uuid import UUID

from harness import records
from harness.cluster import Node
from harness.schema import NO_UUID, Message

Facts = dict[str, Any]

_ITEM_KEYS = [
    "ApiKey",
    "ResourceType",
    "ResourceName",
    "Name",
    "Topic",
    "TopicName",
    "GroupId",
    "TransactionalId",
    "Key",
    "User",
    "MemberId",
    "GroupInstanceId",
    "Partition",
    "PartitionIndex",
    "PartitionId",
    "Index",
    "ProducerId",
    "Mechanism",
    "Feature",
]
_ORDERED = {"Synonyms", "Records", "records"}
_SETS = {"Partitions", "SubscribedTopicNames", "UnknownStateFilters", "Mechanisms"}
_GENERATED = {
    "MemberId": "member",
    "Leader": "member",
    "ProducerId": "producer",
    "producer_id": "producer",
    "SessionId": "session",
    "ClusterId": "cluster",
}
_SIZES = {"TotalBytes", "UsableBytes"}
_ANY_SESSION = re.compile(r"session\d+-")
_METADATA_LOG_POSITION = re.compile(
    r"FinalizedFeaturesEpoch|__cluster_metadata.*(HighWatermark|LogEndOffset|LeaderEpoch)$"
)
_DAY_MS = 86_400_000


class Flattener:
    def __init__(self, prefix: str, node: Node) -> None:
        self._prefix, self._node = prefix, node
        self._labels: dict[tuple[str, Any], str] = {}

    def flatten(self, reply: Message) -> Facts:
        facts: Facts = {"closed": not reply}
        self._struct(reply, "", facts)
        return facts

    def _struct(self, message: Message, path: str, facts: Facts) -> None:
        for field, value in _with_decoded_records(message).items():
            here = path + field
            if field.endswith("ErrorMessage"):
                # The wording is each broker's own.
                if value and message.get("ErrorCode", True):
                    facts[here] = "<message>"
            elif isinstance(value, dict):
                self._struct(value, f"{here}.", facts)
            elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
                self._list(field, value, here, facts)
            elif isinstance(value, list):
                items = [self._value(field, item) for item in value]
                facts[here] = sorted(items) if field in _SETS else items
            elif _METADATA_LOG_POSITION.search(here) and value > 0:
                facts[here] = "<position>"
            else:
                facts[here] = self._value(field, value)

    def _list(self, field: str, items: list[Message], path: str, facts: Facts) -> None:
        facts[path] = "<list>"
        seen = Counter[str]()
        if field not in _ORDERED:
            items = sorted(items, key=lambda item: item.get("Name") or "")
        for position, item in enumerate(items):
            if _ANY_SESSION.search(repr([item.get(key) for key in _ITEM_KEYS]).replace(self._prefix, "")):
                continue
            key = str(position) if field in _ORDERED else self._key(item)
            seen[key] += 1
            here = f"{path}[{key}{'+' * (seen[key] - 1)}]"
            facts[here] = "<item>"
            self._struct(item, f"{here}.", facts)

    def _key(self, item: Message) -> str:
        parts = [self._value(key, item[key]) for key in _ITEM_KEYS if item.get(key) is not None]
        if "TopicId" in item and not parts:
            parts = [self._value("TopicId", item["TopicId"])]
        parts += sorted(f"{part['EntityType']}={part['EntityName']}" for part in item.get("Entity", []))
        parts += [item["EntityType"]] if "EntityType" in item else []
        return " ".join(str(part).replace(self._prefix, "") for part in parts)

    def _value(self, field: str, value: Any) -> Any:
        if isinstance(value, UUID):
            return "<no id>" if value == NO_UUID else self._label("id", value)
        if field in _GENERATED and _is_generated(field, value):
            return self._label(_GENERATED[field], value)
        if field in _SIZES and value > 0:
            return "<size>"
        if field == "Port":
            return {self._node.port: "<port>", self._node.controller_port: "<controller port>"}.get(
                value, value
            )
        if field == "Documentation":
            return "<text>" if value else None
        if isinstance(value, int) and abs(value - time.time() * 1000) < _DAY_MS:
            return "<now>"
        if isinstance(value, str):
            return value.replace(self._prefix, "").replace(str(self._node.folder), "")
        return value

    def _label(self, kind: str, value: Any) -> str:
        count = sum(known == kind for known, _ in self._labels)
        return self._labels.setdefault((kind, value), f"<{kind} {count + 1}>")


def _with_decoded_records(message: Message) -> Message:
    if message.get("Records") is None:
        return message
    batches = records.decode(message["Records"])
    end = max((batch["base_offset"] + batch["last_offset_delta"] for batch in batches), default=-1)
    # Kafka also lists transactions that begin after the last record, which no client looks at.
    aborted = message["AbortedTransactions"]
    aborted = aborted and [transaction for transaction in aborted if transaction["FirstOffset"] <= end]
    return message | {"Records": batches, "AbortedTransactions": aborted}


def _is_generated(field: str, value: Any) -> bool:
    if isinstance(value, str):
        # Scenarios choose short ids, and brokers long ones.
        return len(value) > 20
    return value is not None and value >= (1 if field == "SessionId" else 0)
