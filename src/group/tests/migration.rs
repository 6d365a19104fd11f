use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;

use super::*;

fn assignment(partitions: &[i32]) -> ConsumerProtocolAssignment {
    let topic =
        TopicPartition::default().with_topic(keep("t").into()).with_partitions(partitions.into());
    ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic])
}

/// A classic group of one member, which has been given `assignment`.
fn classic(
    settings: &[(&str, &str)],
    assignment: ConsumerProtocolAssignment,
) -> (Story, JoinGroupResponse) {
    let mut story = Story::new(settings);
    let member = story.join("").take();
    story.sync(&member, &[(&member.member_id, embed(&assignment))]).take();
    (story, member)
}

#[test]
fn a_group_upgrades_and_downgrades_while_it_runs() {
    let (mut story, old) = classic(&[], assignment(&[0, 1, 2, 3]));
    story.commit_as(&committer(&old.member_id, old.generation_id), "t", 0, 42).unwrap();

    assert_eq!(story.beat(&subscribe("new")), told(2, ""));
    story.compact();
    story.reload();
    assert_eq!(story.heartbeat(&old), Err(RebalanceInProgress));
    let old = story.join(&old.member_id).take();
    assert_eq!((old.generation_id, &*old.leader), (2, ""));
    assert_eq!(story.sync(&old, &[]).take().assignment, embed(&assignment(&[0, 1])));
    assert_eq!(story.beat(&beat_request("new", 2)), told(2, "t[2, 3]"));
    assert_eq!(story.heartbeat(&old), Ok(()));
    assert_eq!(story.state(), "consumer Stable");

    story.beat(&beat_request("new", -1)).unwrap();
    assert_eq!(story.heartbeat(&old), Err(RebalanceInProgress));
    let old = story.join(&old.member_id).take();
    assert_eq!((old.generation_id, &old.leader), (3, &old.member_id));
    story.sync(&old, &[]).take();
    story.compact();
    story.reload();
    assert_eq!(story.state(), "classic Stable");
    assert_eq!(story.fetch("t"), Ok(42));
}

#[test]
fn classic_members_take_over_where_the_group_may_not_be_downgraded() {
    let policy = ("group.consumer.migration.policy", "upgrade");
    let (mut story, old) = classic(&[policy], assignment(&[0, 1, 2, 3]));
    story.beat(&subscribe("new")).unwrap();
    let old = story.join(&old.member_id).take();
    assert_eq!(story.sync(&old, &[]).take().assignment, embed(&assignment(&[0, 1])));

    story.beat(&beat_request("new", -1)).unwrap();
    assert_eq!(story.heartbeat(&old), Err(RebalanceInProgress));
    let old = story.join(&old.member_id).take();
    assert_eq!(story.sync(&old, &[]).take().assignment, embed(&assignment(&[0, 1, 2, 3])));
    assert_eq!(story.state(), "consumer Stable");
}

#[test]
fn a_static_member_changes_protocol_without_a_rebalance() {
    let mut story = Story::new(&[]);
    story.beat(&subscribe("a").with_instance_id(Some("i".into()))).unwrap();
    let join = join_request("").with_group_instance_id(Some("i".into()));
    let classic = story.join_at(5, &join).take();
    assert_eq!(story.state(), "classic Stable");
    assert_eq!(story.sync(&classic, &[]).take().assignment, embed(&assignment(&[0, 1, 2, 3])));

    let back = subscribe("b").with_instance_id(Some("i".into()));
    assert_eq!(story.beat(&back), told(classic.generation_id, "t[0, 1, 2, 3]"));
}

#[test]
fn a_classic_member_that_does_not_rejoin_is_removed() {
    let (mut story, old) = classic(&[], assignment(&[0, 1, 2, 3]));
    story.beat(&subscribe("new")).unwrap();
    for _ in 0..2 {
        assert_eq!(story.heartbeat(&old), Err(RebalanceInProgress));
        story.beat(&beat_request("new", 2)).unwrap();
        story.advance(REBALANCE_MS / 2);
    }
    assert_eq!(story.beat(&beat_request("new", 2)), told(3, "t[0, 1, 2, 3]"));
}

#[test]
fn a_refused_upgrade_leaves_the_group_alone() {
    let custom = assignment(&[0]).with_user_data(Some("state".into()));
    for (setting, assignment, error) in [
        (("group.consumer.migration.policy", "downgrade"), assignment(&[0]), GroupIdNotFound),
        (("group.consumer.migration.policy", "upgrade"), custom, GroupIdNotFound),
        (("group.consumer.max.size", "1"), assignment(&[0]), GroupMaxSizeReached),
    ] {
        let (mut story, old) = classic(&[setting], assignment);
        assert_eq!(story.beat(&subscribe("new")), Err(error));
        assert_eq!(story.heartbeat(&old), Ok(()));
        story.reload();
        assert_eq!(story.state(), "classic Stable");
    }
}

#[test]
fn an_empty_group_takes_either_protocol_whatever_the_policy() {
    let mut story = Story::new(&[("group.consumer.migration.policy", "disabled")]);
    story.commit(42).unwrap();
    story.beat(&subscribe("a")).unwrap();
    assert_eq!(story.join("").take().error_code, InconsistentGroupProtocol.code());
    story.beat(&beat_request("a", -1)).unwrap();
    assert_eq!(story.join("").take().generation_id, 1);
    story.reload();
    assert_eq!((story.state(), story.fetch("t")), ("classic Empty".into(), Ok(42)));
}
