"""A node on a small ext4 or tmpfs file system that fills up, by its own writes or by someone else's."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from checks.exhaustion import fetch, produce
from harness.cluster import Cluster, Node
from harness.expect import equal, eventually, expect
from harness.records import Record, batch, decode
from harness.run import Run

_SIZE = 64 << 20
_REQUEST_TIMED_OUT, _STORAGE_ERROR = 7, 56
_BATCH = batch(Record(bytes(100_000)))


def check(run: Run) -> None:
    expect(os.geteuid() == 0, "mounting a file system takes root")
    for kind in ("ext4", "tmpfs"):
        for case in (filled_by_producers, filled_by_someone_else, freed_by_a_deletion):
            run.named_case(f"{case.__name__}_{kind}", partial(case, run, kind))


def filled_by_producers(run: Run, kind: str) -> None:
    with _small_node(run, kind) as (cluster, disk):
        node = cluster.nodes[0]
        written = _write_until_refused(node, "bulk")
        expect(written * len(_BATCH) > 0.6 * shutil.disk_usage(disk).total, f"only {written} batches fit")
        _expect_records(node, "bulk", written)
        node.kill()
        cluster.start(node)
        _expect_records(node, "bulk", written)
        reply = node.call("DeleteTopics", 5, TopicNames=["bulk"], TimeoutMs=30_000)
        equal(reply["Responses"][0]["ErrorCode"], 0, "error code of the deletion")
        _wait_until_writable(node)


def filled_by_someone_else(run: Run, kind: str) -> None:
    with _small_node(run, kind) as (cluster, disk):
        node, ballast = cluster.nodes[0], disk / "ballast"
        _wait_until_writable(node)
        for restart in (False, True):
            _fill(ballast)
            written = _write_until_refused(node, "bulk" if restart else "other")
            if restart:
                node.kill()
                cluster.start(node)
            _expect_records(node, "kept", 1)
            ballast.unlink()
            _wait_until_writable(node)
            _expect_records(node, "bulk" if restart else "other", written)


def freed_by_a_deletion(run: Run, kind: str) -> None:
    """Someone else takes every byte, also those that the node gives up. Metadata must still change."""
    with _small_node(run, kind) as (cluster, disk):
        node, ballast = cluster.nodes[0], disk / "ballast"
        with node.connect() as connection:
            for _ in range(200):
                equal(produce(connection, "bulk", _BATCH), {0}, "error codes")
        _fill(ballast)
        _write_until_refused(node, "other")
        node.kill()
        _fill(ballast)
        cluster.start(node)
        _fill(ballast)
        # Several blocks of the metadata log.
        for number in range(20):
            cluster.create_topic(f"{number:0240}")
        reply = node.call("DeleteTopics", 5, TopicNames=["bulk"], TimeoutMs=30_000)
        equal(reply["Responses"][0]["ErrorCode"], 0, "error code of the deletion")
        _wait_until_writable(node)


def _fill(ballast: Path) -> None:
    # ext4 finds a little more room once it has allocated what was written.
    for size in (4096, 1024, 1):
        with suppress(OSError), ballast.open("ab", buffering=0) as file:
            os.fsync(file.fileno())
            while file.write(bytes(size)):
                pass


@contextmanager
def _small_node(run: Run, kind: str) -> Iterator[tuple[Cluster, Path]]:
    disk, image = run.path("disk"), run.path("disk.img")
    disk.mkdir()
    if kind == "ext4":
        run.spawn("mkfs", "mkfs.ext4", "-q", "-m", 0, image, f"{_SIZE >> 10}k").finish()
    source = ["-o", "loop", image] if kind == "ext4" else ["-t", "tmpfs", "-o", f"size={_SIZE}", "tmpfs"]
    run.spawn("mount", "mount", *source, disk).finish()
    try:
        cluster = Cluster(run, 1, {"log.dirs": disk / "data"})
        for topic in ("bulk", "kept", "other"):
            cluster.create_topic(topic)
        yield cluster, disk
        cluster.stop()
    finally:
        run.spawn("umount", "umount", "--lazy", disk).finish()


def _write_until_refused(node: Node, topic: str) -> int:
    """A write that was taken just before someone else filled the disk times out. The next is refused."""
    written = 0
    with node.connect() as connection:
        while (codes := produce(connection, topic, _BATCH)) == {0}:
            written += 1
        if codes == {_REQUEST_TIMED_OUT}:
            codes = produce(connection, topic, _BATCH)
    equal(codes, {_STORAGE_ERROR}, "error codes on a full disk")
    return written


def _wait_until_writable(node: Node) -> None:
    def writable() -> None:
        with node.connect() as connection:
            equal(produce(connection, "kept", _BATCH), {0}, "error codes")

    eventually(writable)


def _expect_records(node: Node, topic: str, count: int) -> None:
    """Reads the first and the last of `count` records."""

    def readable(offset: int) -> None:
        partition = node.call("Fetch", 12, **fetch(topic, [0], offset, MaxBytes=1))["Responses"][0][
            "Partitions"
        ][0]
        equal((partition["ErrorCode"], len(decode(partition["Records"] or b""))), (0, 1), f"reading {offset}")

    for offset in (0, count - 1) if count else ():
        eventually(partial(readable, offset))
