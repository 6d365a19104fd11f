"""Kafka's tools and kcat against a secured cluster: each store format, each mechanism, ACLs, quotas."""

import re
from functools import partial

from harness import install
from harness.cluster import Cluster, free_port
from harness.expect import equal, eventually, expect, lacks, matches
from harness.run import Run
from security import librdkafka
from security.cluster import SecuredCluster, SecuredTools
from security.stores import KEY_PASSWORD, STORE_PASSWORD


def one_node(run: Run) -> None:
    _check(run, 1)


def three_nodes(run: Run) -> None:
    _check(run, 3)


def _check(run: Run, size: int) -> None:
    cluster = SecuredCluster(run, size)
    tools = SecuredTools(cluster)
    cluster.create_topic("open")
    tools.on("PLAINTEXT")("acls --add --allow-principal User:* --producer --consumer --topic open --group *")
    tools.add_scram_user()
    for name in cluster.formats:
        run.named_case(f"store_{name.lower()}", partial(store_format, tools, name))
    for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"):
        run.named_case(f"java_{name.lower()}", partial(java_logs_in, tools, name))
        run.named_case(f"librdkafka_{name.lower()}", partial(librdkafka_logs_in, tools, name))
        # Debian builds kcat's library without the means to fetch a token.
        if name != "OAUTHBEARER" or "oidc" in tools.kcat("-V"):
            run.named_case(f"kcat_{name.lower()}", partial(kcat_logs_in, tools, name))
    run.case(version_1_certificates_log_in, tools)
    run.case(unsigned_tokens_are_refused, tools)
    if run.target == "klamm":
        run.case(keys_from_an_untrusted_server_stop_the_start, cluster)
    run.case(wrong_passwords_are_refused, tools)
    run.case(scram_users_are_listed_and_deleted, tools)
    run.case(acls_grant_and_revoke, tools)
    run.case(quotas_slow_a_producer_that_logs_in_again, tools)
    run.case(logs_hold_no_secret, cluster)


def store_format(tools: SecuredTools, listener: str) -> None:
    """Only a super user may list ACLs, so this also shows that the subject is spelled as in Java."""
    matches(tools.with_certificate(listener)("acls --list"), "name=open")


def java_logs_in(tools: SecuredTools, mechanism: str) -> None:
    tools.logged_in(mechanism).produce("open", [f"java {mechanism}"])
    expect(f"java {mechanism}" in tools.on("PLAINTEXT").read_all("open"), "the record is missing")


def librdkafka_logs_in(tools: SecuredTools, mechanism: str) -> None:
    settings = _login(tools, mechanism) | {"bootstrap.servers": tools.secured.addresses("SASL")}
    token = tools.secured.provider.token("ann") if mechanism == "OAUTHBEARER" else None
    librdkafka.produce(settings, "open", f"librdkafka {mechanism}", token)
    expect(f"librdkafka {mechanism}" in tools.on("PLAINTEXT").read_all("open"), "the record is missing")


def kcat_logs_in(tools: SecuredTools, mechanism: str) -> None:
    settings = _login(tools, mechanism)
    if mechanism == "OAUTHBEARER":
        token = {"method": "oidc", "client.id": "ann", "client.secret": "ann-secret"}
        token["token.endpoint.url"] = tools.secured.provider.token_url
        settings |= {f"sasl.oauthbearer.{key}": value for key, value in token.items()}
    _kcat_round_trip(tools.on("SASL"), f"kcat {mechanism}", settings)


def version_1_certificates_log_in(tools: SecuredTools) -> None:
    stores = tools.secured.stores
    for protocol in ("TLSv1.2", "TLSv1.3"):
        settings = {"security.protocol": "SSL", "ssl.enabled.protocols": protocol}
        listed = tools.on("PKCS12", settings | stores.trust | stores.old_client)("topics --list")
        equal(listed.split(), ["open"])
    settings = {"security.protocol": "SSL", "ssl.ca.location": stores.authority}
    settings |= {"ssl.certificate.location": str(stores.file("old.crt"))}
    _kcat_round_trip(tools, "kcat version 1", settings | {"ssl.key.location": str(stores.file("old.key"))})


def unsigned_tokens_are_refused(tools: SecuredTools) -> None:
    unsigned = {"enable.sasl.oauthbearer.unsecure.jwt": "true", "sasl.oauthbearer.config": "principal=ann"}
    options = _kcat_options(_login(tools, "OAUTHBEARER") | unsigned).split()
    kcat = tools.run.spawn("kcat", "kcat", "-L", "-b", tools.secured.addresses("SASL"), *options)
    expect(kcat.wait() != 0, "kcat was served")
    matches(kcat.errors(), "invalid_token")


def keys_from_an_untrusted_server_stop_the_start(cluster: SecuredCluster) -> None:
    settings = {
        "listeners": f"SASL_PLAINTEXT://{cluster.nodes[0].host}:{free_port()}",
        "log.dirs": cluster.run.path("untrusting"),
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        **cluster.provider.broker_settings(),
    }
    node = cluster.run.spawn(
        "klamm", install.klamm(), "serve", cluster.run.properties("untrusting", settings)
    )
    expect(node.wait() != 0, "it started")
    matches(node.errors(), "UnknownIssuer")


def _login(tools: SecuredTools, mechanism: str) -> dict[str, str]:
    """In librdkafka's settings."""
    settings = {"security.protocol": "SASL_SSL", "ssl.ca.location": tools.secured.stores.authority}
    user = {} if mechanism == "OAUTHBEARER" else {"sasl.username": "ann", "sasl.password": "ann-secret"}
    return settings | {"sasl.mechanism": mechanism} | user


def _kcat_options(settings: dict[str, str]) -> str:
    return " ".join(f"-X {key}={value}" for key, value in settings.items())


def _kcat_round_trip(tools: SecuredTools, value: str, settings: dict[str, str]) -> None:
    options = _kcat_options(settings)
    tools.kcat(f"-P -t open {options}", f"{value}\n")
    expect(value in tools.read_all("open", options=options), "the record is missing")


def wrong_passwords_are_refused(tools: SecuredTools) -> None:
    for mechanism in ("PLAIN", "SCRAM-SHA-512"):
        refusal = tools.logged_in(mechanism, password="wrong-secret").failure("topics --list")
        matches(refusal, "Authentication failed")


def scram_users_are_listed_and_deleted(tools: SecuredTools) -> None:
    tools.on("PLAINTEXT")(
        "configs --alter --user bob --add-config SCRAM-SHA-256=[iterations=8192,password=b]"
    )
    matches(tools("configs --describe --entity-type users"), "'bob'.*SCRAM-SHA-256=iterations=8192")
    equal(tools.logged_in("SCRAM-SHA-256", "bob", "b")("topics --list").split(), ["open"])
    tools.on("PLAINTEXT")("configs --alter --user bob --delete-config SCRAM-SHA-256")
    matches(tools.logged_in("SCRAM-SHA-256", "bob", "b").failure("topics --list"), "Authentication failed")


def acls_grant_and_revoke(tools: SecuredTools) -> None:
    tools.cluster.create_topic("pay-1")
    rule = "--allow-principal User:ann --producer --consumer --topic pay- --group pay-"
    rule += " --resource-pattern-type prefixed"
    matches(tools.logged_in("PLAIN").failure(f"acls --add {rule}"), "ClusterAuthorization")
    tools.on("PLAINTEXT")(f"acls --add {rule}")
    listed = tools("acls --list --topic pay-1 --resource-pattern-type match")
    matches(listed, "name=pay-, patternType=PREFIXED", "principal=User:ann, host=\\*, operation=WRITE")
    tools.logged_in("PLAIN").produce("pay-1", ["paid"])
    equal(tools.consume("pay-1", 1, "--from-beginning --group pay-readers"), ["paid"])
    tools.on("PLAINTEXT")(f"acls --remove --force {rule}")
    eventually(lambda: equal(tools.logged_in("PLAIN")("topics --list").split(), ["open"]))


def quotas_slow_a_producer_that_logs_in_again(tools: SecuredTools) -> None:
    """Ten seconds of quota go at once. The rest takes longer than a login lasts."""
    tools.on("PLAINTEXT")("configs --alter --user ann --add-config producer_byte_rate=50000")
    matches(tools("configs --describe --user ann"), "producer_byte_rate=50000")
    load = "--num-records 1000 --record-size 1000 --throughput -1 --print-metrics"
    report = tools.logged_in("PLAIN")(f"producer-perf-test --topic open {load}")
    metrics = dict(re.findall(r"^producer-metrics:([\w-]+):\S+\s+: (\S+)", report, re.MULTILINE))
    equal(float(metrics["record-error-total"]), 0, "failed records")
    for name in ("produce-throttle-time-max", "successful-reauthentication-total"):
        expect(float(metrics[name]) > 0, f"{name} is {metrics[name]}")
    tools.on("PLAINTEXT")("configs --alter --user ann --delete-config producer_byte_rate")


def logs_hold_no_secret(cluster: Cluster) -> None:
    for node in cluster.nodes:
        assert node.process
        log = node.process.output() + node.process.errors()
        matches(log, "Failed login" if len(cluster.nodes) == 1 else ".")
        lacks(log, f"-secret|{STORE_PASSWORD}|{KEY_PASSWORD}|eyJ")
