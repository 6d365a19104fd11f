"""The request sequences. They assert nothing themselves: Kafka's replies are the expectation."""

from checks.differential.scenarios import (
    classic_groups,
    cluster,
    configs,
    consumer_groups,
    fetch,
    offsets,
    produce,
    security,
    topics,
    transactions,
    walks,
)

__all__ = [
    "classic_groups",
    "cluster",
    "configs",
    "consumer_groups",
    "fetch",
    "offsets",
    "produce",
    "security",
    "topics",
    "transactions",
    "walks",
]
