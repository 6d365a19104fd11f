"""The classic group protocol: joining, syncing, heartbeats, leaving and static members."""

from dataclasses import replace

from checks.differential.scenarios.common import Member, commit, offsets
from checks.differential.session import Session, scenario

_APIS = ("JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup", "DescribeGroups", "OffsetCommit")


def _wait_for_rebalance(s: Session, group: str) -> None:
    s.until(
        lambda: s.peek("DescribeGroups", Groups=[group])["Groups"][0]["GroupState"] == "PreparingRebalance"
    )


@scenario(*_APIS)
def classic_group_rebalances(s: Session) -> None:
    topic, group = s.topic("t"), s.name("g")
    a, b = Member(s, group), Member(s, group)
    a.join("range", "sticky")
    a.heartbeat()
    a.commit(topic, 1)
    s.call("DescribeGroups", Groups=[group], IncludeAuthorizedOperations=True)
    a.sync({a.id: b"all"})
    a.sync()
    a.commit(topic, 2)
    commit(s, group, offsets(s, topic, 3))
    s.call("DescribeGroups", Groups=[group])

    b_joined = b.begin_join("sticky")
    _wait_for_rebalance(s, group)
    a.heartbeat()
    a.commit(topic, 4)
    a.sync()
    stale = replace(a)
    a.join("range", "sticky")
    b_joined()
    b.join("sticky")
    b_synced = s.begin("SyncGroup", **b.sync_request())
    a.sync({a.id: b"half", "stranger": b"ignored"})
    b_synced()
    stale.heartbeat()
    stale.sync()
    stale.commit(topic, 5)
    b.join("sticky")
    s.call("DescribeGroups", Groups=[group])

    a.leave()
    a.heartbeat()
    b.heartbeat()
    b.join("sticky")
    b.sync({b.id: b"all"})
    b.join("sticky")
    b.leave()
    b.leave()
    s.call("DescribeGroups", Groups=[group, s.name("missing")])


@scenario(*_APIS)
def classic_group_mistakes(s: Session) -> None:
    group = s.name("g")
    stranger = Member(s, group, id="stranger", generation=1)
    member = Member(s, group)

    def strangers() -> None:
        for lost in (stranger, replace(stranger, group="")):
            lost.join()
            lost.sync()
            lost.heartbeat()
            lost.leave()

    strangers()
    Member(s, group).join(SessionTimeoutMs=1)
    Member(s, group).join(SessionTimeoutMs=2**31 - 1)
    Member(s, group).join(ProtocolType="")
    Member(s, group).join(Protocols=[])
    s.call("DescribeGroups", Groups=[group])
    member.join()
    member.sync(ProtocolType="other")
    member.sync(ProtocolName="other")
    member.sync(ProtocolType=None, ProtocolName=None)
    member.sync()
    Member(s, group).join("other")
    Member(s, group).join(ProtocolType="other")
    strangers()
    member.heartbeat(GenerationId=9)
    s.call("LeaveGroup", GroupId=group)
    s.call("ConsumerGroupDescribe", GroupIds=[group])
    member.leave()
    strangers()


@scenario("JoinGroup")
def classic_group_static_members(s: Session) -> None:
    topic, group = s.topic("t"), s.name("g")
    if s.versions["JoinGroup"] < 5:
        return
    leader, follower = Member(s, group, instance="one"), Member(s, group, instance="two")
    leader.join()
    leader.sync()
    joined = follower.begin_join()
    _wait_for_rebalance(s, group)
    leader.join()
    joined()
    leader.sync({leader.id: b"first", follower.id: b"second"})
    follower.sync()
    for old in (follower, leader):
        restarted = Member(s, group, instance=old.instance)
        restarted.join()
        restarted.sync()
        old.heartbeat()
        old.sync()
        old.commit(topic, 1)
        old.join()
        old.leave()
    s.call("DescribeGroups", Groups=[group])
    s.call(
        "LeaveGroup", GroupId=group, Members=[{"GroupInstanceId": name} for name in ("one", "two", "three")]
    )
    s.call("DescribeGroups", Groups=[group])
