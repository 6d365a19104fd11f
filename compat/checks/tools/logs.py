"""The tools that look at or trim logs, and retention and compaction as a consumer sees them."""

import json

from harness.expect import equal, eventually, expect, lacks, matches
from harness.records import TIME, Record, batch
from harness.tools import Tools


def get_offsets_by_time_and_position(tools: Tools) -> None:
    tools.cluster.create_topic("timed", 2, {"retention.ms": -1})
    records = batch(*(Record(timestamp=TIME + delta) for delta in (0, 10, 50, 20)))
    data = [{"Name": "timed", "PartitionData": [{"Index": 0, "Records": records}]}]
    tools.cluster.leader("timed").call("Produce", 9, Acks=-1, TimeoutMs=9000, TopicData=data)
    answers = {
        "--topic timed": ["timed:0:4", "timed:1:0"],
        "--topic timed --partitions 1 --time latest": ["timed:1:0"],
        "--topic-partitions timed:0 --time earliest": ["timed:0:0"],
        "--topic-partitions timed:0 --time earliest-local": ["timed:0:0"],
        "--topic-partitions 'time.:0-1' --time max-timestamp": ["timed:0:2"],
        f"--topic timed --time {TIME + 5}": ["timed:0:1"],
        f"--topic timed --time {TIME + 51}": [],
        "--topic timed --time latest-tiered": [],
    }
    for options, lines in answers.items():
        equal(tools(f"get-offsets {options}").split(), lines, options)
    lacks(tools("get-offsets --exclude-internal-topics"), "^__")


def delete_records_moves_the_start(tools: Tools) -> None:
    tools.cluster.create_topic("trimmed")
    tools.produce("trimmed", range(6))

    def delete(offset: int) -> str:
        plan = {"version": 1, "partitions": [{"topic": "trimmed", "partition": 0, "offset": offset}]}
        return tools(f"delete-records --offset-json-file {tools.run.file('delete.json', json.dumps(plan))}")

    matches(delete(4), r"trimmed-0\s+low_watermark: 4")
    equal(tools.consume("trimmed", 2), ["4", "5"], "records left")
    matches(delete(7), "OffsetOutOfRangeException")
    matches(delete(-1), "low_watermark: 6")
    equal(tools("get-offsets --topic trimmed --time earliest").split(), ["trimmed:0:6"], "start")


def log_dirs_show_sizes_on_both_disks(tools: Tools) -> None:
    tools.cluster.create_topic("spread", 8)
    tools.kcat("-P -t spread -p 3", "x" * 5000 + "\n")

    def described() -> None:
        disks = _disks(tools, "spread", 2)
        equal(sorted(disks), [str(folder) for folder in tools.cluster.node(2).log_dirs], "directories")
        expect(all(disks.values()), f"a disk got no partition: {disks}")
        sizes = {name: size for disk in disks.values() for name, size in disk.items()}
        equal({name for name, size in sizes.items() if size > 5000}, {"spread-3"}, "partitions with data")
        equal(len(sizes), 8, "partitions")

    eventually(described, 20)
    matches(tools("log-dirs --describe"), *(f'"broker":{node.id}' for node in tools.cluster.nodes))


def reassign_partitions_moves_a_replica_between_disks(tools: Tools) -> None:
    tools("topics --create --topic moved --replica-assignment 1")
    tools.produce("moved", range(100))
    source, target = sorted((disks := _disks(tools, "moved", 1)), key=lambda disk: not disks[disk])
    move = {"topic": "moved", "partition": 0, "replicas": [1], "log_dirs": [target]}
    plan = tools.run.file("move.json", json.dumps({"version": 1, "partitions": [move]}))
    command = f"reassign-partitions --reassignment-json-file {plan}"
    tools(f"{command} --execute --replica-alter-log-dirs-throttle 1000000")
    tools.produce("moved", range(100, 200))
    eventually(lambda: matches(tools(f"{command} --verify"), "replica moved-0-1 completed successfully"))
    disks = _disks(tools, "moved", 1)
    equal((list(disks[source]), list(disks[target])), ([], ["moved-0"]), "partitions on each disk")
    equal(tools.read_all("moved"), [str(number) for number in range(200)], "records")


def retention_empties_an_idle_log(tools: Tools) -> None:
    tools.cluster.create_topic("expiring")
    tools.produce("expiring", range(3))
    tools("configs --alter --topic expiring --add-config retention.ms=100")
    eventually(lambda: equal(tools("get-offsets --topic expiring --time earliest").split(), ["expiring:0:3"]))
    equal(tools("get-offsets --topic expiring").split(), ["expiring:0:3"], "end")


def compaction_keeps_the_last_value_of_each_key(tools: Tools) -> None:
    settings = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    tools.cluster.create_topic("compacted", configs=settings | {"delete.retention.ms": 100})
    tools.kcat("-P -t compacted -K : -Z", "a:1\nb:1\na:2\nc:1\nb:\n")

    def compacted() -> None:
        # Only closed segments are cleaned, and only a write closes one.
        tools.kcat("-P -t compacted -K :", "filler:x\n")
        records = [line for line in tools.read_all("compacted", "%o %k %s") if "filler" not in line]
        equal(records, ["2 a 2", "3 c 1"], "records")

    eventually(compacted)


def _disks(tools: Tools, topic: str, broker: int) -> dict[str, dict[str, int]]:
    """The size of each partition in each directory."""
    output = tools(f"log-dirs --describe --topic-list {topic} --broker-list {broker}")
    (described,) = json.loads(output.splitlines()[-1])["brokers"]
    return {
        disk["logDir"]: {replica["partition"]: replica["size"] for replica in disk["partitions"]}
        for disk in described["logDirs"]
    }


CASES = [
    get_offsets_by_time_and_position,
    delete_records_moves_the_start,
    log_dirs_show_sizes_on_both_disks,
    reassign_partitions_moves_a_replica_between_disks,
    retention_empties_an_idle_log,
    compaction_keeps_the_last_value_of_each_key,
]
