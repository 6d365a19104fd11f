//! The controller's decisions: a command and an image in, records and an answer out.
//!
//! Nothing here waits, or reads a clock or a random number. Whoever leads the quorum decides
//! commands on a [`Draft`], commits its records as one entry, and only then gives the answers.

mod brokers;
mod elections;
mod isr;
mod partitions;
mod placement;
mod reassignment;
mod settings;
#[cfg(test)]
mod stories;
mod topics;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::brokers::Registration;
pub use self::isr::IsrChange;
pub use self::partitions::Election;
pub use self::reassignment::Reassignment;
pub use self::topics::{
    Layout, MorePartitions, NewTopic, Shape, check_partition_budget, check_topic_name,
    no_such_topic,
};
use super::image::{Broker, ConfigResource, Image};
use super::records::Record;
use crate::error::{ApiError, ErrorCode};
use crate::security::SecurityRecord;

const PRODUCER_ID_BLOCK: i64 = 1000;

/// One run of a broker. Commands from or about an earlier run have no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub id: i32,
    pub incarnation: Uuid,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Register(Box<Registration>),
    Fence(Process),
    Unfence(Process),
    ShutDown(Process),
    Unregister(i32),
    AlterPartitions(Process, Vec<IsrChange>),
    Resign(Process, Vec<(Uuid, i32)>),
    CreateTopics {
        topics: Vec<NewTopic>,
        validate_only: bool,
    },
    DeleteTopics(Vec<Uuid>),
    CreatePartitions {
        topics: Vec<MorePartitions>,
        validate_only: bool,
    },
    Reassign {
        partitions: Vec<Reassignment>,
        allow_factor_change: bool,
    },
    Elect(Election, Vec<(String, i32)>),
    /// Returns leadership to the preferred replicas that can take it.
    Rebalance,
    /// A `None` removes the setting.
    AlterConfigs {
        resource: ConfigResource,
        from: super::Configs,
        to: super::Configs,
    },
    Security(Vec<SecurityRecord>),
    AllocateProducerIds,
    /// Changes nothing. Its answer shows that the caller's image is current.
    Barrier,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// One for each item of the command, in order.
    Items(Vec<Result<(), ApiError>>),
    Topics(Vec<Result<Shape, ApiError>>),
    ProducerIds(Range<i64>),
}

/// What decisions depend on besides the image.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub now_ms: i64,
    /// The controller's own `unclean.leader.election.enable`.
    pub unclean_election: bool,
    /// The quorum's members that are brokers too, registered or not, with their hosts.
    pub combined_nodes: BTreeMap<i32, String>,
}

/// An image with the records decided so far applied, so that each command sees the ones before.
pub struct Draft {
    image: Image,
    facts: Facts,
    records: Vec<Record>,
}

impl Draft {
    pub fn new(image: Image, facts: Facts) -> Self {
        Self { image, facts, records: Vec::new() }
    }

    /// A command that fails as a whole adds no records.
    pub fn decide(&mut self, command: Command) -> Result<Answer, ApiError> {
        match command {
            Command::Register(registration) => self.register(*registration)?,
            Command::Fence(process) => self.fence(process, false)?,
            Command::ShutDown(process) => self.fence(process, true)?,
            Command::Unfence(process) => self.unfence(process)?,
            Command::Unregister(id) => self.unregister(id)?,
            Command::Resign(process, partitions) => self.resign(process, &partitions)?,
            Command::Rebalance => self.rebalance(),
            Command::AlterConfigs { resource, from, to } => {
                self.alter_configs(resource, from, to)?
            }
            Command::Security(records) => {
                records.into_iter().for_each(|record| self.push(Record::Security(record)));
            }
            Command::Barrier => {}
            Command::AlterPartitions(process, changes) => {
                self.registered(process)?;
                return Ok(self.each(changes, |draft, change| draft.alter_isr(process.id, change)));
            }
            Command::CreateTopics { topics, validate_only } => {
                let create = |draft: &mut Self| {
                    topics.into_iter().map(|topic| draft.create_topic(topic)).collect()
                };
                return Ok(Answer::Topics(self.unless(validate_only, create)));
            }
            Command::DeleteTopics(ids) => return Ok(self.each(ids, Self::delete_topic)),
            Command::CreatePartitions { topics, validate_only } => {
                check_partition_budget(topics.iter().map(|more| more.added(&self.image)))?;
                let create = |draft: &mut Self| draft.each(topics, Self::create_partitions);
                return Ok(self.unless(validate_only, create));
            }
            Command::Reassign { partitions, allow_factor_change } => {
                let reassign = |draft: &mut Self, item| draft.reassign(item, allow_factor_change);
                return Ok(self.each(partitions, reassign));
            }
            Command::Elect(election, partitions) => {
                return Ok(self.each(partitions, |draft, (topic, index)| {
                    draft.elect(election, &topic, index)
                }));
            }
            Command::AllocateProducerIds => {
                let first = self.image.next_producer_id;
                self.push(Record::NextProducerId(first + PRODUCER_ID_BLOCK));
                return Ok(Answer::ProducerIds(first..self.image.next_producer_id));
            }
        }
        Ok(Answer::Done)
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    fn push(&mut self, record: Record) {
        self.image.apply(&record);
        self.records.push(record);
    }

    fn each<T>(
        &mut self,
        items: Vec<T>,
        mut decide: impl FnMut(&mut Self, T) -> Result<(), ApiError>,
    ) -> Answer {
        Answer::Items(items.into_iter().map(|item| decide(self, item)).collect())
    }

    /// Decides in full, but on a copy if `validate_only`.
    fn unless<T>(&mut self, validate_only: bool, decide: impl FnOnce(&mut Self) -> T) -> T {
        if validate_only {
            decide(&mut Self::new(self.image.clone(), self.facts.clone()))
        } else {
            decide(self)
        }
    }

    fn registered(&self, process: Process) -> Result<&Broker, ApiError> {
        let broker = self.image.brokers.get(&process.id);
        broker
            .filter(|broker| broker.process() == process)
            .ok_or(ErrorCode::StaleBrokerEpoch.into())
    }
}

impl Command {
    /// Whether clients may turn to any broker next, and expect it to know the outcome.
    pub fn is_awaited_everywhere(&self) -> bool {
        !matches!(
            self,
            Self::AlterPartitions(..)
                | Self::AllocateProducerIds
                | Self::Barrier
                | Self::Resign(..)
        )
    }
}

impl Broker {
    pub fn process(&self) -> Process {
        Process { id: self.id, incarnation: self.incarnation }
    }
}
