"""Each client command of `klamm` on three nodes, in the clear and with each kind of login.

With `--target kafka` the same commands run against Apache Kafka. Kafka's tools confirm the results.
"""

import json
import shlex
from functools import partial
from typing import Any

from harness import install
from harness.expect import equal, eventually, expect, matches, wait_until
from harness.run import Process, Run
from harness.tools import table
from security.cluster import SecuredCluster, SecuredTools

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")


class Klamm:
    """The program, with the listener and the properties file that `tools` has at this moment."""

    def __init__(self, tools: SecuredTools) -> None:
        self.tools, self._cluster = tools, tools.secured
        self._where = ["-b", tools.secured.addresses(tools.listener), "-F", tools.properties]

    def spawn(self, command: str, stdin: str = "") -> Process:
        words = [*shlex.split(command), *self._where, "--timeout", "1m"]
        return self._cluster.run.spawn("klamm", install.klamm(), *words, stdin=stdin)

    def __call__(self, command: str, stdin: str = "") -> str:
        return self.spawn(command, stdin).finish()

    def json(self, command: str) -> Any:
        return json.loads(self(f"{command} --json"))

    def failure(self, command: str, stdin: str = "") -> str:
        process = self.spawn(command, stdin)
        equal(process.wait(), 1, f"exit status of {command}")
        return process.errors()

    def java(self, command: str, stdin: str = "") -> str:
        return self.tools.on("PLAINTEXT")(command, stdin)


def check(run: Run) -> None:
    tools = SecuredTools(SecuredCluster(run, 3))
    tools.add_scram_user()
    tools("acls --add --allow-principal User:ann --operation All --topic * --group * --cluster")
    ways = {"plain": Klamm(tools.on("PLAINTEXT")), "secured": Klamm(tools.logged_in("SCRAM-SHA-512"))}
    for name, klamm in ways.items():
        for case in (topics, records, first_use, groups, members, replicas):
            run.named_case(f"{case.__name__}_{name}", partial(case, klamm, f"{case.__name__}-{name}"))
    for name in tools.secured.formats:
        klamm = Klamm(tools.with_certificate(name))
        run.named_case(f"certificate_{name.lower()}", partial(round_trip, klamm, name))
    for name in MECHANISMS:
        run.named_case(f"login_{name.lower()}", partial(round_trip, Klamm(tools.logged_in(name)), name))
    run.case(client_stores_of_each_format, tools)
    run.case(refusals_name_their_cause, tools)


def topics(klamm: Klamm, name: str) -> None:
    created = klamm.json(f"topic create {name} -p 2 -r 2 -c retention.ms=5000000")
    equal(created, {"topic": name, "partitions": 2, "replication_factor": 2})
    matches(klamm("topic list"), rf"^{name} +2 +2 ")
    matches(klamm.failure(f"topic create {name}"), "already exists")
    klamm(f"topic alter {name} -p 3 -c flush.ms=7000 --unset retention.ms")
    equal(len(klamm.json(f"topic describe {name}")["partitions"]), 3, "partitions")
    eventually(lambda: equal(klamm.json(f"topic describe {name}")["configs"], {"flush.ms": "7000"}))
    matches(klamm(f"topic describe {name} --all"), "^cleanup.policy=delete")
    matches(klamm.java(f"topics --describe --topic {name}"), "PartitionCount: 3.*flush.ms=7000")
    matches(klamm.failure(f"topic alter {name} -c retension.ms=1"), "retension.ms")
    klamm(f"topic delete {name}")
    matches(klamm.failure(f"topic describe {name}"), "does not exist")


def records(klamm: Klamm, name: str) -> None:
    klamm(f"topic create {name} {name}-java {name}-times -p 5")
    lines = "".join(f"键{n}\t{n}\n" for n in range(40))
    klamm.java(f"console-producer --topic {name}-java --reader-property parse.key=true", lines)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        klamm(f"produce {name} --keys -H codec={codec} -z {codec}", lines)
    theirs = [json.loads(line) for line in klamm(f"consume {name}-java --json").splitlines()]
    expected = sorted(f"{record['partition']} {record['key']} {record['value']}" for record in theirs)
    equal(len(expected), 40, "records that Java wrote")
    written = klamm.tools.on("PLAINTEXT").read_all(name, "%p %k %s")
    equal(sorted(written), sorted(expected * 5), "partitions, keys and values")
    matches(klamm(f"consume {name} --from -1 -n 1 --json"), '"headers":.{"key":"codec","value":"zstd"}')

    dated = "".join(json.dumps({"timestamp": 1000 * n, "value": str(n)}) + "\n" for n in range(5))
    klamm(f"topic alter {name}-times -c retention.ms=-1")
    klamm(f"produce {name}-times -p 3 --json", dated)
    for start, values in (("start", "01234"), ("3", "34"), ("1970-01-01T00:00:01.5Z", "234"), ("end", "")):
        equal(klamm(f"consume {name}-times --from {start}").split(), list(values), f"from {start}")
    follower = klamm.spawn(f"consume {name}-times --from -1 --follow -n 2")
    wait_until(follower.lines, "the follower has begun")
    klamm(f"produce {name}-times -p 1", "live\n")
    equal(follower.finish().split(), ["4", "live"])


def first_use(klamm: Klamm, name: str) -> None:
    klamm(f"produce {name}", "hello\n")
    eventually(lambda: equal(klamm(f"consume {name}"), "hello\n"))


def groups(klamm: Klamm, name: str) -> None:
    klamm(f"topic create {name}")
    klamm(f"produce {name}", "a\nb\nc\n")
    equal(klamm(f"consume {name} -g {name} -n 2"), "a\nb\n")
    equal(klamm.json(f"group lag {name}")["lag"], 1, "lag")
    equal(table(klamm.java(f"consumer-groups --describe --group {name}"), "GROUP")[0]["LAG"], "1")
    klamm(f"group reset {name} --to start --dry-run")
    equal(klamm(f"consume {name} -g {name}"), "c\n")
    moved = klamm.json(f"group reset {name} --to -2")
    equal(moved, [{"topic": name, "partition": 0, "from": 3, "to": 1}])
    equal(klamm.tools.on("PLAINTEXT").consume(name, 2, f"--group {name}"), ["b", "c"])
    matches(klamm("group list"), rf"^{name} +classic +Empty")
    klamm(f"group delete {name}")
    matches(klamm.failure(f"group lag {name}"), "does not exist")
    matches(klamm.failure(f"group delete {name}"), name)


def members(klamm: Klamm, name: str) -> None:
    """Shares a classic group with Java, and describes a group of the consumer protocol."""
    klamm(f"topic create {name} -p 2")
    consumer = f"console-consumer --topic {name} --command-property client.id=java --group {name}"
    tools = klamm.tools.on("PLAINTEXT")
    running = [
        klamm.spawn(f"consume {name} -g {name} --follow"),
        tools.spawn(consumer),
        tools.spawn(f"{consumer}-new --command-property group.protocol=consumer"),
    ]

    def readers(group: str) -> list[str]:
        return sorted(str(row["client"]) for row in klamm.json(f"group lag {group}")["partitions"])

    eventually(lambda: equal(readers(name), ["java", "klamm"]), 180)
    eventually(lambda: equal(readers(f"{name}-new"), ["java", "java"]), 180)
    matches(klamm.failure(f"group reset {name} --to end -t {name}"), "2 members")
    equal(running[0].terminate(), 0, "exit status after SIGTERM")
    eventually(lambda: equal(readers(name), ["java", "java"]))
    for process in running:
        process.kill()


def replicas(klamm: Klamm, name: str) -> None:
    def holders() -> list[list[int]]:
        return [sorted(partition["ReplicaNodes"]) for partition in klamm.tools.cluster.partitions(name)]

    matches(klamm("health"), "3 live brokers")
    equal(klamm.json("cluster status")["quorum"]["voters"], [1, 2, 3], "voters")
    klamm(f"topic create {name} -p 3 -r 1")
    klamm(f"produce {name} --keys", "".join(f"{n}\t{n}\n" for n in range(50)))
    klamm(f"topic alter {name} -r 3")
    eventually(lambda: equal(holders(), [[1, 2, 3]] * 3))
    matches(klamm.failure("cluster drain 3"), "no other live broker")
    everything = " ".join(row["topic"] for row in klamm.json("topic list --all"))
    klamm(f"topic alter {everything} -r 2")
    expect(klamm.json("cluster drain 3 --dry-run"), "the dry run plans no move")
    klamm("cluster drain 3")
    eventually(lambda: equal(holders(), [[1, 2]] * 3))
    klamm("cluster balance")

    def balanced() -> None:
        counts = [broker["replicas"] for broker in klamm.json("cluster status")["brokers"]]
        expect(max(counts) - min(counts) <= 1, f"the brokers hold {counts} replicas")

    eventually(balanced)
    equal(sorted(map(int, klamm(f"consume {name}").split())), list(range(50)), "records")


def round_trip(klamm: Klamm, name: str) -> None:
    klamm(f"topic create {name}")
    klamm(f"produce {name}", "hello\n")
    equal(klamm(f"consume {name} -g {name}"), "hello\n")


def client_stores_of_each_format(tools: SecuredTools) -> None:
    for stores in tools.secured.stores.formats.values():
        matches(Klamm(tools.on("PKCS12", {"security.protocol": "SSL", **stores}))("health"), "Healthy")


def refusals_name_their_cause(tools: SecuredTools) -> None:
    stores = tools.secured.stores
    for mechanism in ("PLAIN", "SCRAM-SHA-256"):
        matches(Klamm(tools.logged_in(mechanism, password="wrong")).failure("topic list"), "Authentication")
    mistakes: list[tuple[str, dict[str, str], str]] = [
        ("PKCS12", {}, "TLS"),
        ("PKCS12", {"security.protocol": "SSL", **stores.client}, "certificate"),
        ("PKCS12", {"security.protocol": "SSL", **stores.trust}, "(?i)certificate|--client-config"),
        ("SASL", {"security.protocol": "SSL", **stores.trust}, "--client-config"),
        ("PLAINTEXT", {"security.protocol": "SSL", **stores.trust}, "--client-config"),
    ]
    for listener, settings, cause in mistakes:
        matches(Klamm(tools.on(listener, settings)).failure("topic list"), cause)
    stranger = Klamm(tools.logged_in("OAUTHBEARER", user="stranger"))
    for command in ("topic create denied", "produce denied", "consume denied", "group lag denied"):
        matches(stranger.failure(command, "line\n"), "(?i)authoriz")
