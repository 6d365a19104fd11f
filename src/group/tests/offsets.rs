use super::*;
use crate::metadata::{Loss, Partition};

const MINUTE_MS: i64 = 60_000;
const SHORT_RETENTION: [(&str, &str); 2] =
    [("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")];

impl Story {
    fn stage(&mut self, producer_id: i64, offset: i64) {
        let nobody = StrBytes::new();
        let by = Committer { producer: Some((producer_id, 0)), ..committer(&nobody, -1) };
        self.commit_as(&by, "t", 0, offset).unwrap();
    }

    fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        self.log.push(Logged::Marker(producer_id, commit));
        self.shard.apply_marker(producer_id, commit);
    }

    /// Checks the offset of "t", and that the log leads to the same.
    #[track_caller]
    fn expect_offset(&mut self, expected: Result<i64, ErrorCode>) {
        assert_eq!(self.fetch("t"), expected);
        self.reload();
        assert_eq!(self.fetch("t"), expected, "after a reload");
    }

    fn loss(&self, offset: i64) -> metadata::Record {
        let lost_from = Some(Loss { offset, timestamp_ms: self.now.ms });
        let partition = Partition { lost_from, ..Default::default() }.into();
        metadata::Record::Partition { topic_id: self.topic("t").id, index: 0, partition }
    }
}

#[test]
fn a_staged_offset_is_unstable_until_its_transaction_ends() {
    let mut story = Story::new(&[]);
    story.commit(1).unwrap();
    story.stage(7, 2);
    story.expect_offset(Err(UnstableOffsetCommit));
    story.end_transaction(7, false);
    story.expect_offset(Ok(1));
    story.stage(7, 3);
    story.end_transaction(7, true);
    story.expect_offset(Ok(3));
}

#[test]
fn the_later_record_wins_whenever_its_transaction_ends() {
    let mut story = Story::new(&[]);
    story.stage(7, 1);
    story.commit(2).unwrap();
    story.end_transaction(7, true);
    story.expect_offset(Ok(2));
    story.stage(7, 3);
    story.stage(8, 4);
    story.end_transaction(8, true);
    story.end_transaction(7, true);
    story.expect_offset(Ok(4));
}

#[test]
fn a_deleted_topic_takes_its_offsets_along() {
    let mut story = Story::new(&[]);
    story.commit(1).unwrap();
    story.stage(7, 2);
    story.publish(metadata::Record::RemoveTopic(story.topic("t").id));
    story.set_topic("t", 1);
    story.end_transaction(7, true);
    story.expect_offset(Ok(-1));
}

#[test]
fn a_topic_recreated_while_nobody_coordinated_starts_without_offsets() {
    let mut story = Story::new(&[]);
    story.commit(1).unwrap();
    let old = story.topic("t");
    let new = Topic { id: story.fresh_id(), ..Topic::clone(&old) };
    story.publish_unseen(metadata::Record::RemoveTopic(old.id));
    story.publish_unseen(metadata::Record::Topic(new.into()));
    story.reload();
    assert_eq!(story.fetch("t"), Ok(-1));
}

#[test]
fn only_an_empty_group_can_be_deleted() {
    let mut story = Story::new(&[]);
    assert_eq!(story.decide(Group::delete), Err(GroupIdNotFound));
    story.commit(1).unwrap();
    story.beat(&subscribe("a")).unwrap();
    assert_eq!(story.decide(Group::delete), Err(NonEmptyGroup));
    story.beat(&beat_request("a", -1)).unwrap();
    assert_eq!(story.decide(Group::delete), Ok(()));
    story.expect_offset(Ok(-1));
    story.compact();
    assert!(
        story.log.iter().all(|logged| matches!(logged, Logged::Record(r, _) if r.value.is_none()))
    );
    assert_eq!((story.state(), story.shard.next_deadline()), (String::new(), None));
}

#[test]
fn offsets_that_a_group_reads_neither_expire_nor_can_be_deleted() {
    let mut story = Story::new(&SHORT_RETENTION);
    story.set_topic("former", 1);
    let member = story.join("").take();
    story.sync(&member, &[]).take();
    for topic in ["t", "former"] {
        story.commit_as(&committer(&member.member_id, 1), topic, 0, 5).unwrap();
    }
    for _ in 0..4 {
        story.advance(30_000);
        story.heartbeat(&member).unwrap();
    }
    assert_eq!((story.fetch("t"), story.fetch("former")), (Ok(5), Ok(-1)));
    let topic = story.topic("t");
    let deleted = story.decide(|group, turn| group.delete_offsets(turn, &[(&topic, 0)]));
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic)]));

    // The retention starts when the group empties.
    story.leave(&member.member_id, None).unwrap();
    story.advance(MINUTE_MS - 1000);
    story.expect_offset(Ok(5));
    story.advance(2000);
    story.expect_offset(Ok(-1));
    assert_eq!(story.state(), "");
}

#[test]
fn an_offset_does_not_expire_under_an_open_transaction() {
    let mut story = Story::new(&SHORT_RETENTION);
    story.commit(1).unwrap();
    story.stage(7, 2);
    story.advance(2 * MINUTE_MS);
    story.end_transaction(7, false);
    story.expect_offset(Ok(1));
    story.advance(1000);
    story.expect_offset(Ok(-1));
}

#[test]
fn an_old_client_may_choose_its_retention() {
    let mut story = Story::new(&SHORT_RETENTION);
    let nobody = StrBytes::new();
    let by = Committer { retention_ms: Some(5 * MINUTE_MS), ..committer(&nobody, -1) };
    story.commit_as(&by, "t", 0, 1).unwrap();
    story.advance(4 * MINUTE_MS);
    story.expect_offset(Ok(1));
    story.advance(MINUTE_MS);
    story.expect_offset(Ok(-1));
}

#[test]
fn commits_past_lost_records_are_lowered_and_later_ones_are_not() {
    let mut story = Story::new(&[]);
    story.commit(100).unwrap();
    story.advance(1);
    story.publish(story.loss(150));
    story.expect_offset(Ok(100));
    story.publish(story.loss(60));
    story.expect_offset(Ok(60));
    story.commit(70).unwrap();
    story.expect_offset(Ok(70));

    story.advance(1);
    story.publish_unseen(story.loss(50));
    story.reload();
    assert_eq!(story.fetch("t"), Ok(50));
}

#[test]
fn a_staged_offset_past_lost_records_is_lowered() {
    let mut story = Story::new(&[]);
    story.stage(7, 100);
    story.advance(1);
    story.publish(story.loss(60));
    story.end_transaction(7, true);
    story.expect_offset(Ok(60));
}
