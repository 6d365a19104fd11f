use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::group::consumer::{Assignor, Candidate, Partitions};

type Topics = BTreeSet<StrBytes>;

fn assign(assignor: Assignor, story: &Story, members: &[(Topics, Partitions)]) -> Vec<Partitions> {
    let candidates = members.iter().map(|(topics, previous)| Candidate {
        instance_id: None,
        subscription: [Some(topics), None],
        previous,
    });
    assignor.assign(&candidates.collect::<Vec<_>>(), &story.image)
}

#[test]
fn range_gives_members_the_same_numbers_of_each_topic() {
    let mut story = Story::new(&[]);
    story.set_topic("u", 4);
    let member = (Topics::from(["t".into(), "u".into()]), Partitions::new());
    let targets = assign(Assignor::Range, &story, &vec![member; 3]);
    let numbers = targets.iter().map(|target| Vec::from_iter(target.iter().map(|p| p.1)));
    assert_eq!(Vec::from_iter(numbers), [vec![0, 1, 0, 1], vec![2, 2], vec![3, 3]]);
}

#[test]
fn uniform_moves_only_what_a_new_member_needs() {
    let mut story = Story::new(&[]);
    story.set_topic("t", 1000);
    let mut members = Vec::new();
    for count in 1..=100 {
        members.push((Topics::from(["t".into()]), Partitions::new()));
        let targets = assign(Assignor::Uniform, &story, &members);
        assert!(
            targets.iter().all(|target| (1000 / count..=1000 / count + 1).contains(&target.len()))
        );
        for (index, ((_, previous), target)) in members.iter_mut().zip(targets).enumerate() {
            assert!(index == count - 1 || target.is_subset(previous));
            *previous = target;
        }
    }
}

#[test]
fn every_subscribed_partition_has_one_subscribed_owner() {
    for seed in 0..100 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut story = Story::new(&[]);
        let names = ["a", "b", "c", "d", "e"];
        names.iter().for_each(|name| story.set_topic(name, rng.random_range(1..12)));
        let mut members = vec![(Topics::new(), Partitions::new()); rng.random_range(1..8)];
        for assignor in [Assignor::Uniform, Assignor::Range, Assignor::Uniform] {
            for (topics, _) in &mut members {
                *topics = names.iter().filter(|_| rng.random()).map(|name| keep(name)).collect();
            }
            let targets = assign(assignor, &story, &members);
            for topic in names.map(|name| story.topic(name)) {
                let subscribes =
                    |member: &usize| members[*member].0.contains(topic.name.as_bytes());
                let subscribers: Vec<_> = (0..members.len()).filter(subscribes).collect();
                let lightest = subscribers.iter().map(|member| targets[*member].len()).min();
                for (index, _) in topic.indexed() {
                    let owns = |member: &usize| targets[*member].contains(&(topic.id, index));
                    let owners: Vec<_> = (0..members.len()).filter(owns).collect();
                    assert_eq!(owners.len(), subscribers.len().min(1), "seed {seed}");
                    assert!(owners.iter().all(subscribes), "seed {seed}");
                    let is_fair = |owner: &usize| Some(targets[*owner].len() - 1) <= lightest;
                    assert!(
                        assignor == Assignor::Range || owners.iter().all(is_fair),
                        "seed {seed}"
                    );
                }
            }
            members.iter_mut().zip(targets).for_each(|(member, target)| member.1 = target);
        }
    }
}
