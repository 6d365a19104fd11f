"""Describing, altering and listing the settings of topics, brokers and groups."""

from typing import Any

from checks.differential.session import Session, scenario

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_SET, _DELETE, _APPEND, _SUBTRACT = range(4)
_TOPIC_KEYS = ["retention.ms", "cleanup.policy", "segment.bytes", "max.message.bytes", "no.such"]


def _describe(s: Session, kind: int, name: str, keys: list[str] | None, **fields: Any) -> None:
    resource = {"ResourceType": kind, "ResourceName": name, "ConfigurationKeys": keys}
    s.call("DescribeConfigs", Resources=[resource], **({"IncludeSynonyms": True} | fields))


def _alter(s: Session, kind: int, name: str, *changes: tuple[int, str, str | None], **fields: Any) -> None:
    configs = [
        {"ConfigOperation": operation, "Name": key, "Value": value} for operation, key, value in changes
    ]
    resource = {"ResourceType": kind, "ResourceName": name, "Configs": configs}
    s.call("IncrementalAlterConfigs", Resources=[resource], **fields)


@scenario("DescribeConfigs")
def describe_configs(s: Session) -> None:
    topic = s.topic("t", configs={"cleanup.policy": "delete", "min.cleanable.dirty.ratio": "0.25"})
    _describe(s, _TOPIC, topic, None)
    _describe(s, _TOPIC, topic, _TOPIC_KEYS, IncludeSynonyms=False, IncludeDocumentation=True)
    _describe(s, _TOPIC, "__consumer_offsets", _TOPIC_KEYS)
    _describe(s, _TOPIC, "__transaction_state", _TOPIC_KEYS)
    _describe(s, _TOPIC, s.name("missing"), None)
    _describe(s, _TOPIC, "not valid", None)
    keys = ["node.id", "num.partitions", "log.retention.ms", "log.retention.hours", "ssl.key.password"]
    for broker in ("1", "2", "one"):
        _describe(s, _BROKER, broker, keys)
    _describe(s, _GROUP, s.name("g"), ["consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"])
    _describe(s, _GROUP, "", None)
    _describe(s, 99, "any", None)


@scenario("IncrementalAlterConfigs")
def alter_topic_configs_incrementally(s: Session) -> None:
    topic = s.topic("t")
    attempts: list[list[tuple[int, str, str | None]]] = [
        [(_SET, "retention.ms", " 5000 "), (_APPEND, "cleanup.policy", "compact")],
        [(_APPEND, "cleanup.policy", "compact")],
        [(_SUBTRACT, "cleanup.policy", "delete")],
        [(_DELETE, "retention.ms", None), (_DELETE, "segment.bytes", None)],
        [(_APPEND, "retention.ms", "1")],
        [(_APPEND, "cleanup.policy", "never")],
        [(_SET, "retention.ms", "1"), (_SET, "retention.ms", "2")],
        [(_SET, "retention.ms", None)],
        [(_SET, "retention.ms", "1"), (_SET, "no.such", "1")],
        [(_DELETE, "no.such", None)],
        [(_SET, "segment.bytes", "1")],
        [(_SET, "min.compaction.lag.ms", "10"), (_SET, "max.compaction.lag.ms", "5")],
        [(_SET, "leader.replication.throttled.replicas", "zero:one")],
        [(9, "retention.ms", "1")],
        [],
    ]
    for changes in attempts:
        _alter(s, _TOPIC, topic, *changes)
        _describe(s, _TOPIC, topic, _TOPIC_KEYS)
    _alter(s, _TOPIC, topic, (_SET, "retention.ms", "9"), ValidateOnly=True)
    _alter(s, _TOPIC, s.name("missing"), (_SET, "retention.ms", "9"))
    _alter(s, 99, "any", (_SET, "retention.ms", "9"))
    s.call("IncrementalAlterConfigs", Resources=[{"ResourceType": _TOPIC, "ResourceName": topic}] * 2)
    _describe(s, _TOPIC, topic, _TOPIC_KEYS)


@scenario("IncrementalAlterConfigs")
def alter_broker_and_group_configs(s: Session) -> None:
    topic, group, key = s.topic("t"), s.name("g"), "message.max.bytes"
    for change in ((_SET, key, "2000000"), (_DELETE, key, None)):
        for broker in ("", "1"):
            _alter(s, _BROKER, broker, change)
            _describe(s, _BROKER, broker, [key])
            _describe(s, _TOPIC, topic, ["max.message.bytes"])
    _alter(s, _BROKER, "1", (_SET, "node.id", "2"))
    _alter(s, _BROKER, "1", (_SET, key, "large"))
    _alter(s, _BROKER, "2", (_SET, key, "2000000"))
    _alter(s, _BROKER, "one", (_SET, key, "2000000"))
    timeout = "consumer.session.timeout.ms"
    for change in (
        (_SET, timeout, "50000"),
        (_SET, timeout, "1"),
        (_SET, "no.such", "1"),
        (_DELETE, timeout, None),
    ):
        _alter(s, _GROUP, group, change)
        _describe(s, _GROUP, group, [timeout])
    _alter(s, _GROUP, "", (_SET, timeout, "50000"))


@scenario("AlterConfigs")
def replace_configs(s: Session) -> None:
    topic = s.topic("t", configs={"cleanup.policy": "compact"})

    def replace(name: str, *pairs: tuple[str, str | None], **fields: Any) -> None:
        configs = [{"Name": key, "Value": value} for key, value in pairs]
        s.call(
            "AlterConfigs",
            Resources=[{"ResourceType": _TOPIC, "ResourceName": name, "Configs": configs}],
            **fields,
        )
        _describe(s, _TOPIC, topic, _TOPIC_KEYS)

    replace(topic, ("retention.ms", "1"), ValidateOnly=True)
    replace(topic, ("retention.ms", "soon"))
    replace(topic, ("retention.ms", None))
    replace(topic, ("retention.ms", "1"), ("retention.ms", "2"))
    replace(s.name("missing"), ("retention.ms", "1"))
    replace(topic, ("retention.ms", "5000"))
    replace(topic)


@scenario("ListConfigResources")
def list_config_resources(s: Session) -> None:
    s.topic("t")
    _alter(s, _GROUP, s.name("g"), (_SET, "consumer.session.timeout.ms", "50000"))
    for kinds in ([_TOPIC], [_BROKER, _GROUP], [99], []):
        s.call("ListConfigResources", ResourceTypes=kinds)
