"""Every mode of Kafka's admin, performance and verifiable tools, on three nodes with two disks each."""

from checks.tools import clients, configs, groups, logs, topics, transactions
from harness.cluster import Cluster
from harness.run import Run
from harness.tools import ResidentTools


def check(run: Run) -> None:
    settings = {
        "log.cleaner.backoff.ms": 500,
        "log.initial.task.delay.ms": 500,
        "log.retention.check.interval.ms": 500,
    }
    tools = ResidentTools(Cluster(run, 3, settings, log_dirs=2))
    for module in (topics, configs, groups, logs, transactions, clients):
        for case in module.CASES:
            run.case(case, tools)
