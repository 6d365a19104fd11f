"""The clients' own test suites, unedited, on three nodes.

`compat/suites` lists the tests that need a broker and that Apache Kafka passes. Each must report a pass:
both suites skip what a broker does not advertise, so a skip fails here.
"""

import re
from concurrent.futures import ThreadPoolExecutor

from harness import install
from harness.cluster import Cluster
from harness.expect import equal, expect
from harness.run import Run

_LIBRDKAFKA_AT_ONCE = 8
_LIBRDKAFKA_LONGEST = "0113"
_LIBRDKAFKA_NO_AUTO_CREATE = "0045-subscribe_update"
_TIMEOUT = 1800


def franz_go(run: Run) -> None:
    binary, names = install.franz_go(), _listed(run)
    cluster = Cluster(run, 3)
    env = {"KGO_SEEDS": cluster.bootstrap, "KGO_TEST_RF": "3", "KGO_TEST_RECORDS": "20000"}
    options = ["-test.v", f"-test.timeout={_TIMEOUT // 2}s", f"-test.run=^({'|'.join(names)})$"]
    process = run.spawn("kgo", binary, *options, env=env)
    process.wait(_TIMEOUT)
    for name in names:
        verdict = re.search(rf"^--- (\w+): {name} \(([\d.]+)s\)", process.output(), re.MULTILINE)
        outcome, seconds = (verdict[1], float(verdict[2])) if verdict else ("no verdict", 0)
        run.report(name, seconds, None if outcome == "PASS" else f"{outcome}; see {process.name}.out")


def librdkafka_classic(run: Run) -> None:
    _librdkafka(run, "classic")


def librdkafka_consumer(run: Run) -> None:
    _librdkafka(run, "consumer")


def librdkafka_acls(run: Run) -> None:
    """The tests deny rights to the anonymous user, one at a time, so controllers get a login."""
    login = 'username="node" password="node" user_node="node"'
    jaas = f"org.apache.kafka.common.security.plain.PlainLoginModule required {login};"
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
        "super.users": "User:node",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.controller.protocol": "PLAIN",
        "listener.name.controller.plain.sasl.jaas.config": jaas,
    }
    _librdkafka(run, "classic", settings, at_once=1)


def _librdkafka(
    run: Run, protocol: str, extra: dict[str, str] | None = None, at_once: int = _LIBRDKAFKA_AT_ONCE
) -> None:
    home = install.librdkafka()
    common = {"num.partitions": 4, "group.initial.rebalance.delay.ms": 3000, **(extra or {})}
    names = sorted(_listed(run), key=lambda name: not name.startswith(_LIBRDKAFKA_LONGEST))
    # The suite calls a broker set-up a scenario, and runs each test under just one.
    clusters = {"default": Cluster(run, 3, common)}
    # The tests of this one expect eager rebalances.
    if _LIBRDKAFKA_NO_AUTO_CREATE in names and protocol == "classic":
        clusters["noautocreate"] = Cluster(run, 3, common | {"auto.create.topics.enable": "false"})

    def passes(name: str, scenario: str) -> None:
        bootstrap = clusters[scenario].bootstrap
        settings = {"metadata.broker.list": bootstrap, "test.timeout.multiplier": 3}
        env = {
            "BROKERS": bootstrap,
            "CI": "true",
            "KAFKA_PATH": str(install.kafka()),
            "LD_LIBRARY_PATH": f"{home / 'src'}:{home / 'src-cpp'}",
            "RDKAFKA_TEST_CONF": str(run.properties("test", settings)),
            "TESTS": name[:4],
            "TEST_CONSUMER_GROUP_PROTOCOL": protocol,
            "TEST_KAFKA_VERSION": install.KAFKA_VERSION,
            "TEST_REPORT": str(run.path(f"{name}.json")),
            "TEST_SCENARIO": scenario,
        }
        process = run.spawn(name, "./test-runner", "-L", "-p1", env=env, cwd=home / "tests")
        status = process.wait(_TIMEOUT)
        log = re.sub(r"\x1b\[\d+m", "", process.errors() + process.output())
        reasons = re.findall(r"### Test .* failed at .*\n.*", log)[:1]
        expect(status == 0, f"exit status {status}; see {process.name}.err\n{''.join(reasons)}")
        rows = re.findall(rf"(?m)^\| ({name[:4]}\w+) +\| +(\w+) \|.*?\| *(.*)", log)
        # A file may hold several tests. The runner leaves out, whatever the broker, those of another
        # scenario (giving no reason) and those that use no broker of ours.
        left_out = [("SKIPPED", ""), ("SKIPPED", "Filtered due to negative test flags")]
        verdicts = {verdict for _, verdict, reason in rows if (verdict, reason.strip()) not in left_out}
        equal(verdicts, {"PASSED"}, f"verdicts in {process.name}.out")

    def test(name: str) -> None:
        for scenario in clusters if name == _LIBRDKAFKA_NO_AUTO_CREATE else ["default"]:
            passes(name, scenario)

    pool = ThreadPoolExecutor(at_once)
    run.callback(pool.shutdown, wait=False, cancel_futures=True)
    list(pool.map(lambda name: run.named_case(name, lambda: test(name)), names))


def _listed(run: Run) -> list[str]:
    names = (install.COMPAT / "suites" / f"{run.name}.txt").read_text().split()
    wanted = [name for name in names if run.wants(name)]
    expect(wanted, "no listed test matches")
    return wanted
