"""What a node says of itself, its cluster, its quorum and its coordinators."""

from checks.differential.session import UNKNOWN_ID, Session, scenario


@scenario("ApiVersions")
def api_versions(s: Session) -> None:
    client = {"ClientSoftwareName": "compat", "ClientSoftwareVersion": "1.0"}
    cluster_id = s.peek("Metadata", Topics=[])["ClusterId"]
    s.call("ApiVersions", **client)
    s.call("ApiVersions", ClientSoftwareName="not valid!", ClientSoftwareVersion="1.0")
    for cluster, node in ((cluster_id, 1), (cluster_id, 2), ("other", 1), (cluster_id, -1), (None, 1)):
        s.call("ApiVersions", ClusterId=cluster, NodeId=node, **client)


@scenario("DescribeCluster")
def describe_cluster(s: Session) -> None:
    s.call("DescribeCluster")
    s.call("DescribeCluster", IncludeClusterAuthorizedOperations=True, IncludeFencedBrokers=True)
    for endpoint_type in (0, 2, 3):
        s.call("DescribeCluster", EndpointType=endpoint_type)


@scenario("FindCoordinator")
def find_coordinator(s: Session) -> None:
    for key_type in (0, 1):
        for key in (s.name("key"), ""):
            s.call("FindCoordinator", KeyType=key_type, Key=key, CoordinatorKeys=[key, s.name("other")])
    s.call("FindCoordinator", KeyType=9, Key="key", CoordinatorKeys=["key"])
    s.call("FindCoordinator")


@scenario("DescribeQuorum")
def describe_quorum(s: Session) -> None:
    for topic, partition in (("__cluster_metadata", 0), ("__cluster_metadata", 1), ("other", 0)):
        s.call("DescribeQuorum", Topics=[{"TopicName": topic, "Partitions": [{"PartitionIndex": partition}]}])


@scenario("AddRaftVoter", "RemoveRaftVoter", "UnregisterBroker", "UnregisterController")
def membership_mistakes(s: Session) -> None:
    cluster_id = s.peek("Metadata", Topics=[])["ClusterId"]
    voter = {"VoterId": 9, "VoterDirectoryId": UNKNOWN_ID}
    listeners = [{"Name": "CONTROLLER", "Host": s.node.host, "Port": s.node.controller_port}]
    s.call("AddRaftVoter", ClusterId="other", TimeoutMs=1000, Listeners=listeners, **voter)
    s.call("AddRaftVoter", ClusterId=cluster_id, TimeoutMs=1000, **voter)
    s.call("AddRaftVoter", ClusterId=cluster_id, TimeoutMs=1000, Listeners=listeners, VoterId=9)
    s.call("RemoveRaftVoter", ClusterId="other", **voter)
    s.call("RemoveRaftVoter", ClusterId=cluster_id, VoterId=9)
    s.call("RemoveRaftVoter", ClusterId=cluster_id, **voter)
    s.call("UnregisterBroker", BrokerId=9)
    for controller in (1, 9):
        s.call("UnregisterController", ControllerId=controller)
