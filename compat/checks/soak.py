"""Half an hour of random kills under a light load. Nothing acknowledged may be lost, and the node that is
never killed must not grow.
"""

import os
import random
import time
from statistics import median

from checks.faults import Load, replicas_hold_the_same_bytes
from harness.cluster import Cluster
from harness.expect import expect
from harness.run import Run
from harness.tools import Tools

_SECONDS = 60 * float(os.environ.get("KLAMM_SOAK_MINUTES", 30))
_RECORDS_PER_SECOND = 50
_SLACK_KIB, _SLACK_DESCRIPTORS = 8 << 10, 8


def check(run: Run) -> None:
    cluster, choose = Cluster(run, 3), random.Random(run.seed)
    witness, *victims = cluster.nodes
    load = Load(cluster, "soak", _RECORDS_PER_SECOND)
    # A consumer group keeps the coordinators at work.
    Tools(cluster).spawn("console-consumer --topic soak --group soak --from-beginning")
    samples: list[tuple[int, int]] = []
    kills, deadline = 0, time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        load.recover()
        assert witness.process
        samples.append(witness.process.usage())
        killed = choose.sample(victims, choose.choice([1, 1, 2]))
        for node in killed:
            node.kill()
            time.sleep(choose.uniform(0, 3))
        kills += len(killed)
        cluster.start(*killed)
    load.recover()
    print(f"        {kills} kills; KiB and descriptors of node {witness.id}: {samples}")
    run.named_case("nothing_is_lost", load.verify)
    run.case(memory_and_descriptors_stay_flat, samples)
    run.case(replicas_hold_the_same_bytes, cluster, [load.topic])


def memory_and_descriptors_stay_flat(samples: list[tuple[int, int]]) -> None:
    """Compares the last quarter with the second, since caches fill during the first."""
    quarter = len(samples) // 4
    expect(quarter, "too few samples")
    for column, name, slack in ((0, "KiB", _SLACK_KIB), (1, "descriptors", _SLACK_DESCRIPTORS)):
        values = [sample[column] for sample in samples]
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        expect(late <= early + slack, f"{name} grew from {early} to {late}")
