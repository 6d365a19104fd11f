"""Sends the same requests, valid and invalid, to Kafka and to Klamm at every version that Klamm advertises,
and compares the decoded replies. With `--target kafka` it compares two Kafka nodes, which shows that the
scenarios depend on neither timing nor chance.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from checks.differential import scenarios  # noqa: F401 (importing registers them)
from checks.differential.facts import Facts
from checks.differential.known import KNOWN, Difference, Known
from checks.differential.session import BARRIER_TOPIC, SCENARIOS, Exchange, Scenario, Session
from harness import install
from harness.cluster import Cluster, Node
from harness.expect import Failure, brief, equal, eventually, expect
from harness.run import Run, Target, describe
from harness.schema import covers, specifications

_SETTINGS = {
    "group.consumer.assignment.interval.ms": 0,
    "group.consumer.assignor.offload.enable": "false",
    "log.initial.task.delay.ms": 3_600_000,
    "log.cleaner.backoff.ms": 3_600_000,
}
_SHOWN_PER_SCENARIO = 40


def check(run: Run) -> None:
    comparison = Comparison(run, start(run, "kafka"), start(run, run.target))
    for scenario in SCENARIOS:
        run.named_case(scenario.body.__name__, partial(comparison.compare, scenario))
    if all(run.wants(scenario.body.__name__) for scenario in SCENARIOS) and run.target == "klamm":
        run.case(comparison.every_advertised_version_was_compared)
        run.case(comparison.known_differences_are_real_and_documented)


def start(run: Run, target: Target) -> Node:
    """A lone node, once its coordinators run."""
    cluster = Cluster(run, 1, _SETTINGS, target=target, dynamic_quorum=True)
    (node,) = cluster.nodes
    cluster.create_topic(BARRIER_TOPIC)

    def loaded() -> None:
        for key_type, listing in enumerate(("ListGroups", "ListTransactions")):
            equal(node.call("FindCoordinator", 3, Key="any", KeyType=key_type)["ErrorCode"], 0, "error code")
            equal(node.call(listing, 0)["ErrorCode"], 0, f"error code of {listing}")

    eventually(loaded)
    return node


class Comparison:
    def __init__(self, run: Run, kafka: Node, subject: Node) -> None:
        self._run, self._nodes = run, (kafka, subject)
        self._versions = advertised(subject)
        self._compared: set[tuple[str, int]] = set()
        self._met: set[Known] = set()
        self._sessions = itertools.count(1)

    def compare(self, scenario: Scenario) -> None:
        problems: dict[str, list[int]] = defaultdict(list)
        requests: dict[str, str] = {}
        for level in range(max([scenario.runs, *(len(self._versions[api]) for api in scenario.apis)])):
            versions = {api: offered[-1] for api, offered in self._versions.items()}
            versions |= {api: self._versions[api][: level + 1][-1] for api in scenario.apis}
            prefix, seed = f"session{next(self._sessions):04}-", self._run.seed * 1000 + level
            (expected, broken), (actual, failed) = (
                _play(scenario, node, versions, prefix, seed) for node in self._nodes
            )
            expect(not broken, f"the scenario fails on Kafka: {broken}")
            for kafka, subject in zip(expected, actual, strict=False):
                self._compared.add((kafka.api, kafka.version))
                if lines := self._unexplained(scenario, kafka, subject):
                    problem = f"{kafka.place} {kafka.api}\n" + "".join(f"    {line}\n" for line in lines)
                    problems[problem].append(kafka.version)
                    requests.setdefault(problem, brief(kafka.request).replace(prefix, ""))
                    # In a random walk, all that follows a difference may stem from it.
                    if scenario.runs > 1:
                        break
            if failed or len(expected) != len(actual):
                problems[f"the scenario took another course: {failed}\n"].append(level)
        report = [
            f"{problem}    at versions {sorted(set(versions))}, for {requests.get(problem)}"
            for problem, versions in problems.items()
        ]
        expect(not report, "\n".join(report[:_SHOWN_PER_SCENARIO]))

    def every_advertised_version_was_compared(self) -> None:
        offered = {(api, version) for api, versions in self._versions.items() for version in versions}
        equal(sorted(offered - self._compared), [], "versions that no scenario sends")

    def known_differences_are_real_and_documented(self) -> None:
        equal([known for known in KNOWN if known not in self._met], [], "differences that no longer occur")
        page = (install.ROOT / "docs" / "compatibility.md").read_text()
        equal(
            [known.title for known in KNOWN if f"| {known.title} |" not in page],
            [],
            "undocumented differences",
        )

    def _unexplained(self, scenario: Scenario, kafka: Exchange, subject: Exchange) -> list[str]:
        lines = []
        for path, expected, actual in _differences(kafka.reply, subject.reply):
            difference = Difference(scenario.body.__name__, kafka, path, expected, actual)
            if known := next((known for known in KNOWN if known.covers(difference)), None):
                self._met.add(known)
            else:
                lines.append(f"{path}: Kafka {brief(expected)}, {self._run.target} {brief(actual)}")
        return lines


def _play(
    scenario: Scenario, node: Node, versions: dict[str, int], prefix: str, seed: int
) -> tuple[list[Exchange], str | None]:
    with Session(node, versions, prefix, seed) as session:
        try:
            scenario.body(session)
        except (Failure, LookupError, OSError, ValueError) as error:
            return session.transcript, describe(error)
        return session.transcript, None


def _differences(expected: Facts, actual: Facts) -> Iterator[tuple[str, object, object]]:
    """The outermost paths that differ."""
    reported: list[str] = []
    for path in expected | actual:
        values = expected.get(path, "<absent>"), actual.get(path, "<absent>")
        # Klamm may explain an error where Kafka gives only its code.
        if values[0] == values[1] or values == ("<absent>", "<message>") or path.startswith(tuple(reported)):
            continue
        yield path, *values
        reported += [""] if path == "closed" else [f"{path}.", f"{path}["]


def advertised(node: Node) -> dict[str, list[int]]:
    """The versions of each API, without those that Kafka too advertises only to please old clients."""
    requests = {
        specification["apiKey"]: specification
        for specification in specifications().values()
        if specification["type"] == "request"
    }
    return {
        re.sub("Request$", "", requests[api["ApiKey"]]["name"]): [
            version
            for version in range(api["MinVersion"], api["MaxVersion"] + 1)
            if covers(requests[api["ApiKey"]]["validVersions"], version)
        ]
        for api in node.call("ApiVersions", 0)["ApiKeys"]
    }
