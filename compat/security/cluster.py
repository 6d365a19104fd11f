"""A cluster with every kind of secured listener, and the settings that let a client in."""

import os
from collections.abc import Mapping
from unittest.mock import patch

from harness.cluster import Cluster, Node, free_port
from harness.run import Run
from harness.tools import ResidentTools
from security.provider import IdentityProvider
from security.stores import CLIENT_SUBJECT, Stores

Settings = Mapping[str, object]
_MODULES = "org.apache.kafka.common.security"
PLAIN, _SCRAM = f"{_MODULES}.plain.PlainLoginModule", f"{_MODULES}.scram.ScramLoginModule"
_OAUTH = f"{_MODULES}.oauthbearer.OAuthBearerLoginModule"
# What Klamm does without being told.
_KAFKA_ONLY: dict[str, object] = {
    "listener.name.sasl.scram-sha-256.sasl.jaas.config": f"{_SCRAM} required;",
    "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class": _OAUTH.replace(
        "LoginModule", "ValidatorCallbackHandler"
    ),
}


class SecuredCluster(Cluster):
    """Has an SSL listener for each store format, and SASL_SSL between brokers.

    The harness keeps its PLAINTEXT listener, whose anonymous user is a super user.
    """

    def __init__(self, run: Run, size: int) -> None:
        self.stores = Stores(run)
        self.provider = IdentityProvider(run, self.stores)
        self.ports: dict[tuple[int, str], int] = {}
        self.formats = dict(self.stores.formats)
        if run.target == "kafka":
            # Kafka refuses a PEM listener that inherits the other stores' password.
            del self.formats["PEM"]
        urls = f"{self.provider.token_url},{self.provider.keys_url}"
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={urls}"
        run.enter_context(patch.dict(os.environ, KAFKA_OPTS=allowed))
        super().__init__(run, size)

    def addresses(self, listener: str) -> str:
        return ",".join(f"{node.host}:{self.ports[node.id, listener]}" for node in self.nodes)

    def _configure(self, node: Node, controller: bool) -> None:
        protocols = dict.fromkeys(self.formats, "SSL") | {"SASL": "SASL_SSL"}
        self.ports |= {(node.id, name): free_port() for name in protocols}
        self.ports |= {(node.id, "PLAINTEXT"): node.port, (node.id, "CONTROLLER"): node.controller_port}
        protocols |= {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "SSL"}
        listeners = ",".join(f"{name}://{node.host}:{self.ports[node.id, name]}" for name in protocols)
        trust = " ".join(f'{key}="{value}"' for key, value in self.stores.trust.items())
        settings: dict[str, object] = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "SASL",
            **self.stores.formats["PKCS12"],
            **{
                f"listener.name.{name.lower()}.{key}": value
                for name, stores in self.formats.items()
                for key, value in stores.items()
            },
            "ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "sasl.mechanism.inter.broker.protocol": "SCRAM-SHA-512",
            "listener.name.sasl.plain.sasl.jaas.config": f'{PLAIN} required user_ann="ann-secret";',
            "listener.name.sasl.scram-sha-512.sasl.jaas.config": _login(_SCRAM, "node", "node-secret"),
            "listener.name.sasl.oauthbearer.sasl.jaas.config": f"{_OAUTH} required {trust};",
            "connections.max.reauth.ms": 5000,
            **self.provider.broker_settings(),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # A properties file halves backslashes.
            "super.users": f"User:ANONYMOUS;User:node;User:CN=node;User:{CLIENT_SUBJECT}".replace(
                "\\", "\\\\"
            ),
        }
        if self.target == "kafka":
            settings |= _KAFKA_ONLY
            self._format_options = ["--add-scram", "SCRAM-SHA-512=[name=node,password=node-secret]"]
        self._settings = settings
        super()._configure(node, controller)


class SecuredTools(ResidentTools):
    """Aims the tools at one listener at a time, with a client's settings for it."""

    def __init__(self, cluster: SecuredCluster) -> None:
        super().__init__(cluster)
        self.secured = cluster
        self.listener, self.properties = "PLAINTEXT", cluster.run.properties("client", {})

    def add_scram_user(self) -> None:
        """Gives ann the password for SCRAM that she has for PLAIN."""
        for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
            self.on("PLAINTEXT")(f"configs --alter --user ann --add-config {mechanism}=[password=ann-secret]")

    def on(self, listener: str, settings: Settings | None = None) -> "SecuredTools":
        self.listener, self.properties = listener, self.run.properties("client", settings or {})
        return self

    def with_certificate(self, listener: str = "PKCS12") -> "SecuredTools":
        """As a super user."""
        stores = self.secured.stores
        return self.on(listener, {"security.protocol": "SSL", **stores.trust, **stores.client})

    def logged_in(self, mechanism: str, user: str = "ann", password: str = "ann-secret") -> "SecuredTools":
        settings = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism, **self.secured.stores.trust}
        if mechanism == "OAUTHBEARER":
            settings |= {
                "sasl.jaas.config": f'{_OAUTH} required clientId="{user}" clientSecret="{password}";',
                "sasl.login.callback.handler.class": _OAUTH.replace("Module", "CallbackHandler"),
                "sasl.oauthbearer.token.endpoint.url": self.secured.provider.token_url,
            }
        else:
            settings["sasl.jaas.config"] = _login(PLAIN if mechanism == "PLAIN" else _SCRAM, user, password)
        return self.on("SASL", settings)

    def _parse(self, command: str) -> tuple[str, list[str]]:
        name, arguments = super()._parse(command)
        return name, [*arguments, "--command-config", str(self.properties)]

    def _bootstrap(self) -> str:
        return self.secured.addresses(self.listener)


def _login(module: str, user: str, password: str) -> str:
    return f'{module} required username="{user}" password="{password}";'
