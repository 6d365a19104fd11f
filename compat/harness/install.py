"""Installs the peers (Kafka, librdkafka's and franz-go's tests) into a cache, each on first use."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

KAFKA_VERSION = "4.4.0"
COMPAT = Path(__file__).resolve().parent.parent
ROOT = COMPAT.parent
CACHE = Path(os.environ.get("KLAMM_COMPAT_CACHE", ROOT / "target" / "compat")).resolve()

_TOOLS = "org.apache.kafka.tools."
# Each of Kafka's `bin/kafka-NAME.sh` scripts only runs a class.
TOOL_CLASSES = {
    "acls": _TOOLS + "AclCommand",
    "broker-api-versions": _TOOLS + "BrokerApiVersionsCommand",
    "cluster": _TOOLS + "ClusterTool",
    "configs": _TOOLS + "ConfigCommand",
    "console-consumer": _TOOLS + "consumer.ConsoleConsumer",
    "console-producer": _TOOLS + "ConsoleProducer",
    "consumer-groups": _TOOLS + "consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": _TOOLS + "ConsumerPerformance",
    "delete-records": _TOOLS + "DeleteRecordsCommand",
    "dump-log": _TOOLS + "DumpLogSegments",
    "e2e-latency": _TOOLS + "EndToEndLatency",
    "features": _TOOLS + "FeatureCommand",
    "get-offsets": _TOOLS + "GetOffsetShell",
    "groups": _TOOLS + "GroupsCommand",
    "leader-election": _TOOLS + "LeaderElectionCommand",
    "log-dirs": _TOOLS + "LogDirsCommand",
    "metadata-quorum": _TOOLS + "MetadataQuorumCommand",
    "producer-perf-test": _TOOLS + "ProducerPerformance",
    "reassign-partitions": _TOOLS + "reassign.ReassignPartitionsCommand",
    "replica-verification": _TOOLS + "ReplicaVerificationTool",
    "storage": "kafka.tools.StorageTool",
    "streams-application-reset": _TOOLS + "StreamsResetter",
    "topics": _TOOLS + "TopicCommand",
    "transactions": _TOOLS + "TransactionsCommand",
    "verifiable-consumer": _TOOLS + "VerifiableConsumer",
    "verifiable-producer": _TOOLS + "VerifiableProducer",
}

# The flags favour start-up over peak speed: never measure a JVM that this script started.
_RUN_CLASS = """#!/bin/sh
home=$(dirname "$(dirname "$(readlink -f "$0")")")
exec {java} -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xmx1g \\
  -XX:SharedArchiveFile="$home/classes.jsa" -Xlog:disable --enable-native-access=ALL-UNNAMED \\
  -Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \\
  $KAFKA_OPTS -cp "$home/libs/*${{CLASSPATH:+:$CLASSPATH}}" "$@"
"""


@cache
def klamm() -> Path:
    """The broker: `$KLAMM`, or a release build of this checkout."""
    if binary := os.environ.get("KLAMM"):
        return Path(binary).resolve()
    _call("cargo", "build", "--release", cwd=ROOT)
    return Path(_cargo_metadata()["target_directory"]) / "release" / "klamm"


@cache
def kafka() -> Path:
    """A folder laid out like Kafka's download, with `libs/` and `bin/`."""

    def build(home: Path) -> None:
        debian("maven")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={home / 'libs'}"]
        _call("mvn", "-q", "-B", "-f", COMPAT / "pom.xml", f"-Dkafka.version={KAFKA_VERSION}", *goal)
        _script(home / "bin" / "kafka-run-class.sh", _RUN_CLASS.format(java=shlex.quote(jdk_tool("java"))))
        for name, main in TOOL_CLASSES.items():
            text = f'#!/bin/sh\nexec "$(dirname "$0")/kafka-run-class.sh" {main} "$@"\n'
            _script(home / "bin" / f"kafka-{name}.sh", text)
        _archive_classes(home)

    return _cached(f"kafka-{KAFKA_VERSION}", build)


@cache
def java_classes() -> Path:
    """A jar of our programs in `compat/java`."""
    sources = sorted((COMPAT / "java").glob("*.java"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()

    def build(home: Path) -> None:
        lint = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "--release", "17"]
        _call(jdk_tool("javac"), *lint, "-cp", kafka() / "libs" / "*", "-d", home / "classes", *sources)
        shutil.make_archive(str(home / "compat"), "zip", home / "classes")
        (home / "compat.zip").rename(home / "compat.jar")

    return _cached(f"java-{digest[:12]}", build) / "compat.jar"


@cache
def librdkafka() -> Path:
    """librdkafka with its test runner, built from the sources inside the rdkafka-sys crate."""
    crate = next(package for package in _cargo_metadata()["packages"] if package["name"] == "rdkafka-sys")

    def build(home: Path) -> None:
        debian("g++", "make", "rapidjson-dev", "zlib1g-dev", "libzstd-dev", "libssl-dev")
        shutil.copytree(Path(crate["manifest_path"]).parent / "librdkafka", home, dirs_exist_ok=True)
        jobs = f"-j{os.cpu_count()}"
        _call("./configure", "--disable-curl", "--disable-gssapi", "--disable-debug-symbols", cwd=home)
        _call("make", jobs, "libs", cwd=home)
        _call("make", jobs, "-C", "tests", "build", cwd=home)
        # The tests would otherwise race each other to compile their Java peers.
        _call("make", "-C", "tests", "java", f"KAFKA_PATH={kafka()}", cwd=home)

    return _cached(f"librdkafka-{crate['version'].split('+')[1]}", build)


@cache
def franz_go() -> Path:
    """The test binary of franz-go's client package, at the version in `compat/franz-go/go.mod`."""
    module = COMPAT / "franz-go"
    version = re.findall(r"twmb/franz-go v(\S+)", (module / "go.mod").read_text())[0]

    def build(home: Path) -> None:
        _call("go", "test", "-c", "-o", home / "kgo.test", "github.com/twmb/franz-go/pkg/kgo", cwd=module)

    return _cached(f"franz-go-{version}", build) / "kgo.test"


def debian(*packages: str) -> None:
    """Installs the missing packages. Without apt, the user is trusted to have their equivalents."""
    if not shutil.which("apt-get"):
        return
    missing = [name for name in packages if not shutil.which(name) and not _has_package(name)]
    if missing:
        sudo = ["sudo"] if os.geteuid() else []
        _call(*sudo, "apt-get", "update", "-q")
        _call(*sudo, "apt-get", "install", "-q", "-y", "--no-install-recommends", *missing)


def jdk_tool(name: str) -> str:
    """A program of the newest JDK in `/usr/lib/jvm`, or else the one on the path."""

    def major_version(program: Path) -> int:
        release = (program.parent.parent / "release").read_text()
        return int(re.findall(r'JAVA_VERSION="(\d+)', release)[0])

    programs = [javac.with_name(name) for javac in Path("/usr/lib/jvm").glob("*/bin/javac")]
    return str(max(programs, key=major_version)) if programs else name


def _archive_classes(home: Path) -> None:
    """Halves a tool's start-up time with an archive of parsed classes."""
    names: list[str] = []
    for pattern in (
        "kafka-clients-*",
        "kafka-tools-*",
        "jopt-*",
        "argparse4j-*",
        "slf4j-*",
        "jackson-core-*",
    ):
        for jar in (home / "libs").glob(pattern):
            with zipfile.ZipFile(jar) as archive:
                names += [
                    name.removesuffix(".class") for name in archive.namelist() if name.endswith(".class")
                ]
    java = Path(shutil.which(jdk_tool("java")) or "java").resolve()
    listed = home / "classes.txt"
    listed.write_text((java.parent.parent / "lib" / "classlist").read_text() + "\n".join(names) + "\n")
    files = [f"-XX:SharedClassListFile={listed}", f"-XX:SharedArchiveFile={home / 'classes.jsa'}"]
    _call(java, "-Xshare:dump", *files, "-cp", home / "libs" / "*")


def _cached(name: str, build: Callable[[Path], None]) -> Path:
    home = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / ".complete").exists():
            print(f"installing {name} into {CACHE}", file=sys.stderr)
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            build(home)
            (home / ".complete").touch()
    return home


@cache
def _cargo_metadata() -> dict[str, Any]:
    host = re.findall(r"host: (\S+)", _call("rustc", "-vV", cwd=ROOT))[0]
    return dict(
        json.loads(_call("cargo", "metadata", "--format-version=1", "--filter-platform", host, cwd=ROOT))
    )


def _has_package(name: str) -> bool:
    status = subprocess.run(["dpkg-query", "-W", "-f=${Status}", name], capture_output=True, text=True)
    return "ok installed" in status.stdout


def _script(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def _call(*command: str | Path, cwd: Path | None = None) -> str:
    words = [str(word) for word in command]
    if "/" not in words[0] and not shutil.which(words[0]):
        sys.exit(f"{words[0]} is not on the path; install it and try again")
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout
