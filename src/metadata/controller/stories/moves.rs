use super::*;

impl Story {
    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ErrorCode> {
        self.run_one(reassignment(target, true))
    }

    #[track_caller]
    fn expect_replicas(&self, expected: &str) {
        let Partition { replicas, adding, removing, .. } = self.partition();
        assert_eq!(format!("{replicas:?} +{adding:?} -{removing:?}"), expected);
    }
}

fn reassignment(target: Option<&[i32]>, allow_factor_change: bool) -> Command {
    let target = target.map(Nodes::from_slice);
    let partitions = vec![Reassignment { topic: "t".into(), partition: 0, target }];
    Command::Reassign { partitions, allow_factor_change }
}

#[test]
fn a_move_ends_when_the_last_new_replica_is_in_sync() {
    let mut story = Story::with_partition(4, &[1, 2]);
    story.reassign(Some(&[3, 4])).unwrap();
    story.set_isr(&[1, 2, 3]);
    story.expect_replicas("[3, 4, 1, 2] +[3, 4] -[1, 2]");
    story.expect("1@0 isr [3, 1, 2] elr []");
    story.set_isr(&[1, 2, 3, 4]);
    story.expect_replicas("[3, 4] +[] -[]");
    story.expect("3@1 isr [3, 4] elr []");
}

#[test]
fn replicas_being_added_do_not_raise_the_minimum_isr() {
    let mut story = Story::with_partition(3, &[1]);
    assert_eq!(
        story.run_one(reassignment(Some(&[1, 2, 3]), false)),
        Err(ErrorCode::InvalidReplicationFactor)
    );
    story.reassign(Some(&[1, 2, 3])).unwrap();
    assert_eq!(story.partition().min_isr(None), 1);
    story.set_isr(&[1, 2, 3]);
    assert_eq!(story.partition().min_isr(None), 2);
}

#[test]
fn a_smaller_factor_waits_for_all_that_remain() {
    let mut story = Story::with_partition(3, &[1, 2, 3]);
    story.set_isr(&[1, 3]);
    story.reassign(Some(&[1, 2])).unwrap();
    story.expect_replicas("[1, 2, 3] +[] -[3]");
    story.set_isr(&[1, 2, 3]);
    story.expect_replicas("[1, 2] +[] -[]");
    story.expect("1@1 isr [1, 2] elr []");
}

#[test]
fn a_cancel_restores_the_first_replicas_even_after_a_second_target() {
    let mut story = Story::with_partition(4, &[1, 2]);
    assert_eq!(story.reassign(None), Err(ErrorCode::NoReassignmentInProgress));
    story.reassign(Some(&[1, 3])).unwrap();
    story.reassign(Some(&[1, 4])).unwrap();
    story.expect_replicas("[1, 4, 3, 2] +[3, 4] -[3, 2]");
    story.reassign(None).unwrap();
    story.expect_replicas("[1, 2] +[] -[]");
}

#[test]
fn a_cancel_that_would_lose_data_is_refused() {
    let mut story = Story::with_partition(3, &[1]);
    story.reassign(Some(&[2, 3])).unwrap();
    story.set_isr(&[1, 2]);
    story.fence(&[1]);
    assert_eq!(story.reassign(None), Err(ErrorCode::InvalidReplicaAssignment));
}

#[test]
fn a_target_must_name_registered_brokers_once_each() {
    let mut story = Story::with_partition(2, &[1]);
    for target in [&[][..], &[1, 1], &[1, 9]] {
        assert_eq!(story.reassign(Some(target)), Err(ErrorCode::InvalidReplicaAssignment));
    }
}

#[test]
fn internal_topics_gain_replicas_as_the_cluster_grows() {
    for (factor, expected) in [(None, "[1, 2, 3] +[2, 3] -[]"), (Some(1), "[1] +[] -[]")] {
        let mut story = Story::with_partition(1, &[1]);
        (2..=4)
            .for_each(|id| story.start(id, |new| new.internal_topics = vec![("t".into(), factor)]));
        story.expect_replicas(expected);
    }
}
