"""`kafka-configs` for topics, brokers, the cluster default and groups, and that changes apply live."""

from harness.expect import equal, eventually, lacks, matches
from harness.records import Record, batch
from harness.tools import Tools

_MESSAGE_TOO_LARGE = 10


def configs_of_a_topic(tools: Tools) -> None:
    tools.cluster.create_topic("tuned")
    entity = "--entity-type topics --entity-name tuned"
    tools(f"configs --alter {entity} --add-config 'max.message.bytes=500,cleanup.policy=[compact,delete]'")
    _shows(
        tools,
        entity,
        "cleanup.policy=compact,delete",
        r"synonyms=\{DYNAMIC_TOPIC_CONFIG:max.message.bytes=500",
    )
    _large_record_gets(tools, "tuned", _MESSAGE_TOO_LARGE)
    tools(f"configs --alter {entity} --delete-config max.message.bytes")
    _large_record_gets(tools, "tuned", 0)
    _shows(
        tools, "--topic tuned --all", "max.message.bytes=1048588 .*DEFAULT_CONFIG:message.max.bytes=1048588"
    )
    tools(
        f"configs --alter --topic tuned --add-config-file {tools.run.properties('more', {'retention.ms': 7})}"
    )
    _shows(tools, "--entity-type topics", "configs for topic tuned", "retention.ms=7 ")


def configs_of_the_cluster_and_of_one_broker(tools: Tools) -> None:
    tools.cluster.create_topic("inherits")
    default, broker = (
        "--entity-type brokers --entity-default",
        f"--broker {tools.cluster.leader('inherits').id}",
    )
    tools(f"configs --alter {default} --add-config message.max.bytes=900")
    try:
        _shows(tools, default, "DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=900")
        _shows(tools, "--topic inherits --all", "max.message.bytes=900 ")
        _large_record_gets(tools, "inherits", _MESSAGE_TOO_LARGE)
        tools(f"configs --alter {broker} --add-config message.max.bytes=2000000")
        _shows(
            tools, broker, "DYNAMIC_BROKER_CONFIG:message.max.bytes=2000000, DYNAMIC_DEFAULT_BROKER_CONFIG"
        )
        _large_record_gets(tools, "inherits", 0)
        tools(f"configs --alter {broker} --delete-config message.max.bytes")
        _large_record_gets(tools, "inherits", _MESSAGE_TOO_LARGE)
    finally:
        tools(f"configs --alter {default} --delete-config message.max.bytes")
    _large_record_gets(tools, "inherits", 0)
    _shows(tools, "--broker 2 --all", "node.id=2 .*STATIC_BROKER_CONFIG:node.id=2")
    _shows(tools, "--entity-type brokers", *(f"configs for broker {node.id}" for node in tools.cluster.nodes))


def configs_of_a_group(tools: Tools) -> None:
    entity = "--entity-type groups --entity-name tuned"
    tools(f"configs --alter {entity} --add-config consumer.session.timeout.ms=50000")
    _shows(tools, entity, "DYNAMIC_GROUP_CONFIG:consumer.session.timeout.ms=50000")
    _shows(tools, "--entity-type groups", "configs for group tuned")
    tools("configs --alter --group tuned --delete-config consumer.session.timeout.ms")
    _shows(
        tools, f"{entity} --all", "consumer.session.timeout.ms=45000", "consumer.heartbeat.interval.ms=5000"
    )


def configs_refuse_mistakes(tools: Tools) -> None:
    tools.cluster.create_topic("untouched")
    refusals = {
        "--topic untouched --add-config retention.ms=soon": "retention.ms",
        "--topic untouched --add-config no.such=1,retention.ms=5": "no.such",
        "--topic missing --add-config retention.ms=5": "UnknownTopicOrPartitionException",
        "--broker 1 --add-config node.id=7": "node.id",
        "--group any --add-config consumer.session.timeout.ms=1": "consumer.session.timeout.ms",
    }
    for options, reason in refusals.items():
        matches(tools.failure(f"configs --alter {options}"), reason)
    lacks(tools("configs --describe --topic untouched"), "retention.ms")


def _shows(tools: Tools, entity: str, *patterns: str) -> None:
    eventually(lambda: matches(tools(f"configs --describe {entity}"), *patterns), 20)


def _large_record_gets(tools: Tools, topic: str, error_code: int) -> None:
    data = [{"Name": topic, "PartitionData": [{"Index": 0, "Records": batch(Record(bytes(1000), b"key"))}]}]

    def produce() -> None:
        reply = tools.cluster.leader(topic).call("Produce", 9, Acks=1, TimeoutMs=5000, TopicData=data)
        equal(reply["Responses"][0]["PartitionResponses"][0]["ErrorCode"], error_code, "error code")

    eventually(produce, 20)


CASES = [
    configs_of_a_topic,
    configs_of_the_cluster_and_of_one_broker,
    configs_of_a_group,
    configs_refuse_mistakes,
]
