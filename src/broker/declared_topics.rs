//! Creates the topics of `create.topics`, before the node is ready.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::api::Node;
use crate::config::DeclaredTopic;
use crate::error::ErrorCode;
use crate::metadata::{Layout, NewTopic};

const PAUSE: Duration = Duration::from_millis(50);

/// A topic that exists is left as it is.
pub async fn create(node: &Node) -> Result<()> {
    let config = node.config.get();
    let mut missing = config.declared_topics()?;
    let mut warned = false;
    loop {
        let image = node.metadata.image();
        missing.retain(|topic| image.topic(&topic.name).is_none());
        if missing.is_empty() {
            return Ok(());
        }
        let topics = missing.iter().map(|topic| new_topic(node, topic)).collect();
        let outcomes = match node.metadata.create_topics(topics, false).await {
            Ok(outcomes) => outcomes,
            Err(error) => vec![Err(error)],
        };
        for (topic, outcome) in missing.iter().zip(outcomes) {
            let Err(error) = outcome else { continue };
            // The brokers that a factor needs may still be starting.
            let alone = config.is_controller() && config.voters.len() <= 1;
            let too_few = error.code == ErrorCode::InvalidReplicationFactor && !alone;
            if !(too_few
                || error.code.is_retriable()
                || error.code == ErrorCode::TopicAlreadyExists)
            {
                return Err(error)
                    .context(format!("Cannot create {:?} of create.topics", topic.name));
            }
            if too_few && !std::mem::replace(&mut warned, true) {
                tracing::info!("Waiting for more brokers to create {:?}: {error}", topic.name);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

fn new_topic(node: &Node, topic: &DeclaredTopic) -> NewTopic {
    NewTopic {
        name: topic.name.clone(),
        id: node.host.uuid(),
        layout: Layout::Counts { partitions: topic.partitions, factor: topic.replication_factor },
        configs: topic.configs.clone(),
    }
}
