"""Keys and certificates, in the stores that `keytool` and `openssl` write."""

import shlex
from pathlib import Path

from harness import install
from harness.cluster import LOOPBACK
from harness.run import Run

STORE_PASSWORD, KEY_PASSWORD = "store-password", "key-password"
# As Java prints it.
CLIENT_SUBJECT = r"1.2.840.113549.1.9.1=#1603614062,CN=Smith\, Ann,O=Test"


class Stores:
    def __init__(self, run: Run, host: str = LOOPBACK) -> None:
        install.debian("openssl")
        self._run, self._folder = run, run.path("stores")
        self._folder.mkdir()
        self.authority = str(self.file("root.crt"))
        self._certificate("root", "/CN=root", "rsa:2048")
        self._certificate("middle", "/CN=middle", "rsa:2048", "-CA root.crt -CAkey root.key")
        leaf = "-CA middle.crt -CAkey middle.key -addext basicConstraints=CA:FALSE"
        self._certificate("node", "/CN=node", "rsa:2048", f"{leaf} -addext subjectAltName=IP:{host}")
        curve = "ec -pkeyopt ec_paramgen_curve:P-256"
        self._certificate("client", "/O=Test/CN=Smith, Ann/emailAddress=a@b", curve, leaf)
        self._version_1("old", "/CN=old")

        for name, options in (("node", ""), ("node-legacy", "-legacy"), ("client", ""), ("old", "")):
            owner = name.removesuffix("-legacy")
            files = f"-inkey {owner}.key -in {owner}.crt -certfile middle.crt -out {name}.p12"
            self._call(f"openssl pkcs12 -export {options} {files} -name own -passout pass:{STORE_PASSWORD}")
        for kind, password in (("JKS", KEY_PASSWORD), ("PKCS12", STORE_PASSWORD)):
            source = f"-srckeystore node.p12 -srcstorepass {STORE_PASSWORD} -srcalias own"
            target = f"-destkeystore keytool.{kind} -deststoretype {kind} -deststorepass {STORE_PASSWORD}"
            self._call(f"keytool -importkeystore {source} {target} -destkeypass {password}")
            target = f"-keystore trust.{kind} -storetype {kind} -storepass {STORE_PASSWORD}"
            self._call(f"keytool -importcert -noprompt -alias root -file root.crt {target}")
        self._call(f"openssl pkcs8 -topk8 -in node.key -out node.pem -passout pass:{KEY_PASSWORD}")
        parts = [(self._folder / name).read_text() for name in ("node.pem", "node.crt", "middle.crt")]
        (self._folder / "node.pem").write_text("".join(parts))

        self.trust = self._store("trust", "PKCS12", "trust.PKCS12")
        self.client = self._store("key", "PKCS12", "client.p12")
        self.old_client = self._store("key", "PKCS12", "old.p12")
        # A node's settings, by the name of the listener that uses them.
        self.formats = {
            "JKS": self._node("JKS", "keytool.JKS", "trust.JKS", KEY_PASSWORD),
            "PKCS12": self._node("PKCS12", "keytool.PKCS12", "trust.PKCS12"),
            "OPENSSL": self._node("PKCS12", "node.p12", "trust.PKCS12"),
            "LEGACY": self._node("PKCS12", "node-legacy.p12", "trust.PKCS12"),
            "PEM": self._node("PEM", "node.pem", "root.crt", KEY_PASSWORD),
        }

    def file(self, name: str) -> Path:
        return self._folder / name

    def _node(self, kind: str, keys: str, trusted: str, password: str = STORE_PASSWORD) -> dict[str, str]:
        return (
            self._store("key", kind, keys)
            | self._store("trust", kind, trusted)
            | {"ssl.key.password": password}
        )

    def _store(self, role: str, kind: str, name: str) -> dict[str, str]:
        settings = {"type": kind, "location": str(self._folder / name), "password": STORE_PASSWORD}
        return {f"ssl.{role}store.{key}": value for key, value in settings.items()}

    def _certificate(self, name: str, subject: str, key: str, options: str = "") -> None:
        files = f"-keyout {name}.key -out {name}.crt"
        self._call(f"openssl req -x509 -newkey {key} -noenc -subj '{subject}' {files} {options}")

    def _version_1(self, name: str, subject: str) -> None:
        """What most guides make. OpenSSL 3.2 and later have to be asked for it."""
        self._call(f"openssl req -newkey rsa:2048 -noenc -subj {subject} -keyout {name}.key -out {name}.csr")
        signing = f"-in {name}.csr -CA root.crt -CAkey root.key -out {name}.crt"
        self._call(f"openssl x509 -req {signing}")
        if "Version: 1 " not in self._call(f"openssl x509 -text -in {name}.crt"):
            self._call(f"openssl req -x509v1 {signing}")

    def _call(self, command: str) -> str:
        name, *arguments = shlex.split(command)
        program = install.jdk_tool(name) if name == "keytool" else name
        return self._run.spawn(name, program, *arguments, cwd=self._folder).finish()
