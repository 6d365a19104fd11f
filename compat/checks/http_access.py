"""The console and `/metrics` on secured listeners: HTTPS, certificates, passwords and tokens."""

import base64
import http.client
import ssl
from functools import partial
from typing import NamedTuple

from checks.console import picture
from harness.browser import Browser, home_with_certificates
from harness.cluster import Cluster, Node, free_port
from harness.expect import Failure, equal, eventually, expect, lacks, matches
from harness.network import Network
from harness.run import Run
from security.cluster import PLAIN, SecuredCluster, SecuredTools
from security.stores import STORE_PASSWORD, Stores


class Page(NamedTuple):
    status: int
    challenge: str | None
    text: str


def secured(run: Run) -> None:
    expect(run.target == "klamm", "Kafka has no console")
    cluster = SecuredCluster(run, 3)
    tools = SecuredTools(cluster)
    tools.add_scram_user()
    for topic in ("open", "hidden"):
        cluster.create_topic(topic, 3)
        for partition in range(3):
            tools.kcat(f"-P -t {topic} -p {partition}", f"{topic} record {partition}\n")
    tools("acls --add --allow-principal User:ann --operation Read --operation Write --topic open")
    run.case(a_certificate_names_the_user, cluster)
    run.case(passwords_and_tokens_name_the_user, cluster)
    run.case(bad_tokens_are_refused, cluster)
    stores = cluster.stores
    home = home_with_certificates(run, stores.file("root.crt"), stores.file("client.p12"), STORE_PASSWORD)
    browser = Browser(run, home)
    run.case(chromium_shows_a_certificate, cluster, browser)
    for node_id, kind, secret in ((1, "password", "ann-secret"), (2, "token", cluster.provider.token("ann"))):
        address = f"ann:{secret}@{_address(cluster, 'SASL', node_id)}"
        run.named_case(f"chromium_logs_in_with_a_{kind}", partial(_browse_as_ann, browser, address, kind))
    run.named_case("no_script_errors", lambda: equal(browser.script_errors(), []))


def a_certificate_names_the_user(cluster: SecuredCluster) -> None:
    address, tls = _address(cluster, "PKCS12"), _trusting(cluster.stores)
    try:
        page = _get(address, "/metrics", tls)
    except (ssl.SSLError, ConnectionError):
        pass
    else:
        raise Failure(f"without a certificate: {page}")
    chain = "".join(cluster.stores.file(name).read_text() for name in ("client.crt", "middle.crt"))
    tls.load_cert_chain(cluster.run.file("chain.pem", chain), cluster.stores.file("client.key"))
    metrics = _get(address, "/metrics", tls).text
    matches(metrics, "^klamm_scrape_complete 1", "^klamm_disk_usable_bytes", *_ends("open"), *_ends("hidden"))


def passwords_and_tokens_name_the_user(cluster: SecuredCluster) -> None:
    get = partial(_get, _address(cluster, "SASL"), tls=_trusting(cluster.stores))
    equal([get(path).status for path in ("/healthz", "/readyz", "/", "/metrics")], [200, 200, 401, 401])
    equal(get("/metrics", login=_basic("ann", "wrong")).status, 401, "status of a wrong password")
    token = cluster.provider.token("ann")
    for login in (_basic("ann", "ann-secret"), f"Bearer {token}", _basic("", token)):
        metrics = get("/metrics", login=login).text
        matches(metrics, "^klamm_scrape_complete 1", *_ends("open"))
        lacks(metrics, "hidden|klamm_disk")
    # A token speaks for its subject, whatever name comes with it.
    lacks(get("/metrics", login=_basic("node", token)).text, "hidden")
    lacks(get("/metrics", login=f"Bearer {cluster.provider.token('stranger')}").text, "open|hidden")


def bad_tokens_are_refused(cluster: SecuredCluster) -> None:
    get = partial(_get, _address(cluster, "SASL"), "/metrics", _trusting(cluster.stores))
    ann, node = (cluster.provider.token(user).split(".") for user in ("ann", "node"))
    tokens = {
        "expired": cluster.provider.token("ann", lifetime=-600),
        "altered": ".".join([*node[:2], ann[2]]),
        "unsigned": ".".join([*node[:2], ""]),
        "password": "ann-secret",
    }
    equal({kind: get(f"Bearer {token}").status for kind, token in tokens.items()}, dict.fromkeys(tokens, 401))


def chromium_shows_a_certificate(cluster: SecuredCluster, browser: Browser) -> None:
    browser.open(f"https://{_address(cluster, 'PKCS12')}/")
    browser.wait_for("CN=Smith", "#whereabouts")
    browser.wait_for("3 of 3")
    picture(browser, "certificate")
    browser.click("hidden")
    for partition in range(3):
        browser.wait_for(f"hidden record {partition}")


def _browse_as_ann(browser: Browser, address: str, kind: str) -> None:
    browser.open(f"https://{address}/#/topics")
    browser.wait_for("ann ·", "#whereabouts")
    browser.wait_for("open", "table")
    lacks(browser.evaluate("document.body.innerText"), "hidden")
    browser.click("Create topic")
    browser.fill("dialog [name=name]", "denied")
    browser.click("Create")
    browser.wait_for("uthoriz", "dialog .notice")
    picture(browser, f"denied-{kind}")
    browser.click("Cancel")
    browser.click("open")
    for partition in range(3):
        browser.wait_for(f"open record {partition}")
    browser.click("Send a record")
    browser.fill("dialog [name=value]", f"sent with a {kind}")
    browser.click("Send")
    browser.wait_for(f"sent with a {kind}", ".records")


class Remote(Cluster):
    """One node in a network namespace, with PLAIN logins in the clear and over TLS."""

    def __init__(self, run: Run) -> None:
        network = Network(run, 1)
        self.stores = Stores(run, network.host(1))
        self.clear, self.encrypted = (f"{network.host(1)}:{free_port()}" for _ in range(2))
        super().__init__(run, 1, network=network)

    def _configure(self, node: Node, controller: bool) -> None:
        listeners = f"PLAINTEXT://{node.address},CONTROLLER://{node.controller_address}"
        listeners += f",CLEAR://{self.clear},TLS://{self.encrypted}"
        protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,CLEAR:SASL_PLAINTEXT,TLS:SASL_SSL"
        users = f'{PLAIN} required user_ann="ann-secret";'
        self._settings = {
            **dict.fromkeys(("listeners", "advertised.listeners"), listeners),
            "listener.security.protocol.map": protocols,
            "sasl.enabled.mechanisms": "PLAIN",
            **{f"listener.name.{name}.plain.sasl.jaas.config": users for name in ("clear", "tls")},
            **self.stores.formats["PKCS12"],
        }
        super()._configure(node, controller)


def remote(run: Run) -> None:
    expect(run.target == "klamm", "Kafka has no console")
    run.case(a_password_from_afar_needs_tls, Remote(run))


def a_password_from_afar_needs_tls(cluster: Remote) -> None:
    eventually(lambda: equal(_get(cluster.clear, "/readyz").status, 200))
    # Right and wrong passwords must look alike, and no browser may be led to ask for one.
    for login in (None, _basic("ann", "ann-secret"), _basic("ann", "wrong")):
        for path in ("/", "/metrics"):
            page = _get(cluster.clear, path, login=login)
            equal((page.status, page.challenge), (403, None), path)
            matches(page.text, "SASL_SSL")
    get = partial(_get, cluster.encrypted, "/metrics", _trusting(cluster.stores))
    matches(get().challenge or "", "^Basic")
    matches(get(_basic("ann", "ann-secret")).text, "^kafka_brokers 1")


def _address(cluster: SecuredCluster, listener: str, node_id: int = 1) -> str:
    return cluster.addresses(listener).split(",")[node_id - 1]


def _ends(topic: str) -> list[str]:
    """The partitions have a leader on each node, so these take all three."""
    return [f'^kafka_topic_partition_current_offset{{partition="{n}",topic="{topic}"}} 1' for n in range(3)]


def _trusting(stores: Stores) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=stores.authority)


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _get(address: str, path: str, tls: ssl.SSLContext | None = None, login: str | None = None) -> Page:
    connection = (
        http.client.HTTPSConnection(address, context=tls, timeout=60)
        if tls
        else http.client.HTTPConnection(address, timeout=60)
    )
    try:
        connection.request("GET", path, headers={"Authorization": login} if login else {})
        response = connection.getresponse()
        return Page(response.status, response.getheader("WWW-Authenticate"), response.read().decode())
    finally:
        connection.close()
