"""The web console in headless Chromium, on three nodes with live traffic.

Set KLAMM_SCREENSHOTS to a folder to keep a picture of each page.
"""

import json
import math
import os
import random
import threading
import time
from pathlib import Path

from harness import install
from harness.browser import Browser
from harness.cluster import Cluster
from harness.expect import equal, expect, wait_until
from harness.run import Run

MARKUP = "<img src=x onerror=document.title='taken'>"
TOPICS = {"orders": 12, "payments": 6, "page-views": 24, "inventory": 3}
READERS = {"billing": "orders", "fraud-check": "payments"}


class Console:
    def __init__(self, run: Run) -> None:
        self.run, self.cluster, self.browser = run, Cluster(run, 3), Browser(run)
        self.home = f"http://{self.cluster.node(1).address}/"
        self.command = [install.klamm()]

    def klamm(self, *words: str, stdin: str = "") -> str:
        return self.run.spawn(
            "klamm", *self.command, *words, "-b", self.cluster.bootstrap, stdin=stdin
        ).finish()

    def go(self, page: str) -> None:
        self.browser.open(f"{self.home}#/{page}")


def picture(browser: Browser, name: str) -> None:
    if folder := os.environ.get("KLAMM_SCREENSHOTS"):
        browser.screenshot(Path(folder) / f"{name}.png")


def check(run: Run) -> None:
    expect(run.target == "klamm", "Kafka has no console")
    console = Console(run)
    for topic, partitions in TOPICS.items():
        console.cluster.create_topic(topic, partitions)
    for case in (
        shows_live_traffic,
        creates_sends_and_browses,
        resets_a_group,
        stays_quick,
        follows_through_an_outage,
        shows_a_lost_node,
    ):
        run.case(case, console)
    run.named_case("no_script_errors", lambda: equal(console.browser.script_errors(), []))


def shows_live_traffic(console: Console) -> None:
    browser, stop = console.browser, threading.Event()
    for group, topic in READERS.items():
        words = ["consume", topic, "-f", "-g", group, "-b", console.cluster.bootstrap]
        console.run.spawn(group, *console.command, *words)
    console.klamm("group", "reset", "analytics", "-t", "page-views", "--to", "start")
    traffic = threading.Thread(target=_trade, args=(console, stop))
    traffic.start()
    try:
        console.go("")
        browser.wait_for("3 of 3")
        points = 17 if "KLAMM_SCREENSHOTS" in os.environ else 3
        plotted = "document.querySelector('.chart.rate polyline')?.points.length ?? 0"
        wait_until(lambda: browser.evaluate(plotted) >= points, "a plot of the throughput", 120)
        rate = browser.evaluate("document.querySelectorAll('.figure strong')[2].textContent")
        expect(rate not in ("0", "–"), f"the throughput reads {rate}")
        picture(console.browser, "console")
        browser.click("orders")
        browser.click("customer")
        browser.wait_for('"total": ', "details[open]")
        picture(console.browser, "records")
        browser.click("Live")
        browser.wait_for("customer", ".records")
        browser.wait_for("Following")
        console.go("groups/billing")
        browser.wait_for("Stable")
        browser.show_as(1360, 900, "dark")
        picture(console.browser, "group-dark")
        browser.show_as(1360, 900)
    finally:
        stop.set()
        traffic.join()


def _trade(console: Console, stop: threading.Event) -> None:
    """Writes orders and the like, at a rate that swells and ebbs."""
    dice, started = random.Random(1), time.monotonic()
    while not stop.is_set():
        swell = 1.2 + 0.5 * math.sin((time.monotonic() - started) / 4)
        for topic, partitions in TOPICS.items():
            orders = [
                {
                    "id": dice.randrange(10**6),
                    "customer": f"c-{dice.randrange(900)}",
                    "total": dice.randrange(9999) / 100,
                }
                for _ in range(round(partitions * 8 * swell))
            ]
            lines = [json.dumps({"key": order["customer"], "value": json.dumps(order)}) for order in orders]
            console.klamm("produce", topic, "--json", stdin="\n".join(lines))
        stop.wait(0.1)


def creates_sends_and_browses(console: Console) -> None:
    browser = console.browser
    console.go("topics")
    browser.click("Create topic")
    browser.fill("dialog [name=name]", "not valid")
    browser.click("Create")
    browser.wait_for("not valid", "dialog .notice")
    picture(console.browser, "create")
    browser.fill("dialog [name=name]", "notes")
    browser.fill("dialog [name=partitions]", "1")
    browser.click("Create")
    browser.wait_for("notes", "h1")

    browser.click("Send a record")
    browser.fill("dialog [name=key]", MARKUP)
    browser.fill("dialog [name=value]", '{"big":9007199254740993,"text":"<b>笔记</b>"}')
    browser.fill("dialog [name=headers]", f"<i>trace={MARKUP.replace('=', ':')}")
    browser.click("Send")
    browser.click("笔记")
    for text in ('"big": 9007199254740993', "<b>笔记</b>", "Header <i>trace", MARKUP):
        browser.wait_for(text, "details[open]")
    equal(browser.evaluate("document.querySelectorAll('main img, main b, main i').length"), 0, "markup")

    console.klamm(
        "produce", "notes", "--json", stdin='{"value": {"base64": "/wBLbGFtbQ=="}}\n{"value": "needle"}'
    )
    browser.click("From offset or time")
    browser.fill("[name=at]", "1")
    browser.click("Show")
    browser.wait_for("2 records")
    browser.click("7 bytes")
    browser.wait_for("..Klamm", "details[open]")
    browser.fill("[name=search]", "NEEDLE")
    browser.click("Show")
    browser.wait_for("1 of 2 records match")


def resets_a_group(console: Console) -> None:
    browser = console.browser
    console.klamm("produce", "inventory", stdin="one")
    console.klamm("group", "reset", MARKUP, "-t", "inventory", "--to", "start")

    def lag() -> int:
        return int(json.loads(console.klamm("group", "lag", MARKUP, "--json"))["lag"])

    console.go("groups")
    browser.click("<img src=x")
    browser.wait_for(MARKUP, "h1")
    browser.click("Reset offsets")
    browser.fill("dialog [name=to]", "end")
    browser.click("Preview")
    browser.wait_for("Reset 3 partitions", "dialog")
    picture(console.browser, "reset")
    expect(lag() > 0, "the preview moved the group")
    browser.click("Reset 3 partitions")
    wait_until(lambda: lag() == 0, "the reset")


def stays_quick(console: Console) -> None:
    """With 10,000 partitions the document still holds only one page of them."""
    browser = console.browser
    console.klamm("topic", "create", "wide", "--partitions", "10000", "--replication-factor", "1")
    console.go("topics/wide")
    browser.wait_for("0 records")
    browser.click("Partitions")
    browser.wait_for("1–25 of 10,000")
    picture(browser, "wide")
    browser.click("Next")
    browser.wait_for("26–50 of 10,000")
    elements = browser.evaluate("document.querySelectorAll('*').length")
    expect(elements < 1000, f"the page has {elements} elements")
    console.klamm("topic", "delete", "wide")


def follows_through_an_outage(console: Console) -> None:
    browser, node = console.browser, console.cluster.node(3)
    console.klamm("topic", "create", "single", "-p", "3", "-r", "1")
    for partition in "012":
        console.klamm("produce", "single", "--partition", partition, stdin="stale\n")
    console.go("topics/single")
    browser.wait_for("stale", ".records")
    browser.click("Live")
    browser.wait_for("Following: 0 records")
    node.stop()
    browser.wait_for("Following: 0 records. Offline partitions: ")
    console.cluster.start(node)
    for partition in "012":
        console.klamm("produce", "single", "--partition", partition, stdin=f"fresh-{partition}\n")
        browser.wait_for(f"fresh-{partition}", ".records")
    browser.wait_for("Following: 3 records")


def shows_a_lost_node(console: Console) -> None:
    console.cluster.node(3).kill()
    console.go("")
    console.browser.wait_for("2 of 3")
    console.go("topics/orders")
    console.browser.wait_for("12 under-replicated")
    console.browser.click("Partitions")
    console.browser.wait_for("2 of 3", "table")
    picture(console.browser, "lost-node")
