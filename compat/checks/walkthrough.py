"""The README's walk-through, with Kafka's unmodified scripts and kcat. Each step builds on those before."""

import re
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from harness.cluster import Cluster
from harness.expect import equal, eventually, expect, lacks, matches, wait_until
from harness.run import Process, Run
from harness.tools import Tools, table

TOPIC = "test2"
KEYED = [
    ("fkjava", "publish a new Book"),
    ("fkjava", "发布了一本新书"),
    ("疯狂", "你好，世界"),
    ("fkjava", "a third line"),
    ("crazyit", "another key"),
    ("fkjava", "a fourth line"),
]
UNKEYED = ["no key", "没有键"]
DETAILS = " ".join(
    f"--formatter-property print.{part}=true" for part in ("timestamp", "key", "offset", "partition")
)
FORMATTERS = "org.apache.kafka.tools.consumer"


class Shown(NamedTuple):
    partition: int
    offset: int
    key: str
    value: str
    timestamp: int


def one_node(run: Run, binary: Path | None = None) -> None:
    _walk(Walk(Cluster(run, 1, binary=binary)))


def three_nodes(run: Run) -> None:
    _walk(Walk(Cluster(run, 3)))


def _walk(walk: "Walk") -> None:
    run, replicated = walk.cluster.run, len(walk.cluster.nodes) > 1
    run.case(walk.create_describe_and_list)
    run.case(walk.produce_and_consume)
    if replicated:
        run.case(walk.a_follower_takes_over_from_a_killed_leader)
    run.case(walk.consuming_deletes_nothing)
    run.case(walk.read_one_partition_from_an_offset)
    run.case(walk.an_empty_partition_prints_nothing)
    run.case(walk.latest_tails_live)
    run.case(walk.a_group_resumes_even_after_kill)
    run.case(walk.two_members_share_and_one_takes_over)
    run.case(walk.formatters_print_the_offsets_topic)
    run.case(walk.kcat_lists_produces_and_consumes)
    run.case(walk.dump_log_reads_segments_and_indexes)


class Walk:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.tools = cluster, Tools(cluster)
        self.values = [value for _, value in KEYED] + UNKEYED
        self.shown: list[Shown] = []

    def create_describe_and_list(self) -> None:
        matches(self.tools(f"topics --create --topic {TOPIC} --partitions 4"), f"Created topic {TOPIC}")
        self.cluster.wait_in_sync(TOPIC)
        described = self.tools(f"topics --describe --topic {TOPIC}")
        matches(described, rf"PartitionCount: 4\s+ReplicationFactor: {self.cluster.replication_factor}")
        equal(re.findall(r"Partition: (\d)\s+Leader: \d", described), ["0", "1", "2", "3"], "led partitions")
        equal(self.tools("topics --list").split(), [TOPIC], "topics")

    def produce_and_consume(self) -> None:
        started = time.time() * 1000
        self.tools.produce(TOPIC, [f"{key}\t{value}" for key, value in KEYED], "--property parse.key=true")
        self.tools.produce(TOPIC, UNKEYED)
        self.shown = self._show(len(self.values), "--from-beginning")
        expected = KEYED + [("null", value) for value in UNKEYED]
        equal(sorted((record.key, record.value) for record in self.shown), sorted(expected), "records")
        same_key = [record for record in self.shown if record.key == "fkjava"]
        equal(len({record.partition for record in same_key}), 1, "partitions that hold one key")
        equal(
            [record.value for record in same_key], [v for k, v in KEYED if k == "fkjava"], "order of one key"
        )
        offsets = defaultdict(list)
        for record in self.shown:
            offsets[record.partition].append(record.offset)
            expect(started - 1 <= record.timestamp <= time.time() * 1000, f"wrong timestamp in {record}")
        for partition, found in offsets.items():
            equal(found, list(range(len(found))), f"offsets of partition {partition}")

    def a_follower_takes_over_from_a_killed_leader(self) -> None:
        partition = self._busy_partition()[0].partition
        leader = self.cluster.leader(TOPIC, partition)
        leader.kill()
        wait_until(lambda: self.cluster.leader(TOPIC, partition) is not leader, "another node leads")

    def consuming_deletes_nothing(self) -> None:
        equal(self._show(len(self.values), "--from-beginning"), self.shown, "the second reading")

    def read_one_partition_from_an_offset(self) -> None:
        records = self._busy_partition()
        where = f"--partition {records[0].partition}"
        equal(self._show(len(records) - 2, f"{where} --offset 2"), records[2:], "from offset 2")
        equal(self._show(len(records), f"{where} --offset earliest"), records, "from the earliest offset")

    def an_empty_partition_prints_nothing(self) -> None:
        self.tools("topics --create --topic empty --partitions 1")
        self.cluster.leader("empty")
        options = "--topic empty --partition 0 --offset earliest --timeout-ms 1500"
        consumer = self.tools.spawn(f"console-consumer {options}")
        equal(consumer.finish(), "", "output")
        matches(consumer.errors(), "Processed a total of 0 messages")

    def latest_tails_live(self) -> None:
        partition = self._busy_partition()[0].partition
        tail = self.tools.spawn(f"console-consumer --topic {TOPIC} --partition {partition} --offset latest")

        def send_until_seen() -> None:
            # Nothing tells when the consumer has found the end, so records keep coming until it shows one.
            self._send(partition, f"live {len(self.values)}")
            expect(tail.lines(), "the consumer shows nothing")

        eventually(send_until_seen)
        wait_until(lambda: tail.lines()[-1] == self.values[-1], "the newest record shows")
        tail.terminate()
        lines = tail.lines()
        expect(lines[0].startswith("live"), f"old records show: {lines}")
        equal(lines, self.values[-len(lines) :], "the tail")

    def a_group_resumes_even_after_kill(self) -> None:
        options = "--group g --from-beginning"
        seen = self.tools.consume(TOPIC, 3, options) + self.tools.consume(TOPIC, 2, options)
        for node in self.cluster.running():
            node.kill()
        self.cluster.start(*self.cluster.nodes)
        seen += self.tools.consume(TOPIC, len(self.values) - 5, options)
        equal(sorted(seen), sorted(self.values), "records that the group saw")

    def two_members_share_and_one_takes_over(self) -> None:
        self.cluster.wait_in_sync(TOPIC)
        first, second = (self.tools.spawn(f"console-consumer --topic {TOPIC} --group g") for _ in range(2))

        def shared_evenly() -> None:
            members = table(self.tools("consumer-groups --describe --group g --members"), "GROUP")
            equal([member["#PARTITIONS"] for member in members], ["2", "2"], "partitions of each member")

        def send_round(name: str, *members: Process) -> list[list[str]]:
            for partition in range(4):
                self._send(partition, f"{name} {partition}")

            def received() -> list[list[str]]:
                lines = [[line for line in member.lines() if line.startswith(name)] for member in members]
                equal(sorted(line for part in lines for line in part), self.values[-4:], "records received")
                return lines

            return eventually(received)

        eventually(shared_evenly)
        equal([len(lines) for lines in send_round("shared", first, second)], [2, 2], "records of each member")
        first.terminate()
        send_round("alone", second)
        second.terminate()
        equal(len(first.lines() + second.lines()), 8, "records that both members printed")

    def formatters_print_the_offsets_topic(self) -> None:
        formats = {
            "OffsetsMessageFormatter": rf'"group":"g","topic":"{TOPIC}","partition":\d.*?"offset":[1-9]',
            "GroupMetadataMessageFormatter": r'"group":"g".*?"protocolType":"consumer".*?"protocol":"range"',
        }
        for formatter, pattern in formats.items():
            options = f"--topic __consumer_offsets --from-beginning --formatter {FORMATTERS}.{formatter}"
            self._watch(self.tools.spawn(f"console-consumer {options}"), pattern)

    def kcat_lists_produces_and_consumes(self) -> None:
        matches(
            self.tools.kcat("-L"),
            rf" {len(self.cluster.nodes)} brokers:",
            f'topic "{TOPIC}" with 4 partitions',
        )
        codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
        for codec in codecs:
            self.tools.kcat(f"-P -t by-kcat -K : -H codec={codec} -z {codec}", f"key:{codec * 100}\n")
        expected = [f"{offset} key codec={codec} {codec * 100}" for offset, codec in enumerate(codecs)]
        equal(self.tools.read_all("by-kcat", "%o %k %h %s"), expected, "records")
        matches(self.tools.kcat("-Q -t by-kcat:0:-1"), r"by-kcat \[0\] offset 5")
        in_group = self.tools.kcat(f"-G kcat -X auto.offset.reset=earliest -q -c {len(self.values)} {TOPIC}")
        equal(sorted(in_group.splitlines()), sorted(self.values), "records of a group member")

    def dump_log_reads_segments_and_indexes(self) -> None:
        self.cluster.create_topic("rolled", configs={"segment.bytes": 1 << 20})
        self.tools.kcat("-P -t rolled -X batch.num.messages=10", "".join(f"{n:01000}\n" for n in range(3000)))
        self.cluster.wait_in_sync(TOPIC)
        for node in self.cluster.stop():
            folder = node.log_dirs[0]
            dumped = self._dump("--print-data-log", folder, f"{TOPIC}-*/*.log")
            equal(sorted(re.findall(r"payload: (.*)", dumped)), sorted(self.values), "dumped records")
            expect(len(list(folder.glob("rolled-0/*.log"))) >= 3, "the log did not roll")
            dumped = self._dump("", folder, "rolled-0/*.log", "rolled-0/*.index", "rolled-0/*.timeindex")
            equal(sum(map(int, re.findall(r" count: (\d+)", dumped))), 3000, "dumped records")
            matches(dumped, r"^offset: \d+ position: [1-9]", r"^timestamp: \d+ offset: [1-9]")
            matches(self._dump("--index-sanity-check", folder, "rolled-0/*index"), "passed sanity check")

    def _dump(self, options: str, folder: Path, *patterns: str) -> str:
        files = ",".join(str(path) for pattern in patterns for path in sorted(folder.glob(pattern)))
        process = self.tools.spawn(f"dump-log {options} --files {files}")
        dumped = process.finish()
        # The tool reports mismatches between index and log on its error stream, and still exits with 0.
        lacks(process.errors(), "(?i)mismatch|out of order|non-consecutive|exception")
        lacks(dumped, "isvalid: false|invalid bytes")
        return dumped

    def _watch(self, consumer: Process, pattern: str) -> None:
        eventually(lambda: matches(consumer.output(), pattern))
        consumer.terminate()
        lacks(consumer.errors(), "Error processing message")

    def _send(self, partition: int, value: str) -> None:
        self.tools.kcat(f"-P -t {TOPIC} -p {partition} -X enable.idempotence=true", value + "\n")
        self.values.append(value)

    def _show(self, count: int, options: str) -> list[Shown]:
        shown = []
        for line in self.tools.consume(TOPIC, count, f"{options} {DETAILS}"):
            parts = re.fullmatch(r"CreateTime:(\d+)\tPartition:(\d)\tOffset:(\d+)\t(.*)\t(.*)", line)
            assert parts, line
            shown.append(Shown(int(parts[2]), int(parts[3]), parts[4], parts[5], int(parts[1])))
        return sorted(shown)

    def _busy_partition(self) -> list[Shown]:
        partition = next(record.partition for record in self.shown if record.key == "fkjava")
        return [record for record in self.shown if record.partition == partition]
