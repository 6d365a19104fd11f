use std::collections::BTreeSet;

use super::*;

impl Story {
    fn replicas(&self) -> Vec<Nodes> {
        self.image.topic("t").unwrap().partitions.iter().map(|p| p.replicas.clone()).collect()
    }
}

#[test]
fn the_default_factor_counts_brokers_that_are_down_or_still_starting() {
    for (brokers, factor) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        assert_eq!(
            Story::with_brokers(brokers).create("t", counts(1, None)).unwrap().factor,
            factor
        );
    }
    let mut story = Story::with_brokers(2);
    story.facts.combined_nodes = (1..=3).map(|id| (id, String::new())).collect();
    story.fence(&[1]);
    story.create("t", counts(1, None)).unwrap();
    assert_eq!(story.partition().replicas[..], [2, 1, 3]);
    story.expect("2@0 isr [2] elr []");
}

#[test]
fn leaders_replicas_and_successors_are_spread_evenly() {
    let mut story = Story::with_brokers(5);
    story.create("t", counts(100, Some(3))).unwrap();
    let replicas = story.replicas();
    for id in 1..=5 {
        assert_eq!(replicas.iter().filter(|nodes| nodes.contains(&id)).count(), 60);
        for next in (1..=5).filter(|&next| next != id) {
            assert_eq!(replicas.iter().filter(|nodes| nodes[..2] == [id, next]).count(), 5);
        }
    }
}

#[test]
fn each_partition_spans_as_many_racks_as_it_can() {
    let racks = ["a", "a", "a", "b", "b", "c"];
    let mut story = Story::with_brokers(0);
    (0..)
        .zip(racks)
        .for_each(|(id, rack)| story.start(id, |new| new.broker.rack = Some(rack.into())));
    story.create("t", counts(60, Some(3))).unwrap();
    for nodes in story.replicas() {
        assert_eq!(nodes.iter().map(|&id| racks[id as usize]).collect::<BTreeSet<_>>().len(), 3);
    }
}

#[test]
fn names_that_differ_only_in_dots_and_underscores_collide() {
    let mut story = Story::with_brokers(1);
    story.create("a.b_c", counts(1, None)).unwrap();
    assert_eq!(story.create("a.b_c", counts(1, None)), Err(ErrorCode::TopicAlreadyExists));
    for name in ["a_b_c", "a.b.c", "a_b.c"] {
        assert_eq!(story.create(name, counts(1, None)), Err(ErrorCode::InvalidTopicException));
    }
    story.run_one(Command::DeleteTopics(vec![story.image.topic("a.b_c").unwrap().id])).unwrap();
    story.create("a_b_c", counts(1, None)).unwrap();
    assert_eq!(story.create("a.b.c", counts(1, None)), Err(ErrorCode::InvalidTopicException));
}

#[test]
fn a_creation_that_is_sent_again_finds_its_own_topic() {
    let mut story = Story::with_brokers(1);
    let topic = NewTopic {
        name: "t".into(),
        id: Uuid::max(),
        layout: counts(2, None),
        configs: Configs::new(),
    };
    let create = Command::CreateTopics { topics: vec![topic], validate_only: false };
    let created = Ok(Answer::Topics(vec![Ok(Shape { partitions: 2, factor: 1 })]));
    assert_eq!([story.run(create.clone()), story.run(create)], [created.clone(), created]);
}

#[test]
fn a_recreated_topic_is_reported_as_deleted_first() {
    let mut story = Story::with_partition(1, &[1]);
    let before = story.image.clone();
    story.run_one(Command::DeleteTopics(vec![story.topic_id()])).unwrap();
    story.last_id = 0;
    story.create("t", counts(1, None)).unwrap();
    let changes = story.image.changed_topics(&before);
    let kinds: Vec<_> =
        changes.iter().map(|change| (change.old.is_some(), change.new.is_some())).collect();
    assert_eq!(kinds, [(true, false), (false, true)]);
}

#[test]
fn producer_id_blocks_never_overlap() {
    let mut story = Story::with_brokers(1);
    assert_eq!(story.run(Command::AllocateProducerIds), Ok(Answer::ProducerIds(0..1000)));
    story.image = decode(&encode(&story.image)).unwrap();
    assert_eq!(story.run(Command::AllocateProducerIds), Ok(Answer::ProducerIds(1000..2000)));
}
