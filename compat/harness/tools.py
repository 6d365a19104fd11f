"""Kafka's command-line tools and kcat, aimed at one cluster."""

import json
import os
import select
import shlex
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness import install
from harness.cluster import Cluster
from harness.expect import Failure, expect
from harness.run import Process

_TIMEOUT = 150


@dataclass
class Outcome:
    status: int
    output: str
    errors: str


class Tools:
    """Each call takes a command line without its `kafka-` prefix and bootstrap option: `topics --list`."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.run = cluster, cluster.run

    def __call__(self, command: str, stdin: str = "") -> str:
        """The output of a command that must succeed."""
        outcome = self._execute(command, stdin)
        expect(
            outcome.status == 0,
            f"{command}: status {outcome.status}\n{outcome.output}{outcome.errors[-2000:]}",
        )
        return outcome.output

    def failure(self, command: str) -> str:
        """All that a command prints which must fail."""
        outcome = self._execute(command, "")
        expect(outcome.status != 0, f"{command}: succeeded with\n{outcome.output}")
        return outcome.output + outcome.errors

    def printed(self, command: str) -> str:
        """All that a command prints, for the tools that exit with 0 after reporting an error."""
        outcome = self._execute(command, "")
        return outcome.output + outcome.errors

    def spawn(self, command: str, stdin: str = "") -> Process:
        name, arguments = self._parse(command)
        return self.run.spawn(name, install.kafka() / "bin" / f"kafka-{name}.sh", *arguments, stdin=stdin)

    def produce(self, topic: str, lines: Iterable[object], options: str = "") -> None:
        self(f"console-producer --topic {topic} {options}", "".join(f"{line}\n" for line in lines))

    def consume(self, topic: str, count: int, options: str = "--from-beginning") -> list[str]:
        limits = f"--max-messages {count} --timeout-ms 60000"
        return self(f"console-consumer --topic {topic} {limits} {options}").splitlines()

    def dump(self, partitions: str, options: str) -> str:
        """`kafka-dump-log` over the first node's segments of the partitions that match a glob."""
        files = ",".join(str(path) for path in self.cluster.nodes[0].folder.glob(f"*/{partitions}/*.log"))
        return self(f"dump-log {options} --files '{files}'")

    def kcat(self, options: str, stdin: str = "") -> str:
        install.debian("kcat")
        command = ["kcat", "-b", self._bootstrap(), *shlex.split(options)]
        return self.run.spawn("kcat", *command, stdin=stdin).finish(_TIMEOUT)

    def read_all(self, topic: str, layout: str = "%s", options: str = "") -> list[str]:
        """Every committed record of the topic, one line each in kcat's format `layout`."""
        # kcat stops at its first empty fetch, which a long wait would never give on a busy topic.
        settings = "-X fetch.wait.max.ms=5 -X check.crcs=true"
        return self.kcat(
            f"-C -t {topic} -o beginning -e -q {settings} -f '{layout}\\n' {options}"
        ).splitlines()

    def _execute(self, command: str, stdin: str) -> Outcome:
        process = self.spawn(command, stdin)
        return Outcome(process.wait(_TIMEOUT), process.output(), process.errors())

    def _parse(self, command: str) -> tuple[str, list[str]]:
        name, *arguments = shlex.split(command)
        if name == "dump-log" or "--bootstrap-controller" in arguments:
            return name, arguments
        option = "--broker-list" if name == "replica-verification" else "--bootstrap-server"
        at = 1 if name == "cluster" else 0
        return name, [*arguments[:at], option, self._bootstrap(), *arguments[at:]]

    def _bootstrap(self) -> str:
        return ",".join(node.address for node in self.cluster.running())


class ResidentTools(Tools):
    """Runs the same unmodified tool classes in one long-lived JVM, which saves a start per command."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._jvm: subprocess.Popen[bytes] | None = None
        self.run.callback(self._close)

    def _execute(self, command: str, stdin: str) -> Outcome:
        name, arguments = self._parse(command)
        self._jvm = self._jvm or subprocess.Popen(
            [run_class(), "ToolRunner"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **own_classes()},
        )
        assert self._jvm.stdin and self._jvm.stdout
        request = {"class": install.TOOL_CLASSES[name], "arguments": arguments, "input": stdin}
        self._jvm.stdin.write(json.dumps(request).encode() + b"\n")
        self._jvm.stdin.flush()
        ready, _, _ = select.select([self._jvm.stdout], [], [], _TIMEOUT)
        if not ready or not (line := self._jvm.stdout.readline()):
            self._close()
            raise Failure(f"{command}: did not finish")
        outcome = Outcome(**json.loads(line))
        self.run.file(f"{name}.out", f"{command}\n{outcome.output}{outcome.errors}")
        return outcome

    def _close(self) -> None:
        if self._jvm:
            self._jvm.kill()
            self._jvm.communicate()
            self._jvm = None


def run_class() -> Path:
    return install.kafka() / "bin" / "kafka-run-class.sh"


def own_classes() -> dict[str, str]:
    """The environment in which `run_class` finds the programs in `compat/java`."""
    return {"CLASSPATH": str(install.java_classes())}


def table(output: str, first_column: str) -> list[dict[str, str]]:
    """The rows that a tool prints under a heading that starts with `first_column`."""
    rows: list[dict[str, str]] = []
    heading: list[str] = []
    for cells in map(str.split, output.splitlines()):
        if cells[:1] == [first_column] or not cells:
            heading = cells
        elif heading:
            rows.append(dict(zip(heading, cells, strict=False)))
    return rows
