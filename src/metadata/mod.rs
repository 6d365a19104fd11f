//! Cluster metadata: brokers, topics, leaders, ISRs, configs and producer id blocks.

mod image;
mod records;

pub use image::{
    Broker, ConfigResource, Configs, Endpoint, Image, Loss, Nodes, OFFSETS_TOPIC, Partition,
    TRANSACTIONS_TOPIC, Topic, TopicChange, is_internal_topic,
};
pub use records::Record;
