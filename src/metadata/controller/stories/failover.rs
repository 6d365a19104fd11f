use super::*;
use crate::metadata::image::Loss;

#[test]
fn followers_take_over_in_turn_and_the_last_two_stay_eligible() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.fence(&[1]);
    story.expect("2@1 isr [2, 3] elr []");
    story.fence(&[2]);
    story.expect("3@2 isr [3] elr [2]");
    story.fence(&[3]);
    story.expect("none@3 isr [] elr [2, 3]");
    story.unfence(1);
    story.expect("none@3 isr [] elr [2, 3]");
    story.start(2, |_| {});
    story.expect("2@4 isr [2] elr [3]");
    story.set_isr(&[1, 2]);
    story.expect("2@4 isr [1, 2] elr []");
}

#[test]
fn after_a_blackout_everyone_keeps_their_standing_in_a_new_epoch() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    (1..=3).for_each(|id| story.start(id, |_| {}));
    story.expect("1@1 isr [1, 2, 3] elr []");
}

#[test]
fn a_crash_with_syncs_off_costs_a_replica_its_standing() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    (1..=3).for_each(|id| story.start(id, |new| new.broker.syncs = false));
    story.start(1, |new| new.clean_shutdown = true);
    story.expect("1@2 isr [1, 2, 3] elr []");
    story.fence(&[3, 2, 1]);
    story.start(1, |_| {});
    story.expect("none@3 isr [] elr [2]");
    // No replica is known to be complete now, and the last leader had the most.
    story.start(2, |_| {});
    story.expect("1@4 isr [1] elr []");
}

#[test]
fn a_new_disk_never_leads_while_another_replica_has_data() {
    let mut story = Story::with_partition(2, &[1, 2]);
    story.set_isr(&[1]);
    story.start(1, |new| new.broker.directory_id = Uuid::max());
    story.expect("none@1 isr [] elr []");
    story.fence(&[1]);
    story.start(1, |_| {});
    story.expect("none@1 isr [] elr []");
}

#[test]
fn a_new_disk_of_the_only_replica_starts_over_and_reports_the_loss() {
    let mut story = Story::with_partition(1, &[1]);
    story.start(1, |new| new.broker.directory_id = Uuid::max());
    story.expect("1@1 isr [1] elr []");
    assert_eq!(story.partition().lost_from, Some(Loss { offset: 0, timestamp_ms: NOW_MS }));
}

#[test]
fn a_lost_tail_is_recorded_only_if_no_other_replica_was_in_sync() {
    let mut story = Story::with_partition(2, &[1, 2]);
    let losses = vec![(story.topic_id(), 0, 42)];
    story.start(1, |new| new.losses = losses.clone());
    story.expect("2@1 isr [1, 2] elr []");
    assert_eq!(story.partition().lost_from, None);

    story.fence(&[1, 2]);
    story.start(2, |new| new.losses = losses);
    assert_eq!(story.partition().lost_from, Some(Loss { offset: 42, timestamp_ms: NOW_MS }));
}

#[test]
fn an_earlier_run_of_a_broker_can_do_nothing() {
    let mut story = Story::with_partition(2, &[1, 2]);
    let (former, delayed) = (story.process(1), story.registration(1));
    story.start(1, |_| {});
    let shrink = Command::AlterPartitions(former, vec![story.proposal(&[1])]);
    for command in [Command::Register(Box::new(delayed)), Command::ShutDown(former), shrink] {
        assert_eq!(story.run(command), Err(ErrorCode::StaleBrokerEpoch));
    }
    story.expect("1@1 isr [1, 2] elr []");
}

#[test]
fn isr_changes_are_checked_against_every_epoch() {
    let mut story = Story::with_partition(4, &[1, 2, 3]);
    story.fence(&[3]);
    let valid = story.proposal(&[1, 2, 3]);
    assert_eq!(story.propose(valid.clone()), Err(ErrorCode::IneligibleReplica));
    story.start(3, |new| new.broker.directory_id = Uuid::max());
    assert_eq!(story.propose(valid), Err(ErrorCode::IneligibleReplica));

    let valid = story.proposal(&[1, 2, 3]);
    for (change, error) in [
        (IsrChange { leader_epoch: -1, ..valid.clone() }, ErrorCode::FencedLeaderEpoch),
        (IsrChange { partition_epoch: 0, ..valid.clone() }, ErrorCode::InvalidUpdateVersion),
        (IsrChange { partition: 1, ..valid.clone() }, ErrorCode::UnknownTopicOrPartition),
        (story.proposal(&[2, 3]), ErrorCode::InvalidRequest),
        (story.proposal(&[1, 4]), ErrorCode::InvalidRequest),
        (story.proposal(&[1, 2, 2]), ErrorCode::InvalidRequest),
    ] {
        assert_eq!(story.propose(change), Err(error));
    }
    // A proposal that changes nothing still overtakes one in doubt.
    story.set_isr(&[1, 2]);
    assert_eq!(story.propose(valid), Err(ErrorCode::InvalidUpdateVersion));
}

#[test]
fn replicas_are_eligible_only_while_no_leader_could_commit_without_them() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.set_isr(&[1]);
    story.expect("1@0 isr [1] elr [2, 3]");
    story.set(ConfigResource::Cluster, "min.insync.replicas", "1");
    story.expect("1@0 isr [1] elr []");

    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.start(3, |new| new.broker.min_insync_replicas = Some(1));
    story.set_isr(&[1]);
    story.expect("1@0 isr [1] elr []");
}

#[test]
fn an_unclean_election_takes_a_setting_or_an_operator() {
    let stranded = || {
        let mut story = Story::with_partition(2, &[1, 2]);
        story.set_isr(&[1]);
        story.fence(&[1]);
        story.expect("none@1 isr [] elr [1]");
        story
    };
    let elect = |election| Command::Elect(election, vec![("t".into(), 0)]);
    let mut story = stranded();
    story.set(topic_t(), "unclean.leader.election.enable", "true");
    story.expect("2@2 isr [2] elr []");

    let mut story = stranded();
    assert_eq!(
        story.run_one(elect(Election::Preferred)),
        Err(ErrorCode::PreferredLeaderNotAvailable)
    );
    assert_eq!(story.run_one(elect(Election::Unclean)), Ok(()));
    story.expect("2@2 isr [2] elr []");
    assert_eq!(story.run_one(elect(Election::Unclean)), Err(ErrorCode::ElectionNotNeeded));
    story.fence(&[2]);
    assert_eq!(
        story.run_one(elect(Election::Unclean)),
        Err(ErrorCode::EligibleLeadersNotAvailable)
    );
}

#[test]
fn leadership_returns_once_the_preferred_replica_is_in_sync() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.run(Command::ShutDown(story.process(1))).unwrap();
    story.unfence(1);
    assert!(story.image.brokers[&1].fenced, "a stopping broker's heartbeat revived it");
    story.start(1, |_| {});
    story.run(Command::Rebalance).unwrap();
    story.expect("2@1 isr [2, 3] elr []");
    story.set_isr(&[1, 2, 3]);
    story.run(Command::Rebalance).unwrap();
    story.expect("1@2 isr [1, 2, 3] elr []");
}

#[test]
fn a_failed_log_stays_out_until_its_broker_restarts() {
    let mut story = Story::with_partition(1, &[1]);
    story.run(Command::Resign(story.process(1), vec![(story.topic_id(), 0)])).unwrap();
    story.run(Command::Rebalance).unwrap();
    story.expect("none@1 isr [] elr [1]");
    story.start(1, |_| {});
    story.expect("1@2 isr [1] elr []");
}

#[test]
fn an_unregistered_broker_is_no_longer_eligible() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.fence(&[3, 2]);
    story.run(Command::Unregister(2)).unwrap();
    story.expect("1@0 isr [1] elr []");
    assert_eq!(story.run(Command::Unregister(2)), Err(ErrorCode::BrokerIdNotRegistered));
}

#[test]
fn fencing_touches_only_the_brokers_own_partitions() {
    let mut story = Story::with_brokers(5);
    (0..10).for_each(|n| _ = story.create(&format!("t{n}"), counts(10_000, Some(3))).unwrap());
    story.create("elsewhere", Layout::Assigned(vec![(0, Nodes::from_slice(&[2, 3]))])).unwrap();
    let before = story.image.clone();
    story.fence(&[1]);
    let changes = story.image.changed_topics(&before);
    assert_eq!(changes.len(), 10);
    assert_eq!(changes.into_iter().flat_map(|change| change.partitions()).count(), 60_000);
}
