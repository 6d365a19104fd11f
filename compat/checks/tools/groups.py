"""`kafka-consumer-groups`, `kafka-groups` and `kafka-streams-application-reset`."""

import time
from datetime import UTC, datetime

from harness.expect import equal, eventually, expect, lacks, matches
from harness.records import Record, batch
from harness.tools import Tools, table

_HOUR_MS = 3_600_000


def consumer_groups_describe_a_classic_group(tools: Tools) -> None:
    _describe_live_group(tools, "classic", "range")


def consumer_groups_describe_a_consumer_group(tools: Tools) -> None:
    _describe_live_group(tools, "consumer", "uniform")


def _describe_live_group(tools: Tools, protocol: str, assignor: str) -> None:
    name = f"live-{protocol}"
    tools.cluster.create_topic(name, 2)
    tools.kcat(f"-P -t {name} -p 1", "a\nb\nc\n")
    settings = [f"group.protocol={protocol}", "client.id=watcher", "auto.commit.interval.ms=200"]
    options = " ".join(f"--command-property {setting}" for setting in settings)
    member = tools.spawn(f"console-consumer --topic {name} --group {name} --from-beginning {options}")
    describe = f"consumer-groups --describe --group {name}"

    def columns(options: str, *names: str) -> list[list[str]]:
        rows = table(tools.printed(f"{describe} {options}"), "GROUP")
        return sorted([row.get(column, "") for column in names] for row in rows)

    caught_up = [["0", "0", "0", "watcher"], ["1", "3", "0", "watcher"]]
    eventually(lambda: equal(columns("", "PARTITION", "CURRENT-OFFSET", "LAG", "CLIENT-ID"), caught_up))
    equal(columns("--members", "HOST", "#PARTITIONS"), [["/127.0.0.1", "2"]], "members")
    equal(columns("--members --verbose", "CURRENT-ASSIGNMENT"), [[f"{name}:0,1"]], "assignments")
    matches(tools(f"{describe} --state --verbose"), rf"{name} .*\(\d\)\s+{assignor}\s+Stable .* 1\s*$")
    matches(tools("consumer-groups --describe --all-groups --state"), f"^{name} ")
    matches(tools("consumer-groups --list"), f"^{name}$")
    matches(
        tools(f"consumer-groups --list --state stable --type {protocol}"),
        rf"(?i){name}\s+{protocol}\s+Stable",
    )
    lacks(tools("consumer-groups --list --state empty"), name)
    matches(tools("groups --list"), rf"(?i)^{name}\s+{protocol}\s+consumer")
    matches(tools(f"groups --list --group-type {protocol} --protocol consumer"), f"^{name} ")
    matches(tools("groups --list --consumer"), f"^{name} ")
    lacks(tools("groups --list --share"), name)

    matches(tools.printed(f"consumer-groups --delete --group {name}"), "GroupNotEmptyException")
    matches(tools.printed(f"consumer-groups --delete-offsets --group {name} --topic {name}"), "subscribed")
    reset = f"consumer-groups --reset-offsets --group {name} --all-topics --to-earliest --execute"
    matches(tools.printed(reset), "inactive")

    member.terminate()
    tools.kcat(f"-P -t {name} -p 1", "d\ne\n")
    equal(
        columns("--offsets", "PARTITION", "LOG-END-OFFSET", "LAG"), [["0", "0", "0"], ["1", "5", "2"]], "lag"
    )
    matches(tools(f"{describe} --state"), r"\sEmpty\s+0")
    matches(tools(f"consumer-groups --delete --group {name}"), "was successful")
    lacks(tools("consumer-groups --list"), name)


def consumer_groups_reset_in_every_way(tools: Tools) -> None:
    tools.cluster.create_topic("rewound")
    now = int(time.time()) * 1000
    hourly = batch(*(Record(b"%d" % n, timestamp=now - (10 - n) * _HOUR_MS) for n in range(10)))
    data = [{"Name": "rewound", "PartitionData": [{"Index": 0, "Records": hourly}]}]
    tools.cluster.leader("rewound").call("Produce", 9, Acks=-1, TimeoutMs=9000, TopicData=data)
    tools.consume("rewound", 4, "--group rewinder --from-beginning")
    reset = "consumer-groups --reset-offsets --group rewinder"
    exported = tools(f"{reset} --topic rewound --to-offset 1 --dry-run --export")
    equal(_committed(tools, "rewinder"), {"rewound": "4"}, "offsets after a dry run")
    moment = datetime.fromtimestamp((now - 7 * _HOUR_MS) / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
    resets = {
        "--all-topics --to-current": 4,
        "--all-topics --to-latest": 10,
        "--topic rewound --to-earliest": 0,
        "--topic rewound:0 --to-offset 7": 7,
        "--topic rewound --shift-by -2": 5,
        f"--topic rewound --to-datetime {moment}": 3,
        f"--from-file {tools.run.file('plan.csv', exported.strip())}": 1,
        "--topic rewound --by-duration PT2H30M": 8,
    }
    for options, offset in resets.items():
        tools(f"{reset} {options} --execute")
        equal(_committed(tools, "rewinder"), {"rewound": str(offset)}, f"offsets after {options}")
    equal(tools.consume("rewound", 2, "--group rewinder"), ["8", "9"], "records after the reset")


def consumer_groups_delete_offsets_and_groups(tools: Tools) -> None:
    for topic in ("kept", "forgotten", "dropped"):
        tools.produce(topic, ["one"])
        tools.consume(topic, 1, "--group forgetful --from-beginning")
    matches(tools("consumer-groups --delete-offsets --group forgetful --topic forgotten"), "Successful")
    tools("topics --delete --topic dropped")
    eventually(lambda: equal(_committed(tools, "forgetful"), {"kept": "1"}, "offsets"), 20)
    matches(tools("consumer-groups --delete --group forgetful"), "was successful")
    for action in ("--describe", "--delete"):
        matches(tools.printed(f"consumer-groups {action} --group forgetful"), "GroupIdNotFoundException")


def dump_log_decodes_a_consumer_group(tools: Tools) -> None:
    tools.cluster.create_topic("matched", 2)
    join = {
        "MemberId": "a",
        "RebalanceTimeoutMs": 60_000,
        "SubscribedTopicRegex": "match.*",
        "TopicPartitions": [],
    }

    def assigned() -> None:
        found = tools.cluster.nodes[0].call("FindCoordinator", 3, Key="dumped")
        reply = tools.cluster.node(found["NodeId"]).call(
            "ConsumerGroupHeartbeat", 1, GroupId="dumped", **join
        )
        expect(reply["Assignment"] and reply["Assignment"]["TopicPartitions"], f"nothing assigned in {reply}")

    def decoded() -> None:
        dumped = tools.dump("__consumer_offsets-*", "--offsets-decoder")
        lacks(dumped, "Error at offset|Unknown record type")
        values = [
            '"epoch":[1-9]',
            r'"subscribedTopicRegex":"match\.\*"',
            r'"topics":\["matched"\]',
            '"assignmentEpoch":[1-9]',
            r'"topicPartitions":.*"partitions":\[0,1\]',
            r'"assignedPartitions":.*"partitions":\[0,1\]',
        ]
        matches(dumped, *(f'"groupId":"dumped".* payload: .*{value}' for value in values))

    eventually(assigned)
    eventually(decoded, 20)


def streams_application_reset(tools: Tools) -> None:
    internal = ["app-counts-changelog", "app-counts-repartition"]
    for topic in ("app-input", *internal):
        tools.cluster.create_topic(topic)
    tools.produce("app-input", range(5))
    member = tools.spawn("console-consumer --topic app-input --group app --from-beginning")
    eventually(lambda: equal(len(member.lines()), 5, "records read"))
    reset = "streams-application-reset --application-id app --input-topics app-input"
    matches(tools.failure(reset), "still active")
    member.terminate()
    tools(f"{reset} --dry-run")
    equal(_committed(tools, "app"), {"app-input": "5"}, "offsets after a dry run")
    tools(f"{reset} --to-offset 2 --force")
    equal(_committed(tools, "app"), {"app-input": "2"}, "offsets")
    eventually(lambda: lacks(tools("topics --list"), "|".join(internal)))
    tools(reset)
    equal(_committed(tools, "app"), {"app-input": "0"}, "offsets")


def _committed(tools: Tools, group: str) -> dict[str, str]:
    rows = table(tools(f"consumer-groups --describe --group {group}"), "GROUP")
    return {row["TOPIC"]: row["CURRENT-OFFSET"] for row in rows}


CASES = [
    consumer_groups_describe_a_classic_group,
    consumer_groups_describe_a_consumer_group,
    consumer_groups_reset_in_every_way,
    consumer_groups_delete_offsets_and_groups,
    dump_log_decodes_a_consumer_group,
    streams_application_reset,
]
