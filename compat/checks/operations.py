"""Operating a cluster with Kafka's tools: reassignment, elections, the quorum, brokers coming and going."""

import json
import re

from harness.cluster import Cluster
from harness.expect import equal, eventually, expect, lacks, matches, wait_until
from harness.run import Run
from harness.tools import ResidentTools, Tools, table


def check(run: Run) -> None:
    tools = ResidentTools(Cluster(run, 3, {"auto.leader.rebalance.enable": "false"}, dynamic_quorum=True))
    run.case(cluster_id_and_endpoints, tools)
    run.case(metadata_quorum_describe, tools)
    run.case(replica_verification, tools)
    run.case(reassign_changes_replicas_and_factor, tools)
    run.case(reassign_throttled_then_cancelled, tools)
    run.case(preferred_election_after_a_restart, tools)
    run.case(unclean_election_only_on_request, tools)
    run.case(a_broker_joins_takes_replicas_and_is_unregistered, tools)
    run.case(metadata_quorum_remove_and_add_a_voter, tools)


def cluster_id_and_endpoints(tools: Tools) -> None:
    cluster_id = tools.cluster.nodes[0].call("Metadata", 12, Topics=[])["ClusterId"]
    equal(tools("cluster cluster-id").strip(), f"Cluster ID: {cluster_id}")
    brokers = table(tools("cluster list-endpoints"), "ID")
    equal(
        sorted(f"{row['HOST']}:{row['PORT']}" for row in brokers), sorted(tools.cluster.bootstrap.split(","))
    )
    via_controller = f"--bootstrap-controller {tools.cluster.nodes[0].controller_address}"
    equal(tools(f"cluster cluster-id {via_controller}").strip(), f"Cluster ID: {cluster_id}")
    ports = sorted(int(row["PORT"]) for row in table(tools(f"cluster list-endpoints {via_controller}"), "ID"))
    equal(ports, sorted(node.controller_port for node in tools.cluster.nodes), "controller ports")


def metadata_quorum_describe(tools: Tools) -> None:
    voters = [
        rf'CurrentVoters:.*"id": {node.id},[^}}]*{node.controller_address}' for node in tools.cluster.nodes
    ]
    for via in ("", f"--bootstrap-controller {tools.cluster.nodes[1].controller_address}"):
        status = tools(f"metadata-quorum {via} describe --status")
        matches(status, r"LeaderId:\s+[123]$", r"HighWatermark:\s+[1-9]", *voters)

    def caught_up() -> None:
        rows = table(tools("metadata-quorum describe --replication"), "NodeId")
        states = sorted((row["Status"], row["Lag"]) for row in rows)
        equal(states, [("Follower", "0"), ("Follower", "0"), ("Leader", "0")], "voters")

    eventually(caught_up, 20)
    matches(tools("metadata-quorum describe --replication --human-readable"), r"\d+ ms ago")


def replica_verification(tools: Tools) -> None:
    tools.cluster.create_topic("verified", 3)
    tools("producer-perf-test --topic verified --num-records 5000 --record-size 100 --throughput -1")
    verifier = tools.spawn(
        "replica-verification --topics-include verified --time -2 --report-interval-ms 200"
    )
    eventually(lambda: matches(verifier.output(), "max lag is 0 for partition .* among 3 partitions"))
    verifier.terminate()
    lacks(verifier.output(), "doesn't match")


def reassign_changes_replicas_and_factor(tools: Tools) -> None:
    tools("topics --create --topic shifted --replica-assignment 1")
    tools.produce("shifted", range(100))
    for replicas in ([2], [2, 3, 1], [3, 1]):
        _reassign(tools, "shifted", replicas)
        equal(len(tools.read_all("shifted")), 100, f"records on {replicas}")
    wait_until(lambda: not list(tools.cluster.node(2).folder.glob("*/shifted-0")), "node 2 drops its copy")
    refused = tools.failure(f"{_plan(tools, 'shifted', [1])} --execute --disallow-replication-factor-change")
    matches(refused, "(?i)replication factor")
    topics = tools.run.file("topics.json", json.dumps({"version": 1, "topics": [{"topic": "shifted"}]}))
    proposal = tools(f"reassign-partitions --generate --topics-to-move-json-file {topics} --broker-list 1,2")
    equal(
        sorted(json.loads(proposal.splitlines()[-1])["partitions"][0]["replicas"]),
        [1, 2],
        "proposed replicas",
    )


def reassign_throttled_then_cancelled(tools: Tools) -> None:
    tools("topics --create --topic heavy --replica-assignment 1")
    tools("producer-perf-test --topic heavy --num-records 3000 --record-size 10000 --throughput -1")
    plan = _plan(tools, "heavy", [2])
    tools(f"{plan} --execute --throttle 20000")
    eventually(
        lambda: matches(tools("configs --describe --broker 1"), "leader.replication.throttled.rate=20000")
    )

    # Unthrottled, the copy takes a fraction of the time that this idle reader waits.
    tools.spawn("console-consumer --topic heavy --partition 0 --offset latest --timeout-ms 3000").finish()
    matches(tools("reassign-partitions --list"), "heavy-0: replicas: 2,1. adding: 2. removing: 1.")
    matches(tools("topics --describe --topic heavy"), r"Adding Replicas: 2\s+Removing Replicas: 1")
    matches(tools(f"{plan} --verify"), "still in progress")
    matches(tools(f"{plan} --cancel"), "Successfully cancelled partition reassignment for: heavy-0")
    eventually(lambda: equal(tools.cluster.partitions("heavy")[0]["ReplicaNodes"], [1], "replicas"))
    matches(tools("reassign-partitions --list"), "No partition reassignments found")

    tools(f"{plan} --execute --throttle 20000")
    tools(f"{plan} --execute --additional --throttle 1000000000")
    eventually(
        lambda: matches(tools(f"{plan} --verify"), "heavy-0 is completed", "Clearing broker-level throttles")
    )
    eventually(lambda: lacks(tools("configs --describe --broker 1"), "throttled"))
    equal(len(tools.read_all("heavy", "%o")), 3000, "records")


def preferred_election_after_a_restart(tools: Tools) -> None:
    cluster = tools.cluster
    tools("topics --create --topic elected --replica-assignment 3:1:2,3:2:1,3:1:2")
    cluster.wait_in_sync("elected")
    elect = "leader-election --election-type preferred"
    matches(tools(f"{elect} --topic elected --partition 0"), "Valid replica already elected")
    cluster.node(3).stop()
    try:
        for state in ("under-replicated", "at-min-isr"):
            _eventually_described(tools, state, "elected")
        matches(
            tools.failure(f"{elect} --topic elected --partition 0"), "PreferredLeaderNotAvailableException"
        )
    finally:
        cluster.start(cluster.node(3))
    cluster.wait_in_sync("elected")
    lacks(tools("topics --describe --topic elected --under-replicated-partitions"), "elected")
    listed = tools.run.file("elect.json", json.dumps({"partitions": [{"topic": "elected", "partition": 1}]}))
    choices = ["--topic elected --partition 0", f"--path-to-json-file {listed}", "--all-topic-partitions"]
    for partition, choice in enumerate(choices):
        expect(cluster.leader("elected", partition).id != 3, "leadership returned unasked")
        matches(tools(f"{elect} {choice}"), f"Successfully completed leader election .*elected-{partition}")
    eventually(lambda: equal([p["LeaderId"] for p in cluster.partitions("elected")], [3, 3, 3], "leaders"))


def unclean_election_only_on_request(tools: Tools) -> None:
    cluster = tools.cluster
    stale, current = cluster.node(2), cluster.add_broker()
    tools(f"topics --create --topic lossy --replica-assignment {current.id}:2 --config min.insync.replicas=1")
    cluster.wait_in_sync("lossy")
    tools.produce("lossy", ["on both"])
    stale.stop()
    tools.produce("lossy", ["on one"])
    current.stop()
    cluster.start(stale)
    for state in ("unavailable", "under-min-isr"):
        _eventually_described(tools, state, "lossy")
    matches(tools("leader-election --election-type unclean --topic lossy --partition 0"), "Successfully")
    tools.produce("lossy", ["after"])
    cluster.start(current)
    cluster.wait_in_sync("lossy")
    tools("leader-election --election-type preferred --topic lossy --partition 0")
    wait_until(lambda: cluster.leader("lossy") is current, "the old leader leads again")
    equal(tools.read_all("lossy"), ["on both", "after"], "records after the old leader truncated")


def a_broker_joins_takes_replicas_and_is_unregistered(tools: Tools) -> None:
    tools("topics --create --topic visiting --replica-assignment 1:2")
    tools.produce("visiting", range(10))
    broker = tools.cluster.add_broker()
    observer = rf'CurrentObservers:.*"id": {broker.id},'
    eventually(lambda: matches(tools("metadata-quorum describe --status"), observer))
    _reassign(tools, "visiting", [broker.id])
    equal(len(tools.read_all("visiting")), 10, "records on the new broker")
    _reassign(tools, "visiting", [1, 2])
    broker.stop()

    def states() -> dict[int, str]:
        rows = table(tools("cluster list-endpoints --include-fenced-brokers"), "ID")
        return {int(row["ID"]): row["STATE"] for row in rows}

    eventually(lambda: equal(states().get(broker.id), "fenced", "state"))
    matches(tools(f"cluster unregister --id {broker.id}"), "no longer registered")
    wait_until(lambda: broker.id not in states(), "the broker is forgotten")
    matches(tools.failure("cluster unregister --id 99"), "99|not registered")


def metadata_quorum_remove_and_add_a_voter(tools: Tools) -> None:
    def voters() -> dict[int, str]:
        (listed,) = re.findall(r"CurrentVoters:\s+(.*)", tools("metadata-quorum describe --status"))
        return {voter["id"]: voter["directoryId"] for voter in json.loads(listed)}

    before, leader = voters(), tools.cluster.quorum_leader()
    node = next(node for node in tools.cluster.nodes if node is not leader)
    voter = f"--controller-id {node.id} --controller-directory-id={before[node.id]}"
    remove = f"metadata-quorum remove-controller {voter}"
    add = f"metadata-quorum --command-config {node.properties} add-controller"
    tools(remove)
    equal(set(voters()), set(before) - {node.id}, "voters")
    matches(tools.failure(remove), "VoterNotFoundException")
    tools.cluster.create_topic("with-two-voters")
    tools(add)
    equal(voters(), before, "voters")
    if tools.cluster.target == "kafka":
        matches(tools.failure(add), "DuplicateVoterException")
    else:
        tools(add)
    equal(voters(), before, "voters after adding one twice")


def _eventually_described(tools: Tools, state: str, topic: str) -> None:
    command = f"topics --describe --topic {topic} --{state}-partitions"
    eventually(lambda: matches(tools(command), rf"Topic: {topic}\s+Partition: 0"))


def _plan(tools: Tools, topic: str, replicas: list[int]) -> str:
    plan = {"version": 1, "partitions": [{"topic": topic, "partition": 0, "replicas": replicas}]}
    return f"reassign-partitions --reassignment-json-file {tools.run.file('plan.json', json.dumps(plan))}"


def _reassign(tools: Tools, topic: str, replicas: list[int]) -> None:
    plan = _plan(tools, topic, replicas)
    matches(tools(f"{plan} --execute"), "Successfully started partition reassignment")
    eventually(lambda: matches(tools(f"{plan} --verify"), f"{topic}-0 is completed"))
    eventually(lambda: equal(tools.cluster.partitions(topic)[0]["ReplicaNodes"], replicas, "replicas"))
    tools.cluster.wait_in_sync(topic)
