use super::*;

/// "a" holds all of "t" at epoch 2, and "b" has joined at epoch 3.
fn contested() -> Story {
    let mut story = Story::new(&[]);
    assert_eq!(story.beat(&subscribe("a")), told(2, "t[0, 1, 2, 3]"));
    assert_eq!(story.beat(&subscribe("b")), told(3, ""));
    story
}

#[test]
fn a_partition_moves_only_after_its_owner_lets_go() {
    let mut story = contested();
    assert_eq!(story.beat(&beat_request("a", 2)), told(2, "t[0, 1]"));
    assert_eq!(story.beat(&beat_request("b", 3)), Ok((3, None)));
    story.reload();
    assert_eq!(story.beat_owning("a", 2, &[0, 1, 2]), Ok((2, None)));
    assert_eq!(story.beat(&beat_request("b", 3)), Ok((3, None)));
    assert_eq!(story.state(), "consumer Reconciling");

    assert_eq!(story.beat_owning("a", 2, &[0, 1]), Ok((3, None)));
    assert_eq!(story.beat(&beat_request("b", 3)), told(3, "t[2, 3]"));
    assert_eq!(story.state(), "consumer Stable");

    assert_eq!(story.beat(&beat_request("a", -1)), Ok((-1, None)));
    story.compact();
    story.reload();
    assert_eq!(story.beat(&beat_request("b", 3)), told(4, "t[0, 1, 2, 3]"));
}

#[test]
fn a_steady_heartbeat_writes_nothing() {
    let mut story = Story::new(&[]);
    story.beat(&subscribe("a")).unwrap();
    story.reload();
    story.set_topic("unrelated", 1);
    let records = story.log.len();
    assert_eq!(story.beat(&beat_request("a", 2)), Ok((2, None)));
    assert_eq!(story.log.len(), records);
}

#[test]
fn the_previous_epoch_and_a_rejoin_are_accepted() {
    let mut story = contested();
    story.beat(&beat_request("a", 2)).unwrap();
    assert_eq!(story.beat_owning("a", 2, &[0, 1]), Ok((3, None)));

    assert_eq!(story.beat_owning("a", 2, &[0, 1]), Ok((3, None)));
    assert_eq!(story.beat_owning("a", 2, &[0, 1, 2]), Err(FencedMemberEpoch));
    assert_eq!(story.beat_owning("a", 1, &[]), Err(FencedMemberEpoch));
    assert_eq!(story.beat_owning("a", 4, &[]), Err(FencedMemberEpoch));
    assert_eq!(story.beat(&subscribe("a")), told(3, "t[0, 1]"));
    assert_eq!(story.beat(&beat_request("stranger", 3)), Err(UnknownMemberId));
}

#[test]
fn a_bad_join_is_refused_and_creates_no_group() {
    let mut story = Story::new(&[]);
    let claim = Some(vec![TopicPartitions::default().with_partitions(vec![0])]);
    let regex = |regex: &str| subscribe("a").with_subscribed_topic_regex(Some(keep(regex)));
    for (request, error) in [
        (subscribe("a").with_topic_partitions(claim), InvalidRequest),
        (subscribe(""), InvalidRequest),
        (subscribe("a").with_rebalance_timeout_ms(-1), InvalidRequest),
        (subscribe("a").with_subscribed_topic_names(None), InvalidRequest),
        (subscribe(&"a".repeat(40_000)), InvalidRequest),
        (subscribe("a").with_server_assignor(Some("sticky".into())), UnsupportedAssignor),
        (regex("["), InvalidRegularExpression),
        (regex("a)(b"), InvalidRegularExpression),
        (beat_request("a", 1), GroupIdNotFound),
    ] {
        assert_eq!(story.beat(&request), Err(error));
    }
    assert!(story.log.is_empty() && story.state().is_empty());
}

#[test]
fn a_member_that_does_not_revoke_in_time_is_removed() {
    let mut story = contested();
    for _ in 0..2 {
        story.beat(&beat_request("a", 2)).unwrap();
        assert_eq!(story.beat(&beat_request("b", 3)), Ok((3, None)));
        story.advance(REBALANCE_MS / 2);
    }
    assert_eq!(story.beat(&beat_request("a", 2)), Err(UnknownMemberId));
    assert_eq!(story.beat(&beat_request("b", 3)), told(4, "t[0, 1, 2, 3]"));
}

#[test]
fn a_groups_own_session_timeout_applies() {
    let mut story = Story::new(&[]);
    let configs = BTreeMap::from([("consumer.session.timeout.ms".into(), "50000".into())]);
    let resource = metadata::ConfigResource::Group(GROUP.to_string());
    story.publish(metadata::Record::Configs(resource, configs.into()));
    story.beat(&subscribe("a")).unwrap();
    story.advance(49_999);
    assert_eq!(story.state(), "consumer Stable");
    story.advance(1);
    assert_eq!(story.state(), "consumer Empty");
}

#[test]
fn assignments_are_spaced_by_their_interval() {
    let mut story = Story::new(&[("group.consumer.assignment.interval.ms", "1000")]);
    story.beat(&subscribe("a")).unwrap();
    assert_eq!(story.beat(&subscribe("b")), told(2, ""));
    assert_eq!(story.state(), "consumer Assigning");
    // Leaving a topic does not wait.
    let unsubscribe = beat_request("a", 2).with_subscribed_topic_names(Some(Vec::new()));
    assert_eq!(story.beat(&unsubscribe), told(2, ""));
    story.beat_owning("a", 2, &[]).unwrap();
    story.advance(1000);
    assert_eq!(story.beat(&beat_request("b", 2)), told(4, "t[0, 1, 2, 3]"));
}

#[test]
fn new_partitions_are_assigned() {
    let mut story = Story::new(&[]);
    story.beat(&subscribe("a")).unwrap();
    story.set_topic("t", 5);
    assert_eq!(story.beat(&beat_request("a", 2)), told(3, "t[0, 1, 2, 3, 4]"));
}

#[test]
fn a_regex_follows_the_whole_names_that_the_client_may_see() {
    let mut story = Story::new(&[]);
    for name in ["log-a", "log-secret", "backlog-a"] {
        story.set_topic(name, 1);
    }
    let join = subscribe("a")
        .with_subscribed_topic_names(None)
        .with_subscribed_topic_regex(Some(r"log-\w+".into()));
    assert_eq!(story.beat(&join), told(2, "log-a[0]"));
    story.set_topic("log-b", 2);
    assert_eq!(story.beat(&beat_request("a", 2)), told(3, "log-a[0] log-b[0, 1]"));
    story.reload();
    assert_eq!(story.beat(&beat_request("a", 3)), Ok((3, None)));
    let stop = beat_request("a", 3).with_subscribed_topic_regex(Some("".into()));
    assert_eq!(story.beat(&stop), told(3, ""));
    assert!(story.decide(|group, _| group.subscribed_topics()).unwrap().is_empty());
}

#[test]
fn named_topics_are_assigned_a_heartbeat_before_matched_ones() {
    let mut story = Story::new(&[]);
    for name in ["named", "log-a"] {
        story.set_topic(name, 1);
    }
    let join = subscribe("a")
        .with_subscribed_topic_names(Some(vec![StrBytes::from("named").into()]))
        .with_subscribed_topic_regex(Some("log-.".into()));
    assert_eq!(story.beat(&join), told(2, "named[0]"));
    assert_eq!(story.beat(&beat_request("a", 2)), told(3, "log-a[0] named[0]"));
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    let mut story = Story::new(&[("group.consumer.max.size", "1")]);
    let instance = Some(StrBytes::from("i"));
    story.beat(&subscribe("a").with_instance_id(instance.clone())).unwrap();
    assert_eq!(story.beat(&subscribe("b")), Err(GroupMaxSizeReached));
    let successor = subscribe("b").with_instance_id(instance.clone());
    assert_eq!(story.beat(&successor), Err(UnreleasedInstanceId));

    assert_eq!(
        story.beat(&beat_request("a", -2).with_instance_id(instance.clone())),
        Ok((-2, None))
    );
    assert_eq!(story.beat(&successor), told(2, "t[0, 1, 2, 3]"));
    story.compact();
    story.reload();
    assert_eq!(story.beat(&beat_request("a", 2).with_instance_id(instance)), Err(FencedInstanceId));
    assert_eq!(story.state(), "consumer Stable");
}

#[test]
fn an_older_epoch_may_commit_partitions_held_since_then() {
    let mut story = Story::new(&[]);
    story.beat(&subscribe("a")).unwrap();
    story.set_topic("t", 5);
    story.beat(&beat_request("a", 2)).unwrap();
    story.reload();
    let id = keep("a");
    assert_eq!(story.commit_as(&committer(&id, 2), "t", 0, 1), Ok(()));
    assert_eq!(story.commit_as(&committer(&id, 2), "t", 4, 1), Err(StaleMemberEpoch));
    assert_eq!(story.commit_as(&committer(&id, 3), "t", 4, 1), Ok(()));
    assert_eq!(story.commit_as(&committer(&id, 4), "t", 0, 1), Err(StaleMemberEpoch));

    let old_request = Committer { knows_member_epochs: false, ..committer(&id, 4) };
    assert_eq!(story.commit_as(&old_request, "t", 0, 1), Err(UnsupportedVersion));
    let old_producer = Committer { producer: Some((1, 0)), ..old_request };
    assert_eq!(story.commit_as(&old_producer, "t", 0, 1), Err(IllegalGeneration));
    assert_eq!(story.commit(1), Err(UnknownMemberId));
}
