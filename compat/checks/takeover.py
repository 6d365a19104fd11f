"""`klamm import` on directories that Kafka wrote: clients find in Klamm what they left in Kafka."""

import hashlib
import re
import shutil
import time
from pathlib import Path

from harness import install
from harness.cluster import Cluster, Node, free_port
from harness.expect import equal, eventually, expect, lacks, matches
from harness.records import Record, batch
from harness.run import Process, Run
from harness.schema import Message
from harness.tools import ResidentTools, Tools

_AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",
}
_KAFKA = {
    **_AUTHORIZER,
    "offsets.topic.num.partitions": 4,
    "transaction.state.log.num.partitions": 2,
    "metadata.log.max.record.bytes.between.snapshots": 8192,
}
_DESCRIPTIONS = (
    "cluster cluster-id",
    "get-offsets --time earliest --exclude-internal-topics",
    "get-offsets --time latest --exclude-internal-topics",
    "consumer-groups --describe --group readers",
    "acls --list",
    "configs --describe --entity-type users",
    "transactions list",
)


def one_node(run: Run) -> None:
    _check(run, 1)


def three_nodes(run: Run) -> None:
    _check(run, 3)


def _check(run: Run, size: int) -> None:
    kafka = Cluster(run, size, _KAFKA, target="kafka", log_dirs=2)
    past = Past(kafka)
    run.case(a_running_kafka_is_refused, past)
    kafka.stop()
    past.fingerprint = _fingerprint(past.sources)
    run.case(serve_points_to_import, past)
    run.case(losses_are_named_before_anything_is_written, past)
    run.case(an_interrupted_import_is_finished_by_the_next, past)
    klamm = Imported(past)
    tools = ResidentTools(klamm)
    run.case(tools_describe_the_same_cluster, past, tools)
    run.case(records_are_the_same, past, tools)
    run.case(a_group_resumes, tools)
    run.case(a_retry_is_recognised_and_ids_stay_fresh, past, klamm)
    run.case(an_open_transaction_can_commit, past, tools)
    run.case(users_log_in_under_their_acls, klamm)
    run.case(two_nodes_join_the_quorum_and_the_internal_topics, klamm)
    if size > 1:
        run.case(the_printed_commands_bring_the_replicas_back, past, tools)
    run.case(a_second_import_changes_nothing, past, klamm)
    run.case(kafka_starts_again, past)


class Past:
    """Gives Kafka a history, and remembers what clients saw of it."""

    def __init__(self, kafka: Cluster) -> None:
        self.kafka, self.run, self.fingerprint = kafka, kafka.run, ""
        self.sources = [folder for node in kafka.nodes for folder in node.log_dirs]
        self.data_dir, self.report = self.run.path("klamm-data"), ""
        tools = ResidentTools(kafka)
        kafka.create_topic("reborn", 2)
        tools.produce("reborn", ["from the deleted topic"])
        tools("topics --delete --topic reborn")
        for name in ("reborn", "payments", "once"):
            kafka.create_topic(name)
        kafka.create_topic("orders", 3, {"segment.bytes": 1 << 20, "retention.ms": -1})
        for codec in ("none", "zstd"):
            tools.kcat(f"-P -t orders -K : -z {codec}", "".join(f"{n}:{n:0>900}\n" for n in range(4000)))
        trim = '{"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 7}]}'
        tools(f"delete-records --offset-json-file {self.run.file('trim.json', trim)}")
        tools.produce("reborn", range(10))
        tools.consume("reborn", 4, "--group readers --from-beginning")
        tools("configs --alter --user ann --add-config SCRAM-SHA-256=[password=ann-secret]")
        tools("configs --alter --user ann --add-config producer_byte_rate=5000000")
        tools(
            "configs --alter --entity-type brokers --entity-default --add-config log.retention.ms=999999999"
        )
        tools("configs --alter --entity-type client-metrics --entity-name telemetry --add-config metrics=org")
        reader = "--allow-principal User:ann --operation Read"
        tools(f"acls --add {reader} --topic reb --resource-pattern-type prefixed")
        tools(f"acls --add {reader} --topic orders")
        tools(f"acls --remove --force {reader} --topic orders")

        self.producer = _init_producer(kafka, None)
        self.retried = batch(_record("once"), **_header(self.producer, 0))
        equal(_produce(kafka, "once", self.retried)["BaseOffset"], 0, "first offset")
        for outcome in ("committed", "aborted", "open"):
            self.open_producer = _begin(kafka, outcome)
            if outcome != "open":
                _end(kafka, outcome, self.open_producer, commit=outcome == "committed")
        if len(kafka.nodes) > 1:
            # One node's replicas fall behind, and the leader epochs move on.
            kafka.nodes[0].stop()
            tools.kcat("-P -t orders -K :", "".join(f"{n}:late\n" for n in range(30)))
        self.topics = _topics(kafka)
        self.descriptions = [_describe(tools, command) for command in _DESCRIPTIONS]
        self.records = _records(tools)

    def spawn_import(self, *options: object, sources: list[Path] | None = None) -> Process:
        arguments = [*(sources or self.sources), "--data-dir", self.data_dir, *options]
        return self.run.spawn("import", install.klamm(), "import", *arguments)


class Imported(Cluster):
    """Klamm on the imported directory, with a SASL listener beside the plain one."""

    def __init__(self, past: Past) -> None:
        self._data_dir, self.sasl_address = past.data_dir, f"127.0.0.1:{free_port()}"
        past.spawn_import().finish()
        super().__init__(past.run, 1, _AUTHORIZER, target="klamm")

    def grow(self, size: int) -> None:
        self.stop()
        self.nodes += [self._node(node_id) for node_id in range(2, size + 1)]
        self.bootstrap = ",".join(node.address for node in self.nodes)
        voters = ",".join(f"{node.id}@{node.controller_address}" for node in self.nodes)
        self._quorum = {"controller.quorum.voters": voters}
        for node in self.nodes:
            self._configure(node, controller=True)
        self.start(*self.nodes)

    def _configure(self, node: Node, controller: bool) -> None:
        super()._configure(node, controller)
        if node.id != 1:
            return
        listeners = f"PLAINTEXT://{node.address},CONTROLLER://{node.controller_address}"
        with node.properties.open("a") as file:
            for key in ("listeners", "advertised.listeners"):
                file.write(f"{key}={listeners},SASL_PLAINTEXT://{self.sasl_address}\n")
            protocols = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
            file.write(f"listener.security.protocol.map={protocols}\n")
            file.write(f"sasl.enabled.mechanisms=SCRAM-SHA-256\nlog.dirs={self._data_dir}\n")


def a_running_kafka_is_refused(past: Past) -> None:
    matches(_refusal(past.spawn_import()), "Kafka is running on")


def serve_points_to_import(past: Past) -> None:
    options = ["--data-dir", past.sources[0], "--listen", free_port()]
    matches(_refusal(past.run.spawn("serve", install.klamm(), "serve", *options)), "klamm import")


def losses_are_named_before_anything_is_written(past: Past) -> None:
    matches(
        past.spawn_import("--dry-run").finish(),
        "^Not carried over: .*client metrics .*telemetry",
        "^Needed at every start.*offsets.retention.minutes=2147483647",
        "^Needed at every start.*transactional.id.expiration.ms=2147483647",
    )
    report = past.spawn_import("--dry-run", "--server-properties", past.kafka.nodes[0].properties).finish()
    matches(report, "^Not carried over: .*authorizer.class.name.* of Kafka's file")
    lacks(report, "^Needed")
    matches(
        _refusal(past.spawn_import(sources=past.sources[-2:-1])), "^Lost: All records of", "--accept-losses"
    )

    copies = [past.run.path("damaged") for _ in past.sources]
    for source, copy in zip(past.sources, copies, strict=True):
        shutil.copytree(source, copy)
    segments = [segment for copy in copies for segment in copy.glob(f"orders-1/{0:020}.log")]
    for spoiled, segment in enumerate(reversed(segments), 1):
        segment.write_bytes(segment.read_bytes()[:-1] + b"?")
        if spoiled == 1 < len(segments):
            lacks(past.spawn_import("--dry-run", sources=copies).finish(), "^Lost")
    matches(_refusal(past.spawn_import(sources=copies)), "^Lost: Records of orders-1: .* is unreadable")
    expect(not past.data_dir.exists(), "a refused import wrote something")


def an_interrupted_import_is_finished_by_the_next(past: Past) -> None:
    process = past.spawn_import()
    while process.status() is None and not any(past.data_dir.glob("*/*.log")):
        time.sleep(0.001)
    process.kill()
    if not (past.data_dir / "quorum.log").exists():
        options = ["--data-dir", past.data_dir, "--listen", free_port()]
        matches(_refusal(past.run.spawn("serve", install.klamm(), "serve", *options)), "run it again")
        process = past.spawn_import()
        matches(process.finish(), "^Imported")
    past.report = process.output()
    matches(process.errors(), "^Checking: 100%", "^Copying: 100%")


def tools_describe_the_same_cluster(past: Past, tools: Tools) -> None:
    for command, expected in zip(_DESCRIPTIONS, past.descriptions, strict=True):
        equal(_describe(tools, command), expected, command)
    topics = _topics(tools.cluster)
    equal(
        {key: value[0] for key, value in topics.items()},
        {key: value[0] for key, value in past.topics.items()},
    )
    expect(all(topics[key][1] > past.topics[key][1] for key in topics), f"leader epochs fell: {topics}")
    matches(tools("configs --describe --topic orders"), "segment.bytes=1048576", "retention.ms=-1")
    matches(tools("configs --describe --entity-type brokers --entity-default"), "log.retention.ms=999999999")


def records_are_the_same(past: Past, tools: Tools) -> None:
    expect(len(past.records) > 7900, "Kafka served too few records")
    equal(_records(tools), past.records, "records")


def a_group_resumes(tools: Tools) -> None:
    equal(tools.consume("reborn", 6, "--group readers"), [str(n) for n in range(4, 10)], "records")


def a_retry_is_recognised_and_ids_stay_fresh(past: Past, klamm: Cluster) -> None:
    equal(_produce(klamm, "once", past.retried)["BaseOffset"], 0, "offset of the retry")
    following = batch(_record("twice"), **_header(past.producer, 1))
    equal(_produce(klamm, "once", following)["BaseOffset"], 1, "offset of the next batch")
    highest = max(past.producer["ProducerId"], past.open_producer["ProducerId"])
    expect(_init_producer(klamm, None)["ProducerId"] > highest, "a producer id was given out again")


def an_open_transaction_can_commit(past: Past, tools: Tools) -> None:
    equal(tools.read_all("payments"), ["committed"], "committed records")
    _end(tools.cluster, "open", past.open_producer, commit=True)
    eventually(lambda: equal(tools.read_all("payments"), ["committed", "open"], "committed records"))


def users_log_in_under_their_acls(klamm: Imported) -> None:
    login = ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256", "sasl.username=ann"]
    options = [word for setting in [*login, "sasl.password=ann-secret"] for word in ("-X", setting)]
    listed = klamm.run.spawn("kcat", "kcat", "-L", "-b", klamm.sasl_address, *options).finish()
    matches(listed, '^ 1 topics:\n  topic "reborn"')


def two_nodes_join_the_quorum_and_the_internal_topics(klamm: Imported) -> None:
    """As `docs/cluster.md` has it: list the three, restart the first, and start the others empty."""
    klamm.grow(3)
    eventually(lambda: equal(sorted(klamm.partitions("__consumer_offsets")[0]["IsrNodes"]), [1, 2, 3], "ISR"))
    followers = (r"^2\s.*Follower", r"^3\s.*Follower")
    eventually(lambda: matches(Tools(klamm)("metadata-quorum describe --replication"), *followers))


def the_printed_commands_bring_the_replicas_back(past: Past, tools: Tools) -> None:
    klamm, before = tools.cluster, _records(tools)
    commands = re.findall(r"^  klamm (.*)", past.report, re.MULTILINE)
    equal(commands, ["topic alter -r 3 -- once orders payments reborn", "cluster balance"])
    for command in commands:
        brokers = {"KLAMM_BROKERS": klamm.bootstrap}
        klamm.run.spawn("klamm", install.klamm(), *command.split(), env=brokers).finish()
    for topic in klamm.running()[0].call("Metadata", 12, Topics=None)["Topics"]:
        klamm.wait_in_sync(topic["Name"])
        equal({len(p["ReplicaNodes"]) for p in topic["Partitions"]}, {3}, f"replicas of {topic['Name']}")
    klamm.node(1).kill()
    eventually(lambda: equal(_records(tools), before, "records without the node that was imported into"))
    matches(tools("consumer-groups --describe --group readers"), r"^readers\s+reborn\s+0\s+10\s")


def a_second_import_changes_nothing(past: Past, klamm: Cluster) -> None:
    klamm.stop()
    before = _fingerprint([past.data_dir])
    matches(past.spawn_import().finish(), "Nothing was changed")
    equal(_fingerprint([past.data_dir]), before, "Klamm's files")


def kafka_starts_again(past: Past) -> None:
    equal(_fingerprint(past.sources), past.fingerprint, "Kafka's files")
    past.kafka.start(*past.kafka.nodes)
    eventually(lambda: equal(_records(Tools(past.kafka)), past.records, "records"))


def _refusal(process: Process) -> str:
    equal(process.wait(), 1, f"{process.output()}{process.errors()}\nexit status")
    return process.output() + process.errors()


def _fingerprint(folders: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for folder in folders for path in folder.rglob("*")):
        digest.update(bytes(path) + (path.read_bytes() if path.is_file() else b""))
    return digest.hexdigest()


def _describe(tools: Tools, command: str) -> list[str]:
    """What a tool prints, in any order and without the column that names a coordinator."""
    rows = [line.split() for line in tools(command).splitlines()]
    return sorted(" ".join(row[:1] + row[2:] if command == "transactions list" else row) for row in rows)


def _topics(cluster: Cluster) -> dict[tuple[str, int], tuple[object, int]]:
    """The topic id and the leader epoch of each partition."""
    topics = cluster.running()[0].call("Metadata", 12, Topics=None)["Topics"]
    return {
        (topic["Name"], partition["PartitionIndex"]): (topic["TopicId"], partition["LeaderEpoch"])
        for topic in topics
        for partition in topic["Partitions"]
    }


def _records(tools: Tools) -> list[str]:
    topics = ("orders", "reborn", "payments")
    return sorted(line for topic in topics for line in tools.read_all(topic, "%t %p %o %T %k %s"))


def _record(value: str) -> Record:
    return Record(value.encode(), timestamp=int(time.time() * 1000))


def _header(producer: Message, sequence: int) -> dict[str, int]:
    identity = {"producer_id": producer["ProducerId"], "producer_epoch": producer["ProducerEpoch"]}
    return {**identity, "base_sequence": sequence}


def _coordinator(cluster: Cluster, name: str | None) -> Node:
    node = cluster.running()[0]
    return cluster.node(node.call("FindCoordinator", 3, Key=name, KeyType=1)["NodeId"]) if name else node


def _succeeded(reply: Message) -> Message:
    equal(reply["ErrorCode"], 0, f"error code in {reply}")
    return reply


def _init_producer(cluster: Cluster, name: str | None) -> Message:
    fields = {"TransactionalId": name, "TransactionTimeoutMs": 900_000}
    return eventually(lambda: _succeeded(_coordinator(cluster, name).call("InitProducerId", 1, **fields)))


def _produce(cluster: Cluster, topic: str, records: bytes, name: str | None = None) -> Message:
    data = [{"Name": topic, "PartitionData": [{"Index": 0, "Records": records}]}]
    reply = cluster.leader(topic).call(
        "Produce", 9, TransactionalId=name, Acks=-1, TimeoutMs=30000, TopicData=data
    )
    return _succeeded(reply["Responses"][0]["PartitionResponses"][0])


def _begin(cluster: Cluster, name: str) -> Message:
    """Opens transaction `name`, and writes its name to `payments`."""
    producer = _init_producer(cluster, name)
    _coordinator(cluster, name).call(
        "AddPartitionsToTxn",
        3,
        V3AndBelowTransactionalId=name,
        V3AndBelowProducerId=producer["ProducerId"],
        V3AndBelowProducerEpoch=producer["ProducerEpoch"],
        V3AndBelowTopics=[{"Name": "payments", "Partitions": [0]}],
    )
    _produce(cluster, "payments", batch(_record(name), attributes=0x10, **_header(producer, 0)), name)
    return producer


def _end(cluster: Cluster, name: str, producer: Message, commit: bool) -> None:
    fields = {key: producer[key] for key in ("ProducerId", "ProducerEpoch")}
    call = {"TransactionalId": name, "Committed": commit, **fields}
    eventually(lambda: _succeeded(_coordinator(cluster, name).call("EndTxn", 3, **call)))
