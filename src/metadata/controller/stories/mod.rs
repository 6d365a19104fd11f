//! The controller's decisions, told as stories about a cluster that exists only as an image.

mod failover;
mod moves;
mod topics;

use uuid::Uuid;

use super::*;
use crate::metadata::image::{Configs, Nodes, Partition};
use crate::metadata::quorum::{decode, encode};

const NOW_MS: i64 = 1_800_000_000_000;

struct Story {
    image: Image,
    facts: Facts,
    last_id: u128,
}

impl Story {
    fn with_brokers(count: i32) -> Self {
        let facts = Facts { now_ms: NOW_MS, ..Facts::default() };
        let mut story = Self { image: Image::default(), facts, last_id: 0 };
        (1..=count).for_each(|id| story.start(id, |_| {}));
        story
    }

    /// Topic `t` has one partition on these replicas.
    fn with_partition(brokers: i32, replicas: &[i32]) -> Self {
        let mut story = Self::with_brokers(brokers);
        story.create("t", Layout::Assigned(vec![(0, replicas.into())])).unwrap();
        story
    }

    /// Only what survives the log's encoding reaches the image.
    fn run(&mut self, command: Command) -> Result<Answer, ErrorCode> {
        let mut draft = Draft::new(self.image.clone(), self.facts.clone());
        let answer = draft.decide(command);
        assert!(answer.is_ok() || draft.records().is_empty());
        for record in decode::<Vec<Record>>(&encode(draft.records())).unwrap() {
            self.image.apply(&record);
        }
        answer.map_err(|error| error.code)
    }

    fn run_one(&mut self, command: Command) -> Result<(), ErrorCode> {
        let Answer::Items(mut items) = self.run(command)? else {
            panic!("not a command with items")
        };
        items.remove(0).map_err(|error| error.code)
    }

    fn fresh_id(&mut self) -> Uuid {
        self.last_id += 1;
        Uuid::from_u128(self.last_id)
    }

    /// That of a broker with syncs on which comes back from a crash.
    fn registration(&mut self, id: i32) -> Registration {
        let old = self.image.brokers.get(&id).cloned();
        let previous_epoch = old.as_ref().map(|old| old.epoch);
        let broker = old.unwrap_or(Broker { id, syncs: true, ..Broker::default() });
        let broker = Broker { incarnation: self.fresh_id(), ..broker };
        Registration { broker, previous_epoch, ..Registration::default() }
    }

    fn start(&mut self, id: i32, adjust: impl FnOnce(&mut Registration)) {
        let mut registration = self.registration(id);
        adjust(&mut registration);
        self.run(Command::Register(Box::new(registration))).unwrap();
    }

    fn process(&self, id: i32) -> Process {
        self.image.brokers[&id].process()
    }

    fn fence(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| drop(self.run(Command::Fence(self.process(id))).unwrap()));
    }

    fn unfence(&mut self, id: i32) {
        self.run(Command::Unfence(self.process(id))).unwrap();
    }

    fn create(&mut self, name: &str, layout: Layout) -> Result<Shape, ErrorCode> {
        let topic =
            NewTopic { name: name.into(), id: self.fresh_id(), layout, configs: Configs::new() };
        let answer = self.run(Command::CreateTopics { topics: vec![topic], validate_only: false });
        let Answer::Topics(mut topics) = answer? else { panic!("not about topics") };
        topics.remove(0).map_err(|error| error.code)
    }

    fn set(&mut self, resource: ConfigResource, key: &str, value: &str) {
        let from = self.image.configs(&resource).clone();
        let to = from.clone().into_iter().chain([(key.into(), value.into())]).collect();
        self.run(Command::AlterConfigs { resource, from, to }).unwrap();
    }

    fn topic_id(&self) -> Uuid {
        self.image.topic("t").unwrap().id
    }

    fn partition(&self) -> &Partition {
        self.image.topic("t").unwrap().partition(0).unwrap()
    }

    fn proposal(&self, isr: &[i32]) -> IsrChange {
        IsrChange {
            topic_id: self.topic_id(),
            partition: 0,
            leader_epoch: self.partition().leader_epoch,
            partition_epoch: self.partition().partition_epoch,
            isr: isr.iter().map(|&id| (id, self.image.brokers[&id].epoch)).collect(),
        }
    }

    fn propose(&mut self, change: IsrChange) -> Result<(), ErrorCode> {
        let leader = self.process(self.partition().leader.unwrap());
        self.run_one(Command::AlterPartitions(leader, vec![change]))
    }

    fn set_isr(&mut self, isr: &[i32]) {
        self.propose(self.proposal(isr)).unwrap();
    }

    /// The partition's leader and epoch, ISR and ELR.
    #[track_caller]
    fn expect(&self, expected: &str) {
        let Partition { leader, leader_epoch, isr, elr, .. } = self.partition();
        let leader = leader.map_or("none".to_owned(), |id| id.to_string());
        assert_eq!(format!("{leader}@{leader_epoch} isr {isr:?} elr {elr:?}"), expected);
    }
}

fn counts(partitions: i32, factor: Option<i16>) -> Layout {
    Layout::Counts { partitions, factor }
}

fn topic_t() -> ConfigResource {
    ConfigResource::Topic("t".into())
}
