"""An OAuth identity provider on loopback: it publishes one RSA key and signs tokens for any client."""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.cluster import LOOPBACK
from harness.run import Run
from security.stores import Stores


class IdentityProvider:
    def __init__(self, run: Run, stores: Stores) -> None:
        self._key = str(run.path("issuer.key"))
        _openssl("genrsa", "-out", self._key, "2048")
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.answer({"keys": [provider._public_key()]})

            def do_POST(self) -> None:
                self.rfile.read(int(self.headers["Content-Length"]))
                client = base64.b64decode(self.headers["Authorization"].split()[1]).decode().split(":")[0]
                self.answer({"access_token": provider.token(client)})

            def answer(self, value: object) -> None:
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                # A client may exit while it logs in to a second broker.
                with suppress(ConnectionError):
                    self.wfile.write(json.dumps(value).encode())

            def log_message(self, *_: object) -> None:
                """Keeps the report free of one line per request."""

        plain, secure = (ThreadingHTTPServer((LOOPBACK, 0), Handler) for _ in range(2))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(stores.file("node.pem"), stores.file("node.key"))
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        for server in (plain, secure):
            threading.Thread(target=server.serve_forever, daemon=True).start()
            run.callback(server.shutdown)
        self._url = f"http://{LOOPBACK}:{plain.server_port}"
        self.token_url, self.keys_url = f"{self._url}/token", f"https://{LOOPBACK}:{secure.server_port}/keys"

    def broker_settings(self) -> dict[str, str]:
        return {
            "sasl.oauthbearer.jwks.endpoint.url": self.keys_url,
            "sasl.oauthbearer.expected.issuer": self._url,
            "sasl.oauthbearer.expected.audience": "kafka",
        }

    def _public_key(self) -> dict[str, str]:
        modulus = _openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().split("=")[1]
        return {"kty": "RSA", "kid": "one", "use": "sig", "n": _encode(bytes.fromhex(modulus)), "e": "AQAB"}

    def token(self, user: str, lifetime: int = 3600) -> str:
        now = int(time.time())
        claims = {"sub": user, "iss": self._url, "aud": "kafka", "iat": now, "exp": now + lifetime}
        body = ".".join(
            _encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "one"}, claims)
        )
        return f"{body}.{_encode(_openssl('dgst', '-sha256', '-sign', self._key, stdin=body))}"


def _openssl(*arguments: str, stdin: str = "") -> bytes:
    return subprocess.run(
        ["openssl", *arguments], input=stdin.encode(), capture_output=True, check=True
    ).stdout


def _encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
