use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;

use super::*;

/// `version`, or the request's latest if that is older.
fn at_most<R: kafka_protocol::protocol::Request>(version: i16) -> i16 {
    version.min(*versions::<R>().end())
}

#[test]
fn the_first_lookup_finds_a_coordinator_at_every_version() {
    let cluster = Cluster::start(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    for version in versions::<FindCoordinatorRequest>() {
        for key_type in 0..=version.min(1) as i8 {
            let request = FindCoordinatorRequest::default().with_key_type(key_type);
            let (error, address) = if version < 4 {
                let found = client.call(&request.with_key(text("k")), version);
                (found.error_code, format!("{}:{}", found.host, found.port))
            } else {
                let request = request.with_coordinator_keys(vec![text("j"), text("k")]);
                let found = client.call(&request, version).coordinators.remove(1);
                assert_eq!(&*found.key, "k");
                (found.error_code, format!("{}:{}", found.host, found.port))
            };
            assert_eq!((error, address), (0, cluster.address(1)), "v{version}");
        }
    }
    assert_eq!(client.topic("__consumer_offsets").partitions.len(), 50);
    let unknown = client.call(&FindCoordinatorRequest::default().with_key_type(9), 3);
    assert_eq!((unknown.error_code, unknown.node_id.0), (InvalidRequest.code(), -1));
}

#[test]
fn a_classic_member_lives_its_life_at_every_version() {
    let (_cluster, mut client) = start();
    for version in versions::<JoinGroupRequest>() {
        let name = format!("v{version}");
        let group = group_id(&name);
        let mut joined = client.call(&join_request(&name), version);
        if version >= 4 {
            assert_eq!((joined.error_code, joined.generation_id), (MemberIdRequired.code(), -1));
            assert_eq!(joined.protocol_name, (version < 7).then(|| text("")));
            joined = client.call(&join_request(&name).with_member_id(joined.member_id), version);
        }
        let id = joined.member_id;
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &id));
        assert_eq!(joined.members[0].metadata, "metadata");

        let part = SyncGroupRequestAssignment::default().with_member_id(id.clone());
        let sync = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(1)
            .with_member_id(id.clone())
            .with_protocol_type(Some(text("connect")))
            .with_protocol_name(Some(text("p")))
            .with_assignments(vec![part.with_assignment("work".into())]);
        assert_eq!(client.call(&sync, at_most::<SyncGroupRequest>(version)).assignment, "work");

        let beat =
            HeartbeatRequest::default().with_group_id(group.clone()).with_member_id(id.clone());
        for (generation, error) in [(1, 0), (2, IllegalGeneration.code())] {
            let beat = beat.clone().with_generation_id(generation);
            assert_eq!(client.call(&beat, at_most::<HeartbeatRequest>(version)).error_code, error);
        }

        let describe = DescribeGroupsRequest::default().with_groups(vec![group.clone()]);
        let describe_version = at_most::<DescribeGroupsRequest>(version);
        let described = client.call(&describe, describe_version).groups.remove(0);
        assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", "p"));
        let member = &described.members[0];
        assert_eq!((&*member.client_id, &*member.client_host), ("test", "/127.0.0.1"));
        let listed =
            client.call(&ListGroupsRequest::default(), at_most::<ListGroupsRequest>(version));
        assert_eq!(Vec::from_iter(listed.groups.iter().map(|g| &g.group_id)), [&group]);

        let delete = DeleteGroupsRequest::default().with_groups_names(vec![group.clone()]);
        let delete_version = at_most::<DeleteGroupsRequest>(version);
        assert_eq!(
            client.call(&delete, delete_version).results[0].error_code,
            NonEmptyGroup.code()
        );

        let leave = LeaveGroupRequest::default().with_group_id(group);
        let leave = match version {
            ..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        for error in [0, UnknownMemberId.code()] {
            let left = client.call(&leave, at_most::<LeaveGroupRequest>(version));
            assert_eq!(left.members.first().map_or(left.error_code, |m| m.error_code), error);
        }
        assert_eq!(client.call(&delete, delete_version).results[0].error_code, 0);
        let gone = client.call(&describe, describe_version).groups.remove(0);
        let error = if version >= 6 { GroupIdNotFound.code() } else { 0 };
        assert_eq!((gone.error_code, &*gone.group_state), (error, "Dead"));
    }
}

#[test]
fn a_bad_join_is_refused() {
    let (_cluster, mut client) = start();
    for (request, error) in [
        (join_request(""), InvalidGroupId),
        (join_request("g").with_session_timeout_ms(1), InvalidSessionTimeout),
        (join_request("g").with_protocols(Vec::new()), InconsistentGroupProtocol),
        (join_request("g").with_member_id(text("nobody")), UnknownMemberId),
    ] {
        assert_eq!(client.call(&request, 9).error_code, error.code());
    }
}

#[test]
fn a_parked_join_is_answered_when_the_others_have_joined() {
    let (cluster, mut leader) = start();
    let first = leader.call(&join_request("g"), 3);
    let mut follower = Client::connect(cluster.address(1));
    follower.send(&join_request("g"), 3);
    let beat = HeartbeatRequest::default()
        .with_group_id(group_id("g"))
        .with_member_id(first.member_id.clone())
        .with_generation_id(1);
    wait_until("a rebalance", || leader.call(&beat, 4).error_code == RebalanceInProgress.code());

    let second = leader.call(&join_request("g").with_member_id(first.member_id), 3);
    assert_eq!((second.generation_id, second.members.len()), (2, 2));
    let (_, joined) = follower.receive::<JoinGroupRequest>(3);
    assert_eq!((joined.generation_id, joined.leader), (2, second.member_id));
}

#[test]
fn a_consumer_group_is_described_and_survives_a_crash() {
    let (mut cluster, mut client) = start();
    // In v0 the coordinator names the member.
    let joined = client.call(&subscribe_request("g", ""), 0);
    assert_eq!((joined.error_code, joined.heartbeat_interval_ms), (0, 5000));
    assert_eq!(joined.assignment.unwrap().topic_partitions[0].partitions, [0, 1, 2, 3]);
    assert_eq!(client.call(&subscribe_request("g", ""), 1).error_code, InvalidRequest.code());
    commit(&mut client, "offsets-only", 1);

    cluster.kill(1);
    cluster.restart(1).unwrap();
    let mut client = Client::connect(cluster.address(1));
    let describe = ConsumerGroupDescribeRequest::default()
        .with_group_ids(vec![group_id("g"), group_id("offsets-only")]);
    for version in versions::<ConsumerGroupDescribeRequest>() {
        let groups = wait_for("the groups to load", || {
            let groups = client.call(&describe, version).groups;
            (groups[0].error_code == 0 && groups[1].error_code == GroupIdNotFound.code())
                .then_some(groups)
        });
        assert_eq!((&*groups[0].group_state, &*groups[0].assignor_name), ("Stable", "uniform"));
        let member = &groups[0].members[0];
        assert_eq!(Some(&member.member_id), joined.member_id.as_ref());
        assert_eq!(member.member_epoch, joined.member_epoch);
        assert_eq!(member.assignment.topic_partitions[0].topic_name, topic_name("t"));
    }

    let mut list = |states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|state| text(state)).collect())
            .with_types_filter(types.iter().map(|kind| text(kind)).collect());
        Vec::from_iter(client.call(&request, 5).groups.iter().map(|g| g.group_id.to_string()))
    };
    assert_eq!(list(&[], &["Consumer"]), ["g"]);
    assert_eq!(list(&["EMPTY"], &[]), ["offsets-only"]);
    assert_eq!(list(&["Empty"], &["consumer"]), [""; 0]);
}
