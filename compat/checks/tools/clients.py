"""The tools that ask what the brokers offer, and the performance and verifiable clients."""

import json

from harness.expect import equal, matches
from harness.tools import Tools


def features_describe(tools: Tools) -> None:
    levels = {"group.version": "1", "transaction.version": "2", "metadata.version": r"4\.4-IV\d"}
    patterns = [rf"Feature: {name}\s.*FinalizedVersionLevel: {level}\s" for name, level in levels.items()]
    matches(tools("features describe"), *patterns)


def broker_api_versions(tools: Tools) -> None:
    brokers = [rf"^{node.address} \(id: {node.id} " for node in tools.cluster.nodes]
    apis = [r"Produce\(0\): 0 to 13 \[usable: 13\]", r"Fetch\(1\): 4 to 18 \[usable: 18\]"]
    matches(tools("broker-api-versions"), *brokers, *apis)
    matches(tools("cluster api-versions"), *brokers, *apis)


def perf_tests_with_every_codec(tools: Tools) -> None:
    tools.cluster.create_topic("perf", 4)
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        options = f"--record-size 100 --throughput -1 --command-property compression.type={codec}"
        matches(tools(f"producer-perf-test --topic perf --num-records 4000 {options}"), "^4000 records sent")
    heading, figures = tools(
        "consumer-perf-test --topic perf --num-records 20000 --timeout 60000"
    ).splitlines()[-2:]
    equal(dict(zip(heading.split(", "), figures.split(", "), strict=True))["data.consumed.in.nMsg"], "20000")


def end_to_end_latency(tools: Tools) -> None:
    options = "--topic latency --num-records 50 --producer-acks all --record-size 100"
    tools.cluster.create_topic("latency")
    matches(tools(f"e2e-latency {options}"), "^Percentiles: 50th")


def verifiable_producer_and_consumers(tools: Tools) -> None:
    tools.cluster.create_topic("verified", 3)
    producer = tools.spawn("verifiable-producer --topic verified --max-messages 300 --repeating-keys 7")
    sent = _events(producer.finish(), "producer_send_success")
    equal(len(sent), 300, "acknowledged records")
    for protocol in ("classic", "consumer", "consumer --group-remote-assignor range"):
        group = f"--group-id 'verify {protocol}' --group-protocol {protocol}"
        output = tools.spawn(
            f"verifiable-consumer --topic verified --max-messages 300 --verbose {group}"
        ).finish()
        equal(_events(output, "record_data"), sent, f"records read with {protocol}")
        matches(output, '"name":"offsets_committed".*"success":true')


def _events(output: str, name: str) -> list[tuple[int, int, str]]:
    events = (json.loads(line) for line in output.splitlines())
    return sorted(
        (event["partition"], event["offset"], event["value"]) for event in events if event["name"] == name
    )


CASES = [
    features_describe,
    broker_api_versions,
    perf_tests_with_every_codec,
    end_to_end_latency,
    verifiable_producer_and_consumers,
]
