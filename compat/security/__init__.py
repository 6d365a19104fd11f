"""Kafka's tools and kcat against a secured cluster: each store format, each mechanism, ACLs, quotas."""

import os
import re
from collections.abc import Mapping
from functools import partial
from unittest.mock import patch

from harness import install
from harness.cluster import Cluster, Node, free_port
from harness.expect import equal, eventually, expect, lacks, matches
from harness.run import Run
from harness.tools import ResidentTools
from security.provider import IdentityProvider
from security.stores import CLIENT_SUBJECT, KEY_PASSWORD, STORE_PASSWORD, Stores

Settings = Mapping[str, object]
_MODULES = "org.apache.kafka.common.security"
_PLAIN, _SCRAM = f"{_MODULES}.plain.PlainLoginModule", f"{_MODULES}.scram.ScramLoginModule"
_OAUTH = f"{_MODULES}.oauthbearer.OAuthBearerLoginModule"


def one_node(run: Run) -> None:
    _check(run, 1)


def three_nodes(run: Run) -> None:
    _check(run, 3)


def _check(run: Run, size: int) -> None:
    cluster = SecuredCluster(run, size)
    tools = SecuredTools(cluster)
    cluster.create_topic("open")
    tools.on("PLAINTEXT")("acls --add --allow-principal User:* --producer --consumer --topic open --group *")
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
        tools(f"configs --alter --user ann --add-config {mechanism}=[password=ann-secret]")
    for name in cluster.stores.formats:
        run.named_case(f"store_{name.lower()}", partial(store_format, tools, name))
    for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"):
        run.named_case(f"java_{name.lower()}", partial(java_logs_in, tools, name))
    # Debian builds kcat's library without the means to fetch a token.
    for name in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        run.named_case(f"kcat_{name.lower()}", partial(kcat_logs_in, tools, name))
    run.case(wrong_passwords_are_refused, tools)
    run.case(scram_users_are_listed_and_deleted, tools)
    run.case(acls_grant_and_revoke, tools)
    run.case(quotas_slow_a_producer_that_logs_in_again, tools)
    run.case(klamm_itself_reads_client_properties, tools)
    run.case(logs_hold_no_secret, cluster)


class SecuredCluster(Cluster):
    """Has an SSL listener for each store format, and SASL_SSL between brokers.

    The harness keeps its PLAINTEXT listener, whose anonymous user is a super user.
    """

    def __init__(self, run: Run, size: int) -> None:
        self.stores, self.provider = Stores(run), IdentityProvider(run)
        self.ports: dict[tuple[int, str], int] = {}
        super().__init__(run, size)

    def addresses(self, listener: str) -> str:
        return ",".join(f"{node.host}:{self.ports[node.id, listener]}" for node in self.nodes)

    def _configure(self, node: Node, controller: bool) -> None:
        protocols = dict.fromkeys(self.stores.formats, "SSL") | {"SASL": "SASL_SSL"}
        self.ports |= {(node.id, name): free_port() for name in protocols}
        self.ports |= {(node.id, "PLAINTEXT"): node.port, (node.id, "CONTROLLER"): node.controller_port}
        protocols |= {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "SSL"}
        listeners = ",".join(f"{name}://{node.host}:{self.ports[node.id, name]}" for name in protocols)
        self._settings = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "SASL",
            **self.stores.formats["PKCS12"],
            **{
                f"listener.name.{name.lower()}.{key}": value
                for name, settings in self.stores.formats.items()
                for key, value in settings.items()
            },
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": f'{_PLAIN} required user_ann="ann-secret";',
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": _login(_SCRAM, "node", "node-secret"),
            "connections.max.reauth.ms": 5000,
            **self.provider.broker_settings(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # A properties file halves backslashes.
            "super.users": f"User:ANONYMOUS;User:node;User:CN=node;User:{CLIENT_SUBJECT}".replace(
                "\\", "\\\\"
            ),
        }
        super()._configure(node, controller)


class SecuredTools(ResidentTools):
    """Aims the tools at one listener at a time, with a client's settings for it."""

    def __init__(self, cluster: SecuredCluster) -> None:
        super().__init__(cluster)
        self.secured = cluster
        self.listener, self.properties = "PLAINTEXT", cluster.run.properties("client", {})
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={cluster.provider.token_url}"
        self.run.enter_context(patch.dict(os.environ, KAFKA_OPTS=allowed))

    def on(self, listener: str, settings: Settings | None = None) -> "SecuredTools":
        self.listener, self.properties = listener, self.run.properties("client", settings or {})
        return self

    def logged_in(self, mechanism: str, user: str = "ann", password: str = "ann-secret") -> "SecuredTools":
        settings = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism, **self.secured.stores.trust}
        if mechanism == "OAUTHBEARER":
            settings |= {
                "sasl.jaas.config": f'{_OAUTH} required clientId="{user}" clientSecret="{password}";',
                "sasl.login.callback.handler.class": _OAUTH.replace("Module", "CallbackHandler"),
                "sasl.oauthbearer.token.endpoint.url": self.secured.provider.token_url,
            }
        else:
            settings["sasl.jaas.config"] = _login(_PLAIN if mechanism == "PLAIN" else _SCRAM, user, password)
        return self.on("SASL", settings)

    def _parse(self, command: str) -> tuple[str, list[str]]:
        name, arguments = super()._parse(command)
        return name, [*arguments, "--command-config", str(self.properties)]

    def _bootstrap(self) -> str:
        return self.secured.addresses(self.listener)


def _login(module: str, user: str, password: str) -> str:
    return f'{module} required username="{user}" password="{password}";'


def store_format(tools: SecuredTools, listener: str) -> None:
    """Only a super user may list ACLs, so this also shows that the subject is spelled as in Java."""
    stores = tools.secured.stores
    tools.on(listener, {"security.protocol": "SSL", **stores.trust, **stores.client})
    matches(tools("acls --list"), "name=open")


def java_logs_in(tools: SecuredTools, mechanism: str) -> None:
    tools.logged_in(mechanism).produce("open", [f"java {mechanism}"])
    expect(f"java {mechanism}" in tools.on("PLAINTEXT").read_all("open"), "the record is missing")


def kcat_logs_in(tools: SecuredTools, mechanism: str) -> None:
    settings = {"security.protocol": "SASL_SSL", "ssl.ca.location": tools.secured.stores.authority}
    settings |= {"sasl.username": "ann", "sasl.password": "ann-secret"}
    options = f"-X sasl.mechanism={mechanism} " + " ".join(
        f"-X {key}={value}" for key, value in settings.items()
    )
    tools.on("SASL").kcat(f"-P -t open {options}", f"kcat {mechanism}\n")
    expect(f"kcat {mechanism}" in tools.read_all("open", options=options), "the record is missing")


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


def klamm_itself_reads_client_properties(tools: SecuredTools) -> None:
    for mechanism in ("SCRAM-SHA-256", "OAUTHBEARER"):
        tools.logged_in(mechanism)
        where = ["--bootstrap-server", tools.secured.addresses("SASL"), "--command-config", tools.properties]
        matches(tools.run.spawn("klamm", install.klamm(), "topic", "list", *where).finish(), "open")


def logs_hold_no_secret(cluster: Cluster) -> None:
    for node in cluster.nodes:
        assert node.process
        log = node.process.output() + node.process.errors()
        matches(log, "Failed login" if len(cluster.nodes) == 1 else ".")
        lacks(log, f"-secret|{STORE_PASSWORD}|{KEY_PASSWORD}|eyJ")
