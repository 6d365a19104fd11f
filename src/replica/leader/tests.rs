use super::*;
use crate::metadata::Broker;

const MAX_LAG: Duration = Duration::from_secs(30);

/// Broker 1 leads replicas 1, 2 and 3 from offset 10 on. Each broker's epoch is ten times its id.
struct Story {
    leader: Leader,
    assignment: metadata::Partition,
    image: Image,
    now: Instant,
}

impl Story {
    fn with_isr(isr: &[i32]) -> Self {
        let mut image = Image::default();
        for id in 1..=3 {
            image.brokers.insert(id, Broker { id, epoch: i64::from(id) * 10, ..Broker::default() });
        }
        let assignment = metadata::Partition {
            replicas: [1, 2, 3].into_iter().collect(),
            isr: isr.into(),
            leader: Some(1),
            ..Default::default()
        };
        let (mut leader, now) = (Leader::new(10), Instant::now());
        leader.assign(&assignment, now);
        Self { leader, assignment, image, now }
    }

    fn decide<T>(&mut self, decision: impl FnOnce(&mut Leader, Standing<'_>) -> T) -> T {
        let Self { leader, assignment, image, now } = self;
        decision(leader, Standing { assignment, image, max_lag: MAX_LAG, now: *now })
    }

    fn fetch(&mut self, id: i32, offset: i64, leader_end: i64) {
        self.leader.follower(id, i64::from(id) * 10).unwrap().fetched(offset, leader_end, self.now);
    }

    fn replicated(&mut self) -> i64 {
        self.decide(|leader, standing| leader.replicated_offset(standing))
    }

    fn admits(&mut self, id: i32, high_watermark: i64) -> bool {
        self.decide(|leader, standing| leader.propose_expansion(id, high_watermark, standing))
    }

    fn shrinks(&mut self, end_offset: i64) -> bool {
        self.decide(|leader, standing| leader.propose_shrinking(end_offset, standing))
    }
}

#[test]
fn nothing_commits_until_every_in_sync_follower_has_fetched() {
    let mut story = Story::with_isr(&[1, 2, 3]);
    story.fetch(2, 20, 20);
    assert_eq!(story.replicated(), -1);
    story.fetch(3, 15, 20);
    assert_eq!(story.replicated(), 15);
}

#[test]
fn a_pending_addition_holds_the_watermark() {
    let mut story = Story::with_isr(&[1, 2]);
    story.fetch(2, 30, 30);
    story.fetch(3, 12, 30);
    assert_eq!(story.replicated(), 30);
    assert!(story.admits(3, 12));
    assert_eq!(story.replicated(), 12);
}

#[test]
fn a_pending_removal_still_holds_the_watermark() {
    let mut story = Story::with_isr(&[1, 2, 3]);
    story.fetch(3, 12, 30);
    story.now += 2 * MAX_LAG;
    story.fetch(2, 30, 30);
    assert!(story.shrinks(30));
    assert_eq!(story.leader.proposal.as_ref().unwrap().isr[..], [1, 2]);
    assert_eq!(story.replicated(), 12);
}

#[test]
fn a_follower_joins_only_once_it_has_reached_this_epoch() {
    let mut story = Story::with_isr(&[1, 2]);
    story.fetch(3, 9, 10);
    assert!(!story.admits(3, 5));
    story.fetch(3, 10, 10);
    assert!(story.admits(3, 5));
}

#[test]
fn a_former_process_neither_joins_nor_fetches() {
    let mut story = Story::with_isr(&[1, 2]);
    story.fetch(3, 10, 10);
    story.image.brokers.get_mut(&3).unwrap().epoch = 31;
    assert!(!story.admits(3, 10));
    story.leader.follower(3, 31).unwrap();
    assert_eq!(story.leader.follower(3, 30).err(), Some(ErrorCode::NotLeaderOrFollower));
}

#[test]
fn the_first_write_after_a_long_quiet_drops_nobody() {
    let mut story = Story::with_isr(&[1, 2]);
    story.fetch(2, 10, 10);
    story.now += 10 * MAX_LAG;
    assert!(!story.shrinks(10));
    story.leader.log_grew(10, story.now);
    assert!(!story.shrinks(11));
}

#[test]
fn a_follower_that_is_always_one_fetch_behind_stays_in_sync() {
    let mut story = Story::with_isr(&[1, 2]);
    for offset in 10..20 {
        story.fetch(2, offset, offset + 1);
        story.now += MAX_LAG / 3;
        assert!(!story.shrinks(offset + 2));
    }
}

#[test]
fn a_follower_that_left_while_the_log_was_idle_does_not_hold_the_next_write() {
    let mut story = Story::with_isr(&[1, 2, 3]);
    story.fetch(3, 10, 10);
    story.assignment.isr.pop();
    story.leader.assign(&story.assignment, story.now);
    story.leader.log_grew(10, story.now);
    story.fetch(2, 11, 11);
    assert_eq!(story.replicated(), 11);
}
