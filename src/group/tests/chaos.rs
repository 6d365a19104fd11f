//! Seeded mixes of both protocols, timeouts and failovers.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

impl Story {
    fn consumer_group(&mut self) -> Option<consumer_group_describe_response::DescribedGroup> {
        self.decide(|group, turn| group.describe_consumer(turn)).ok()
    }

    fn random_beat(&mut self, rng: &mut StdRng) {
        let id = *["a", "b", "c"].choose(rng).unwrap();
        let instance_id = (id == "a").then(|| keep("i"));
        let members = self.consumer_group().map(|group| group.members).unwrap_or_default();
        let epoch = members.iter().find(|member| *member.member_id == *id).map(|m| m.member_epoch);
        let request = match (epoch, rng.random_range(0..8)) {
            (None, _) | (_, 0) => subscribe(id),
            (_, 1) => beat_request(id, rng.random_range(-2..0)),
            (Some(epoch), 2) => beat_request(id, epoch)
                .with_subscribed_topic_regex(Some(keep(["", "u", ".*"].choose(rng).unwrap()))),
            (Some(epoch), 3) => beat_request(id, epoch),
            (Some(epoch), _) => beat_request(id, epoch).with_topic_partitions(Some(Vec::new())),
        };
        // Refusals are part of the mix.
        let _ = self.beat(&request.with_instance_id(instance_id));
    }
}

#[test]
fn no_partition_has_two_owners_and_the_log_tells_the_whole_story() {
    let mut states = BTreeSet::new();
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut story = Story::new(&[]);
        story.set_topic("u", 2);
        let (mut joins, mut members) = (Vec::new(), Vec::<JoinGroupResponse>::new());
        for _ in 0..100 {
            match (rng.random_range(0..12), members.choose(&mut rng)) {
                (0, _) => joins.push(story.join("")),
                (1, _) => {
                    let request = join_request("").with_group_instance_id(Some("i".into()));
                    joins.push(story.join_at(5, &request));
                }
                (2, Some(member)) => joins.push(story.join(&member.member_id)),
                (3, Some(member)) => drop(story.sync(member, &[])),
                (4, Some(member)) => _ = story.heartbeat(member),
                (5, Some(member)) => _ = story.leave(&member.member_id, None),
                (6, _) => story.advance(rng.random_range(0..50_000)),
                (7, _) => {
                    let before = story.consumer_group();
                    story.compact();
                    story.reload();
                    joins.clear();
                    assert_eq!(story.consumer_group(), before, "seed {seed}");
                }
                _ => story.random_beat(&mut rng),
            }
            for joined in joins.extract_if(.., |join| !join.is_parked()).map(Reply::take) {
                members.retain(|member| member.member_id != joined.member_id);
                members.push(joined);
            }

            let mut owned = BTreeSet::new();
            for member in story.consumer_group().into_iter().flat_map(|group| group.members) {
                for topic in member.assignment.topic_partitions {
                    let is_first = |&index: &i32| owned.insert((topic.topic_id, index));
                    assert!(topic.partitions.iter().all(is_first), "seed {seed}");
                }
            }
            states.insert(story.state());
        }
        // Left alone, every group empties and no request stays parked.
        story.advance(3_600_000);
        assert!(story.decide(|group, _| group.is_empty()), "seed {seed}");
        assert!(!joins.iter().any(Reply::is_parked), "seed {seed}");
    }
    states.remove("");
    assert_eq!(states.len(), 8, "the mix reached only {states:?}");
}
