"""The security requests, as a broker without logins or an authorizer answers them."""

from typing import Any

from checks.differential.session import Session, scenario
from harness.schema import Message

_ANY = 1


@scenario("SaslHandshake", "SaslAuthenticate")
def sasl_on_a_plaintext_listener(s: Session) -> None:
    s.call("SaslHandshake", Mechanism="PLAIN")
    s.call("SaslAuthenticate", AuthBytes=b"\0user\0password")


@scenario("CreateAcls", "DescribeAcls", "DeleteAcls")
def acls_without_an_authorizer(s: Session) -> None:
    acl = {
        "ResourceType": 2,
        "ResourceName": "t",
        "Principal": "User:a",
        "Host": "*",
        "Operation": 3,
        "PermissionType": 3,
    }
    everything = {
        "ResourceTypeFilter": _ANY,
        "PatternTypeFilter": _ANY,
        "Operation": _ANY,
        "PermissionType": _ANY,
    }
    s.call("CreateAcls", Creations=[acl])
    s.call("DescribeAcls", **everything)
    s.call("DeleteAcls", Filters=[everything])


@scenario("AlterClientQuotas", "DescribeClientQuotas")
def client_quotas(s: Session) -> None:
    user = {"EntityType": "user", "EntityName": s.name("user")}
    client = {"EntityType": "client-id", "EntityName": s.name("client")}
    exact = {"EntityType": "user", "Match": user["EntityName"]}

    def alter(entity: list[Message], key: str, value: float, remove: bool = False, **fields: Any) -> None:
        operation = {"Key": key, "Value": value, "Remove": remove}
        s.call("AlterClientQuotas", Entries=[{"Entity": entity, "Ops": [operation]}], **fields)

    alter([user], "producer_byte_rate", 1024)
    alter([user, client], "consumer_byte_rate", 2048)
    alter([user], "consumer_byte_rate", 1, ValidateOnly=True)
    alter([user], "producer_byte_rate", -1)
    alter([user], "producer_byte_rate", 1.5)
    alter([user], "no_such_rate", 1)
    alter([{"EntityType": "unknown", "EntityName": "x"}], "producer_byte_rate", 1)
    alter([], "producer_byte_rate", 1)
    for components in (
        [exact],
        [exact, exact],
        [exact | {"MatchType": 9}],
        [{"EntityType": "unknown", "Match": "x"}],
    ):
        s.call("DescribeClientQuotas", Components=components)
    s.call("DescribeClientQuotas", Components=[exact], Strict=True)
    alter([user], "producer_byte_rate", 0, remove=True)
    s.call("DescribeClientQuotas", Components=[exact])


@scenario("AlterUserScramCredentials", "DescribeUserScramCredentials")
def scram_credentials(s: Session) -> None:
    def credential(short: str, **fields: Any) -> Message:
        return {
            "Name": s.name(short),
            "Mechanism": 1,
            "Iterations": 4096,
            "Salt": b"salt",
            "SaltedPassword": bytes(32),
        } | fields

    user, missing = {"Name": s.name("user")}, {"Name": s.name("missing")}
    upsertions = [
        credential("user"),
        credential("weak", Iterations=1),
        credential("odd", Mechanism=9),
        credential("", Name=""),
    ]
    s.call("AlterUserScramCredentials", Upsertions=[*upsertions, credential("twice"), credential("twice")])
    for users in (None, [user, missing], [user, user]):
        s.call("DescribeUserScramCredentials", Users=users)
    s.call("AlterUserScramCredentials", Deletions=[user | {"Mechanism": 1}, missing | {"Mechanism": 1}])
    s.call("DescribeUserScramCredentials", Users=[user])
