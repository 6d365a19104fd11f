//! Creating, growing and deleting topics.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Draft;
use super::placement::invalid_assignment;
use crate::error::{ApiError, ErrorCode};
use crate::metadata::image::{Configs, Image, Nodes, Partition, Topic};
use crate::metadata::records::Record;

const MAX_NAME_LENGTH: usize = 249;

/// Kafka's bound, which also bounds the size of an entry.
const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    /// Chosen by the sender, so that a request which is sent again finds its own topic.
    pub id: Uuid,
    pub layout: Layout,
    pub configs: Configs,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// Without a factor, the cluster's size decides.
    Counts { partitions: i32, factor: Option<i16> },
    /// Each partition's number and replicas.
    Assigned(Vec<(i32, Nodes)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub partitions: i32,
    pub factor: i16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MorePartitions {
    pub name: String,
    /// The total afterwards.
    pub count: i32,
    pub assignments: Option<Vec<Nodes>>,
}

impl Draft {
    pub(super) fn create_topic(&mut self, new: NewTopic) -> Result<Shape, ApiError> {
        let NewTopic { name, id, layout, configs } = new;
        if let Some(topic) = self.image.topic_by_id(id) {
            return Ok(Shape::of(topic));
        }
        check_topic_name(&name)?;
        if let Some(other) = self.image.colliding_topic(&name) {
            return Err(if *other.name == name {
                ApiError::new(
                    ErrorCode::TopicAlreadyExists,
                    format!("Topic '{name}' already exists."),
                )
            } else {
                let message = format!("Topic '{name}' collides with topic '{}'.", other.name);
                ApiError::new(ErrorCode::InvalidTopicException, message)
            });
        }
        let assignments = match layout {
            Layout::Counts { factor: Some(factor @ ..=0), .. } => {
                let message = format!("The replication factor must be positive, not {factor}.");
                return Err(ApiError::new(ErrorCode::InvalidReplicationFactor, message));
            }
            Layout::Counts { partitions: count @ ..=0, .. } => {
                let message = format!("The number of partitions must be positive, not {count}.");
                return Err(ApiError::new(ErrorCode::InvalidPartitions, message));
            }
            Layout::Counts { partitions, factor } => {
                check_partition_budget([partitions as usize])?;
                let factor = factor.map_or(self.default_factor(), |factor| factor as usize);
                self.place(id, 0..partitions as usize, factor)?
            }
            Layout::Assigned(mut numbered) => {
                numbered.sort_by_key(|(index, _)| *index);
                if !numbered.iter().map(|(index, _)| *index).eq(0..numbered.len() as i32) {
                    let message = "Partitions must be numbered from 0, without gaps or repeats.";
                    return Err(invalid_assignment(message));
                }
                let assignments: Vec<_> = numbered.into_iter().map(|(_, nodes)| nodes).collect();
                self.check_assignments(&assignments, assignments.first().map_or(0, Nodes::len))?;
                assignments
            }
        };
        let partitions = assignments.into_iter().map(|nodes| self.new_partition(nodes)).collect();
        let topic = Topic { name: name.into(), id, configs: Arc::new(configs), partitions };
        let shape = Shape::of(&topic);
        self.push(Record::Topic(Arc::new(topic)));
        Ok(shape)
    }

    pub(super) fn create_partitions(&mut self, more: MorePartitions) -> Result<(), ApiError> {
        let added = more.added(&self.image);
        let MorePartitions { name, count, assignments } = more;
        let topic = self.image.topic(&name).ok_or_else(|| no_such_topic(&name))?;
        let (topic_id, Shape { partitions: had, factor }) = (topic.id, Shape::of(topic));
        if added == 0 {
            let message =
                format!("Topic '{name}' has {had} partition(s), and {count} is no increase.");
            return Err(ApiError::new(ErrorCode::InvalidPartitions, message));
        }
        let assignments = match assignments {
            None => self.place(topic_id, had as usize..count as usize, factor as usize)?,
            Some(assignments) if assignments.len() == added => {
                self.check_assignments(&assignments, factor as usize)?;
                assignments
            }
            Some(assignments) => {
                let given = assignments.len();
                let message =
                    format!("{added} partition(s) are to be added, but {given} are assigned.");
                return Err(invalid_assignment(message));
            }
        };
        for (index, replicas) in (had..).zip(assignments) {
            self.push(Record::Partition {
                topic_id,
                index,
                partition: self.new_partition(replicas),
            });
        }
        Ok(())
    }

    pub(super) fn delete_topic(&mut self, id: Uuid) -> Result<(), ApiError> {
        self.image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?;
        self.push(Record::RemoveTopic(id));
        Ok(())
    }

    fn check_assignments(&self, assignments: &[Nodes], factor: usize) -> Result<(), ApiError> {
        for replicas in assignments {
            self.check_replicas(replicas)?;
            if replicas.len() != factor {
                let message =
                    format!("The topic's partitions have {factor} replica(s), not {replicas:?}.");
                return Err(invalid_assignment(message));
            }
            if !replicas.iter().any(|&id| self.image.is_active(id)) {
                return Err(invalid_assignment(format!(
                    "None of brokers {replicas:?} is running."
                )));
            }
        }
        Ok(())
    }

    fn new_partition(&self, replicas: Nodes) -> Arc<Partition> {
        let isr: Nodes = replicas.iter().copied().filter(|&id| self.image.is_active(id)).collect();
        Arc::new(Partition { leader: isr.first().copied(), replicas, isr, ..Partition::default() })
    }
}

impl Shape {
    fn of(topic: &Topic) -> Self {
        let factor = topic.partition(0).map_or(1, |partition| partition.target_replicas().len());
        Self { partitions: topic.partitions.len() as i32, factor: factor as i16 }
    }
}

impl MorePartitions {
    pub(super) fn added(&self, image: &Image) -> usize {
        let count = usize::try_from(self.count).unwrap_or(0);
        image.topic(&self.name).map_or(0, |topic| count.saturating_sub(topic.partitions.len()))
    }
}

pub fn no_such_topic(name: &str) -> ApiError {
    ApiError::new(ErrorCode::UnknownTopicOrPartition, format!("There is no topic {name:?}."))
}

/// Refuses a request that would create too many partitions at once.
pub fn check_partition_budget(counts: impl IntoIterator<Item = usize>) -> Result<(), ApiError> {
    if counts.into_iter().fold(0, usize::saturating_add) <= MAX_PARTITIONS_PER_REQUEST {
        return Ok(());
    }
    let message =
        format!("One request may create at most {MAX_PARTITIONS_PER_REQUEST} partitions.");
    Err(ApiError::new(ErrorCode::PolicyViolation, message))
}

/// A topic's name is also that of its directories.
pub fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let message = if name.len() > MAX_NAME_LENGTH {
        format!("A topic name may have at most {MAX_NAME_LENGTH} characters.")
    } else if matches!(name, "" | "." | "..") {
        format!("{name:?} is not a valid topic name.")
    } else if !name.bytes().all(legal) {
        format!("Topic name {name:?} may hold only ASCII letters, digits, '.', '_' and '-'.")
    } else {
        return Ok(());
    };
    Err(ApiError::new(ErrorCode::InvalidTopicException, message))
}
