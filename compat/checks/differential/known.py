"""Where Klamm answers differently on purpose. `docs/compatibility.md` gives the reason for each title."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from checks.differential.session import Exchange
from harness.records import TIME


@dataclass
class Difference:
    scenario: str
    exchange: Exchange
    path: str
    kafka: Any
    klamm: Any


@dataclass(frozen=True)
class Known:
    title: str
    # Matches all of "Api path".
    where: str
    when: Callable[[Difference], object]

    def covers(self, difference: Difference) -> bool:
        return bool(
            re.fullmatch(self.where, f"{difference.exchange.api} {difference.path}") and self.when(difference)
        )


def _values(kafka: object, klamm: object) -> Callable[[Difference], bool]:
    return lambda difference: (difference.kafka, difference.klamm) == (kafka, klamm)


def _kafka_refused(difference: Difference) -> bool:
    """Whether the item that holds the differing field has an error code."""
    return bool(difference.exchange.reply.get(difference.path.rpartition(".")[0] + ".ErrorCode"))


_ONLY_IN_KAFKA = _values("<item>", "<absent>")
# Delegation tokens (38-41), UpdateFeatures (57), and share and streams groups.
_UNSERVED_APIS = "3[89]|4[01]|57|7[6-9]|8[3-9]|9[0-3]"
_FEATURES = r"(metadata|group|kraft|transaction|eligible.leader.replicas)\.version"

KNOWN = [
    Known("Requests not served", rf"ApiVersions ApiKeys\[({_UNSERVED_APIS})\]", _ONLY_IN_KAFKA),
    Known("Requests not served", r"ApiVersions \w+Features\[(share|streams).version\]", _ONLY_IN_KAFKA),
    Known(
        "Feature levels",
        rf"ApiVersions SupportedFeatures\[{_FEATURES}\].MinVersion",
        lambda d: d.klamm == d.exchange.reply[d.path.replace("MinVersion", "MaxVersion")],
    ),
    Known(
        "Feature levels",
        rf"ApiVersions SupportedFeatures\[{_FEATURES}\]",
        lambda d: d.exchange.version == 3 and d.kafka == "<absent>",
    ),
    Known("Feature levels", "ApiVersions FinalizedFeaturesEpoch", _values("<position>", 0)),
    Known("Broker loggers", r"ListConfigResources ConfigResources\[8 1\]", _ONLY_IN_KAFKA),
    Known(
        "Auto-created topics",
        r"Metadata Topics\[automatic\].*",
        lambda d: d.exchange.reply["Topics[automatic].ErrorCode"] == 3,
    ),
    Known(
        "UNKNOWN_SERVER_ERROR",
        r"(Produce|IncrementalAlterConfigs) .*\.ErrorCode",
        lambda d: d.kafka == -1 and d.klamm > 0,
    ),
    Known(
        "Details beside an error",
        r"Produce .*\.LogStartOffset",
        lambda d: _kafka_refused(d) and d.klamm == -1,
    ),
    Known(
        "Details beside an error",
        r"Fetch .*\.AbortedTransactions",
        lambda d: _kafka_refused(d) and d.klamm is None,
    ),
    Known(
        "A partition named twice in ListOffsets",
        r"ListOffsets .*Partitions\[0\+\]",
        _values("<absent>", "<item>"),
    ),
    Known(
        "A fetch session without partitions",
        "Fetch SessionId",
        lambda d: d.exchange.request.get("SessionEpoch") == 0 and not d.exchange.request["Topics"],
    ),
    Known(
        "A deleted topic in a fetch session",
        r"Fetch .*\.ErrorCode",
        lambda d: (d.kafka, d.klamm) == (3, 100) and "SessionId" in d.exchange.request,
    ),
    Known("A fetch from an unknown replica", r"Fetch .*", lambda d: d.exchange.request.get("ReplicaId") == 7),
    Known(
        "The source of `min.insync.replicas`",
        r"(DescribeConfigs|CreateTopics) .*Configs\[min.insync.replicas\].(ConfigSource|Synonyms\[\d\])",
        lambda d: (d.kafka, d.klamm) in ((3, 5), ("<item>", "<absent>")),
    ),
    Known(
        "Synonyms of `node.id`", r"DescribeConfigs .*\[node.id\].Synonyms\[1\]", _values("<absent>", "<item>")
    ),
    Known(
        "The largest timestamp after DeleteRecords",
        r"ListOffsets .*\.(Offset|Timestamp)",
        lambda d: (d.kafka, d.klamm) in ((4, 8), (TIME + 90, TIME + 70)),
    ),
    Known(
        "Offset deltas out of order",
        r"Produce .*\.(ErrorCode|BaseOffset|LogStartOffset)",
        lambda d: d.scenario == "produce_offset_deltas_out_of_order" and (d.kafka, d.klamm) == (-1, 0),
    ),
    Known("Two mistakes in AlterReplicaLogDirs", r"AlterReplicaLogDirs .*\[5\].ErrorCode", _values(57, 3)),
]
