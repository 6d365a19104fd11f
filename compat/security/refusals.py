"""Sends every request that Klamm advertises, at every version, to Kafka and to Klamm as users with different
rights, and compares what each refuses. With `--target kafka` it compares two Kafka nodes.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from checks.differential import advertised
from harness.cluster import Cluster, Node, free_port
from harness.expect import equal, eventually, expect
from harness.records import Record, batch
from harness.run import Run, Target
from harness.schema import Field, Message, Schema
from harness.wire import Connection
from security.cluster import PLAIN

_REFUSALS = {29, 30, 31, 53}
_RESOURCES = {"topic": 2, "group": 3, "cluster": 4, "transactional-id": 5}
_OPERATIONS = "read write create delete alter describe cluster-action describe-configs alter-configs"
_CODES = dict(zip([*_OPERATIONS.split(), "idempotent-write"], itertools.count(3), strict=False))
_ALL, _DENY, _ALLOW = 2, 2, 3


def _rules(permission: int, operation: int, but: str = "") -> list[tuple[int, int, int]]:
    return [(permission, operation, code) for name, code in _RESOURCES.items() if name != but]


_USERS = {
    "nothing": [],
    **{f"only-{name}": _rules(_ALLOW, code) for name, code in _CODES.items()},
    **{f"no-{name}": _rules(_ALLOW, _ALL) + _rules(_DENY, code) for name, code in _CODES.items()},
    **{f"no-{name}": _rules(_ALLOW, _ALL, but=name) for name in _RESOURCES},
}
_NAMES = {"topicName": "t", "groupId": "g", "transactionalId": "x"}
_NO_NODE = 99
# Where the default or the name above would be refused for another reason first, or would do harm.
_FIELDS: Message = {
    "Acks": 1,
    "Records": batch(Record()),
    "TimeoutMs": 10_000,
    "ReplicaId": -1,
    "Key": "g",
    "CoordinatorKeys": ["g"],
    "ResourceType": 2,
    "ResourceName": "t",
    "Configs": [],
    "ConfigurationKeys": None,
    "IncludeAuthorizedOperations": True,
    "IncludeClusterAuthorizedOperations": True,
    "IncludeTopicAuthorizedOperations": True,
    "AllowAutoTopicCreation": False,
    "ForgottenTopicsData": [],
    "Cursor": None,
    "ClusterId": None,
    "BrokerId": _NO_NODE,
    "ControllerId": _NO_NODE,
    "VoterId": _NO_NODE,
}
_ACL = {"ResourceType": 2, "Host": "*", "Operation": 3, "PermissionType": _ALLOW, "ResourcePatternType": 3}
_JOIN = {"MemberId": "m", "RebalanceTimeoutMs": 1000, "SubscribedTopicNames": ["t"], "TopicPartitions": []}
_UNUSED = {"ResourceTypeFilter": 2, "PatternTypeFilter": 3, "ResourceNameFilter": "unused", "Operation": 1}
_FILTER = _UNUSED | {"PrincipalFilter": None, "HostFilter": None, "PermissionType": 1}
# More fields for an API. It is sent once for each entry.
_VARIANTS: dict[str, list[Message]] = {
    **{
        api: [{}, {"ResourceType": 4, "ResourceName": "1"}, {"ResourceType": 32, "ResourceName": "g"}]
        for api in ("DescribeConfigs", "AlterConfigs", "IncrementalAlterConfigs")
    },
    "ConsumerGroupHeartbeat": [_JOIN | {"GroupId": "joined"}],
    "CreateAcls": [_ACL | {"ResourceName": "other", "Principal": "User:other"}],
    "DeleteAcls": [_FILTER],
    "DescribeAcls": [_FILTER],
    "DescribeClientQuotas": [{"Components": []}],
    "Fetch": [{}, {"ReplicaId": _NO_NODE}],
    "FindCoordinator": [{}, {"KeyType": 1}],
    "InitProducerId": [{"TransactionTimeoutMs": 1000}, {"TransactionalId": None}],
    "ListConfigResources": [{"ResourceTypes": [2]}],
    "ListGroups": [{"StatesFilter": [], "TypesFilter": []}],
    "ListTransactions": [{"StateFilters": [], "ProducerIdFilters": []}],
    "Produce": [
        {"TransactionalId": None},
        {"Records": batch(Record(), attributes=0x10, producer_id=7, producer_epoch=0, base_sequence=0)},
    ],
    "WriteTxnMarkers": [{"ProducerId": 8}],
}
_LOGINS = ("SaslHandshake", "SaslAuthenticate")


def check(run: Run) -> None:
    with ExitStack() as stack:
        kafka, subject = (_Broker(run, target, stack) for target in ("kafka", run.target))
        for api, versions in subject.versions().items():
            if api not in _LOGINS:
                run.named_case(api, partial(_compare, kafka, subject, api, versions))


def _compare(kafka: "_Broker", subject: "_Broker", api: str, versions: list[int]) -> None:
    differences = defaultdict(list)
    for variant, version, user in itertools.product(_VARIANTS.get(api, [{}]), versions, _USERS):
        expected, actual = (broker.ask(user, api, version, variant) for broker in (kafka, subject))
        if expected != actual:
            differences[f"Kafka {expected}, not {actual}"].append(f"{user} v{version}")
    expect(not differences, "\n".join(f"{text}: {', '.join(cases)}" for text, cases in differences.items()))


class _Broker(Cluster):
    """One node, with a connection for each user, and one for its anonymous super user."""

    def __init__(self, run: Run, target: Target, stack: ExitStack) -> None:
        self._port, self._serial = free_port(), itertools.count()
        super().__init__(run, 1, target=target, dynamic_quorum=True)
        self._own = self.nodes[0]
        self._admin = stack.enter_context(self._own.connect())
        self._users = {user: stack.enter_context(self._log_in(user)) for user in _USERS}
        acls = [
            _ACL
            | {"ResourceType": kind, "ResourceName": "*", "Principal": f"User:{user}"}
            | {"Operation": operation, "PermissionType": permission}
            | ({"ResourceName": "kafka-cluster"} if kind == _RESOURCES["cluster"] else {})
            for user, rules in _USERS.items()
            for permission, operation, kind in rules
        ]
        created = self._admin.call("CreateAcls", 3, Creations=acls)["Results"]
        equal({result["ErrorCode"] for result in created}, {0}, "error codes of CreateAcls")
        # A node that knows this topic knows the ACLs, which came before it.
        self._topic, self._doomed = self._new_topic("t"), self._new_topic("doomed")
        self._admin.call("FindCoordinator", 3, Key="x", KeyType=1)
        begin = {"TransactionalId": "x", "TransactionTimeoutMs": 1000}
        eventually(lambda: equal(self._admin.call("InitProducerId", 1, **begin)["ErrorCode"], 0))
        self._admin.call("FindCoordinator", 3, Key="g")
        eventually(self._commit)

    def versions(self) -> dict[str, list[int]]:
        return advertised(self._own)

    def ask(self, user: str, api: str, version: int, variant: Message) -> list[str]:
        """What the reply says about the user's rights."""
        topic = self._doomed if api == "DeleteTopics" else self._topic
        schema = Schema(f"{api}Request", version)
        request = schema.fill(partial(_value, api, version, _FIELDS | variant, topic))
        reply = self._users[user].call(api, version, **request)
        rights = sorted(_rights(reply, ""))
        if api == "DeleteTopics" and not rights:
            self._doomed = self._new_topic(f"doomed-{next(self._serial)}")
        if api in ("DeleteGroups", "OffsetDelete"):
            eventually(self._commit)
        return rights

    def _configure(self, node: Node, controller: bool) -> None:
        listeners = f"PLAINTEXT://{node.address},CONTROLLER://{node.controller_address}"
        listeners += f",SASL_PLAINTEXT://{node.host}:{self._port}"
        users = " ".join(f'user_{user}="secret"' for user in _USERS)
        self._settings = {
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": f"{PLAIN} required {users};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
        }
        super()._configure(node, controller)

    def _log_in(self, user: str) -> Connection:
        connection = Connection(self._own.host, self._port)
        connection.call("SaslHandshake", 1, Mechanism="PLAIN")
        reply = connection.call("SaslAuthenticate", 2, AuthBytes=f"\0{user}\0secret".encode())
        equal(reply["ErrorCode"], 0, f"error code of {user}'s login")
        return connection

    def _new_topic(self, name: str) -> Message:
        self.create_topic(name)
        topic: Message = self._admin.call("Metadata", 12, Topics=[{"Name": name}])["Topics"][0]
        return topic

    def _commit(self) -> None:
        """Makes the group exist, since a missing one is reported before a topic's refusal."""
        topics = [{"Name": "t", "Partitions": [{"PartitionIndex": 0}]}]
        reply = self._admin.call("OffsetCommit", 8, GroupId="g", Topics=topics)
        equal(reply["Topics"][0]["Partitions"][0]["ErrorCode"], 0, "error code of the commit")


def _value(api: str, version: int, given: Message, topic: Message, field: Field) -> object:
    """Raises `KeyError` for a field that keeps its default."""
    # Where a request may name a topic in either way, it must choose.
    by_id = (api, version) in (("DeleteTopics", 6), ("Metadata", 13))
    if field["name"] in given:
        return given[field["name"]]
    if field["name"] == "TopicId" and (by_id or api != "Metadata"):
        return topic["TopicId"]
    name = topic["Name"] if field["entityType"] == "topicName" else _NAMES[field["entityType"]]
    return None if by_id else [name] if field["type"] == "[]string" else name


def _rights(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _rights(inner, f"{path}.{key}")
    elif path in (".Groups", ".TransactionStates") and value == []:
        yield f"{path} is empty"
    elif isinstance(value, list):
        for item in value:
            yield from _rights(item, path)
    elif (path.endswith("ErrorCode") and value in _REFUSALS) or path.endswith("AuthorizedOperations"):
        yield f"{path}={value}"
