//! What the quorum's log holds: changes that the controller has already decided.
//!
//! A record carries the resulting state, ids and timestamps included, so that every node applies
//! it alike. Variants are stored by position: add new ones at the end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::image::{Broker, ConfigResource, Configs, Partition, Topic};
use crate::security::SecurityRecord;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Broker(Broker),
    RemoveBroker(i32),
    Topic(Arc<Topic>),
    RemoveTopic(Uuid),
    /// Replaces a partition, or adds the topic's next one.
    Partition {
        topic_id: Uuid,
        index: i32,
        partition: Arc<Partition>,
    },
    /// Replaces all settings of a resource.
    Configs(ConfigResource, Arc<Configs>),
    NextProducerId(i64),
    Security(SecurityRecord),
}
