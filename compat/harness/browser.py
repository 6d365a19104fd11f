"""Headless Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import shutil
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from harness import install
from harness.cluster import LOOPBACK, free_port
from harness.expect import Failure, eventually, expect
from harness.run import Run

_ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--hide-scrollbars",
]

# Nobody is there to pick a client certificate.
_PREFERENCES: dict[str, object] = {
    "profile.content_settings.exceptions.auto_select_certificate": {
        "https://*,*": {"setting": {"filters": [{}]}}
    }
}


def home_with_certificates(run: Run, authority: Path, identity: Path, password: str) -> Path:
    """A home folder in which Chromium trusts `authority`, and has the key of a PKCS #12 file."""
    install.debian("libnss3-tools")
    home = run.path("home")
    (home / ".pki" / "nssdb").mkdir(parents=True)
    store = ["-d", f"sql:{home}/.pki/nssdb"]
    run.spawn("certutil", "certutil", *store, "-N", "--empty-password").finish()
    run.spawn("certutil", "certutil", *store, "-A", "-n", "root", "-t", "C,,", "-i", authority).finish()
    run.spawn("pk12util", "pk12util", *store, "-i", identity, "-W", password).finish()
    return home


class Browser:
    def __init__(self, run: Run, home: Path | None = None) -> None:
        """`home` is from `home_with_certificates`."""
        if not (shutil.which("chromium") and shutil.which("chromedriver")):
            install.debian("chromium", "chromium-driver")
        port = free_port()
        run.spawn("chromedriver", "chromedriver", f"--port={port}", env={"HOME": str(home)} if home else {})
        self._url = f"http://{LOOPBACK}:{port}/session"
        self._direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        # Chromium refuses to sandbox itself as root.
        flags = [*_FLAGS, f"--user-data-dir={run.path('profile')}", *["--no-sandbox"] * (os.geteuid() == 0)]
        wanted = {
            "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": flags, "prefs": _PREFERENCES},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        session = eventually(lambda: self._call("", capabilities={"alwaysMatch": wanted}))
        self._url += f"/{session['sessionId']}"
        self.show_as(1360, 900)

    def open(self, url: str) -> None:
        self._call("/url", url=url)

    def show_as(self, width: int, height: int, scheme: str = "light") -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._devtools("Emulation.setDeviceMetricsOverride", **size)
        self._devtools(
            "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}]
        )

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._call("/execute/sync", script=f"return {expression}", args=arguments)

    def wait_for(self, text: str, within: str = "body") -> None:
        def look() -> None:
            shown = self.evaluate("document.querySelector(arguments[0])?.innerText ?? ''", within)
            expect(text in shown, f"{within} does not show {text!r}:\n{shown[:1500]}")

        eventually(look, 30)

    def click(self, label: str) -> None:
        """Clicks the last link, button, option or record whose text has `label`; a dialog's come last."""
        path = f"(//a|//button|//option|//summary)[contains(., '{label}')][last()]"
        eventually(lambda: self._call(f"{self._find('xpath', path)}/click"), 30)

    def fill(self, selector: str, text: str) -> None:
        element = eventually(lambda: self._find("css selector", selector), 30)
        self._call(f"{element}/clear")
        self._call(f"{element}/value", text=text)

    def script_errors(self) -> list[str]:
        """Exceptions and policy violations. Requests that the node refused are not among them."""
        entries = self._call("/se/log", type="browser")
        return [e["message"] for e in entries if e["level"] == "SEVERE" and e.get("source") != "network"]

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self._devtools("Page.captureScreenshot")["data"]))

    def _find(self, using: str, value: str) -> str:
        return f"/element/{self._call('/element', using=using, value=value)[_ELEMENT]}"

    def _devtools(self, command: str, **parameters: object) -> Any:
        return self._call("/goog/cdp/execute", cmd=command, params=parameters)

    def _call(self, path: str, **body: object) -> Any:
        try:
            with self._direct.open(self._url + path, json.dumps(body).encode(), timeout=120) as response:
                return json.load(response)["value"]
        except urllib.error.HTTPError as error:
            raise Failure(json.load(error)["value"]["message"]) from None
        except urllib.error.URLError as error:
            raise Failure(f"ChromeDriver does not answer: {error.reason}") from None
