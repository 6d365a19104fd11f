"""The command line of `compat/run`: which checks exist, and running them in turn."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import security
from checks import (
    command_line,
    connect,
    console,
    differential,
    exhaustion,
    faults,
    full_disk,
    http_access,
    operations,
    package,
    soak,
    streams,
    suites,
    takeover,
    tools,
    walkthrough,
)
from harness import install
from harness.run import Run, Tally, describe
from security import refusals

CHECKS: dict[str, Callable[[Run], None]] = {
    "walkthrough": walkthrough.one_node,
    "walkthrough-cluster": walkthrough.three_nodes,
    "tools": tools.check,
    "operations": operations.check,
    "cli": command_line.check,
    "console": console.check,
    "http-secured": http_access.secured,
    "http-remote": http_access.remote,
    "differential": differential.check,
    "franz-go": suites.franz_go,
    "librdkafka-classic": suites.librdkafka_classic,
    "librdkafka-consumer": suites.librdkafka_consumer,
    "librdkafka-acls": suites.librdkafka_acls,
    "security": security.one_node,
    "security-cluster": security.three_nodes,
    "refusals": refusals.check,
    "import": takeover.one_node,
    "import-cluster": takeover.three_nodes,
    "streams": streams.check,
    "connect": connect.check,
    "faults": faults.processes,
    "network-partition": faults.network_partition,
    "package": package.from_archive,
    "install-git": package.from_git,
    "memory": exhaustion.memory,
    "descriptors": exhaustion.descriptors,
    "full-disk": full_disk.check,
    "soak": soak.check,
}
QUICK = ["walkthrough", "walkthrough-cluster", "tools", "operations", "cli", "import"]
GROUPS = {"quick": QUICK, "all": list(CHECKS)}


def main() -> int:
    options = _parse()
    if options.checks == ["install-kafka"]:
        print(install.kafka())
        return 0
    # Unwind on SIGTERM too, so that no broker outlives the run.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    scratch = Path(tempfile.mkdtemp(prefix="klamm-compat-"))
    tally = Tally()
    for name in dict.fromkeys(name for word in options.checks for name in GROUPS.get(word, [word])):
        failures, started = len(tally.failed), time.monotonic()
        run = Run(name, options.target, scratch / name, options.only, options.seed, tally)
        try:
            with run:
                CHECKS[name](run)
        except Exception as error:
            run.report("as a whole", time.monotonic() - started, describe(error))
        if len(tally.failed) == failures:
            shutil.rmtree(run.folder)
    if tally.failed:
        print("\nFailed:", *tally.failed, sep="\n  ")
        print(f"Their logs and data are in {scratch}")
    else:
        scratch.rmdir()
    print(f"{tally.passed} passed, {len(tally.failed)} failed")
    return 0 if tally.passed and not tally.failed else 1


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="compat/run",
        description="Runs Kafka's own tools and clients against Klamm, or against Kafka to check the checks.",
        epilog="KLAMM names the broker binary (default: a release build of this checkout). "
        "KLAMM_COMPAT_CACHE names the folder for downloads and builds (default: target/compat).",
    )
    parser.add_argument(
        "checks",
        nargs="*",
        default=["quick"],
        metavar="CHECK",
        help=f"{', '.join(CHECKS)}; quick (the default: {', '.join(QUICK)}); all; "
        "or install-kafka, which prints the folder that holds Kafka's libs/ and bin/",
    )
    parser.add_argument("--target", choices=["klamm", "kafka"], default="klamm")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose names match")
    parser.add_argument(
        "--seed", type=int, default=1, help="seed of the differential check's random requests"
    )
    options = parser.parse_args()
    unknown = [name for name in options.checks if name not in CHECKS and name not in GROUPS]
    if unknown and options.checks != ["install-kafka"]:
        parser.error(f"unknown check {unknown[0]}")
    return options
